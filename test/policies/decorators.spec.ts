import { jest } from '@jest/globals';
import { All, Controller, Get, Module, Next, Post, Scope } from '@nestjs/common';
import { RouterModule } from '@nestjs/core';
import { DisableRateLimiting, EnableRateLimiting, fixedWindow, MemoryStore } from 'nestjs-sluice';
import { ADAPTERS, startApp } from '../support/app.js';
import { limitedRoute, route } from '../support/fixtures.js';

describe.each(ADAPTERS)('on %s', (adapter) => {
  const start = (options, ...controllers) => startApp(options, { adapter, controllers });

  it('a named policy limits only the routes that name it, and they share a count', async () => {
    @Controller()
    class Routes {
      @Get('a') @EnableRateLimiting('api') a() {}
      @Get('b') @EnableRateLimiting('api') b() {}
      @Get('free') free() {}
    }
    const { statuses, send } = await start({ policies: { api: '3/minute' } }, Routes);
    expect([...(await statuses(2, '/a')), ...(await statuses(2, '/b'))]).toEqual([
      200, 200, 200, 429,
    ]);
    expect(await statuses(4, '/free')).toEqual([200, 200, 200, 200]);
    expect((await send('/a', { from: '127.0.0.2' })).status).toBe(200);
  });

  it('Disable turns off the global policy, the class policy and rules, with no store call', async () => {
    @Controller()
    @EnableRateLimiting('1/minute')
    class Routes {
      @Get() @DisableRateLimiting() ping() {}
    }
    const store = new MemoryStore();
    const acquire = jest.spyOn(store, 'acquire');
    const { statuses, send } = await start(
      { store, globalPolicy: '1/minute', rules: [{ path: '/*', policy: '1/minute' }] },
      Routes,
    );
    expect(await statuses(3, '/')).toEqual([200, 200, 200]);
    expect(Object.keys((await send('/')).headers).join()).not.toMatch(/ratelimit/);
    expect(acquire).not.toHaveBeenCalled();
  });

  it("a handler's decorators add up, replace the class's, and leave the global policy", async () => {
    @Controller('on')
    @EnableRateLimiting('a')
    class On {
      @Get('class') inherits() {}
      @Get('own') @EnableRateLimiting('b') @EnableRateLimiting(['c', 'b']) own() {}
      @Get('skip') @EnableRateLimiting('b', { skipGlobal: true, cost: 4 }) skip() {}
      @Get('cost') @EnableRateLimiting('c', { cost: async () => 3 }) cost() {}
    }
    @Controller('off')
    @DisableRateLimiting()
    class Off {
      @Get('class') inherits() {}
      @Get('own') @EnableRateLimiting(['a', 'all']) own() {}
    }
    const policies = { a: '9/minute', b: '9/minute', c: '9/minute', all: '9/minute' };
    const { send, service } = await start({ policies, globalPolicy: 'all' }, On, Off);
    const left = async (path) =>
      (await send(path)).headers.ratelimit?.replaceAll(/;w=60|"|;a/g, '');
    expect(await left('/on/class')).toBe('a=8, all=8');
    expect(await left('/on/own')).toBe('b=8, c=8, all=7');
    expect(await left('/on/skip')).toBe('b=4');
    expect(await left('/on/cost')).toBe('c=5, all=6');
    expect(await left('/off/class')).toBeUndefined();
    expect(await left('/off/own')).toBe('a=7, all=5');
    expect(service.routes()).toContainEqual({
      handler: 'On.own',
      method: 'GET',
      path: '/on/own',
      policies: ['b', 'c', 'all'],
    });
    expect(service.routes()).toContainEqual({
      handler: 'Off.inherits',
      method: 'GET',
      path: '/off/class',
      policies: [],
    });
  });

  it('every spelling of a route draws on one count', async () => {
    @Controller('users')
    class Users {
      @Get(':id') @EnableRateLimiting({ limits: '4/minute' }) one() {}
    }
    const adapterOptions = { routerOptions: { ignoreTrailingSlash: true, caseSensitive: false } };
    const { send } = await startApp({}, { adapter, adapterOptions, controllers: [Users] });
    const answers = [
      await send('/users/1'),
      await send('/users/2/'),
      await send('/USERS/3?x=1'),
      await send('/users/4', { method: 'HEAD' }),
      await send('/users/5'),
    ];
    expect(answers.map(({ status }) => status)).toEqual([200, 200, 200, 200, 429]);
  });

  it('inline and perRoute policies count each handler apart, and reset and block reach them all', async () => {
    @Controller()
    @EnableRateLimiting(fixedWindow('1/minute'))
    class Routes {
      @Get('a') a() {}
      @Get('b') b() {}
      @Get('c') @EnableRateLimiting('each') c() {}
      @Get('d') @EnableRateLimiting('each') d() {}
    }
    const { statuses, service } = await start(
      { policies: { each: { limits: '1/minute', perRoute: true } } },
      Routes,
    );
    for (const path of ['/a', '/b', '/c', '/d']) {
      expect(await statuses(2, path)).toEqual([200, 429]);
    }
    await service.policy('each').reset('127.0.0.1');
    expect(await statuses(1, '/c')).toEqual([200]);
    await service.policy('each').block('127.0.0.1', '1m');
    expect(await statuses(1, '/d')).toEqual([429]);
  });

  it('controllers that share a handler or a name, and apps that share a controller, stay apart', async () => {
    class Base {
      @Get() list() {}
      @Get('own') @EnableRateLimiting('1/minute') own() {}
    }
    const heir = (path, ...decorators) =>
      Reflect.decorate([Controller(path), ...decorators], class Heir extends Base {});
    const controllers = [heir('a', EnableRateLimiting('api')), heir('b')];
    const first = await start(
      { policies: { api: { limits: '1/minute', stage: 'afterAuth' } } },
      ...controllers,
    );
    const second = await start({ policies: { api: '2/minute' } }, ...controllers);
    expect(await first.statuses(3, '/a')).toEqual([200, 429, 429]);
    expect(await second.statuses(3, '/a')).toEqual([200, 200, 429]);
    for (const { statuses } of [first, second]) {
      expect(await statuses(2, '/b')).toEqual([200, 200]);
      expect([await statuses(2, '/a/own'), await statuses(2, '/b/own')]).toEqual([
        [200, 429],
        [200, 429],
      ]);
    }
  });

  it('limits request-scoped controllers, and handlers that something else wraps or binds', async () => {
    const wrapping = (_target, _name, descriptor) => ({
      ...descriptor,
      value: () => descriptor.value(),
    });
    @Controller({ path: 'scoped', scope: Scope.REQUEST })
    class Scoped {
      @Get() @EnableRateLimiting({ limits: '1/minute', stage: 'afterAuth' }) index() {}
    }
    @Controller()
    class Wrapped {
      @Get('wrapped') @wrapping @EnableRateLimiting('1/minute') wrapped() {}
      @Get('late') @EnableRateLimiting('1/minute') late() {}
    }
    const configure = () => {
      const { late } = Wrapped.prototype;
      Wrapped.prototype.late = function traced() {};
      for (const key of Reflect.getMetadataKeys(late)) {
        Reflect.defineMetadata(key, Reflect.getMetadata(key, late), Wrapped.prototype.late);
      }
    };
    const { statuses } = await startApp({}, { adapter, controllers: [Scoped, Wrapped], configure });
    for (const path of ['/scoped', '/wrapped', '/late']) {
      expect(await statuses(2, path)).toEqual([200, 429]);
    }
  });

  it('keeps the order of inherited routes', async () => {
    class Base {
      @Get('health') @DisableRateLimiting() health() {
        return 'health';
      }
      @Get(':id') one() {
        return 'one';
      }
    }
    @Controller()
    class Heir extends Base {}
    const { send } = await start({ globalPolicy: '9/minute' }, Heir);
    expect((await send('/health')).body).toBe('health');
  });

  it('limits mixed-in and hand-decorated handlers, and a controller that is also a provider', async () => {
    class Mixin {
      @Get('mixed') @EnableRateLimiting('1/minute') mixed() {}
    }
    class Base {
      @Get('inherited') inherited() {}
    }
    @Controller()
    class Routes extends Base {}
    Routes.prototype.mixed = Mixin.prototype.mixed;
    EnableRateLimiting('1/minute')(
      Routes.prototype,
      'inherited',
      Object.getOwnPropertyDescriptor(Base.prototype, 'inherited'),
    );
    @Module({ controllers: [Routes] })
    class Feature {}
    const { statuses } = await startApp({}, { adapter, imports: [Feature], providers: [Routes] });
    for (const path of ['/mixed', '/inherited']) {
      expect(await statuses(2, path)).toEqual([200, 429]);
    }
  });

  it('skip leaves a call uncounted, and enabled: "false" leaves all', async () => {
    const skip = async (ctx) => ctx.header('Probe') === 'yes';
    const { statuses } = await start({ globalPolicy: { limits: ' 1 / Minute ', skip } }, route());
    expect(await statuses(2, '/', { headers: { probe: 'yes' } })).toEqual([200, 200]);
    expect(await statuses(2, '/')).toEqual([200, 429]);
    const off = await start(
      { enabled: 'false', globalPolicy: '0/minute' },
      limitedRoute('0/minute'),
    );
    expect(await off.statuses(2, '/')).toEqual([200, 200]);
  });

  it('rules add policies by route pattern', async () => {
    @Controller()
    class Admin {
      @Get() home() {}
      @Get('users/:userId') read() {}
      @Post('users/:userId') write() {}
      @All('any') any() {}
    }
    @Module({ controllers: [Admin] })
    class AdminModule {}
    const rules = [
      { path: '/admin/*', policy: 'wide' },
      { path: 'admin/users/:id/', method: 'post', policy: '1/minute' },
      { path: /any$/g, method: 'DELETE', policy: ['narrow'] },
    ];
    const { service, statuses } = await startApp(
      { policies: { wide: '9/minute', narrow: '9/minute' }, rules },
      {
        adapter,
        controllers: [route()],
        imports: [AdminModule, RouterModule.register([{ path: 'admin', module: AdminModule }])],
        configure: (app) => app.setGlobalPrefix('api'),
      },
    );
    expect(
      Object.fromEntries(service.routes().map(({ handler, policies }) => [handler, policies])),
    ).toEqual({
      'TestController.index': [],
      'Admin.home': ['wide'],
      'Admin.read': ['wide'],
      'Admin.write': ['wide', 'POST admin/users/:id/'],
      'Admin.any': ['wide', 'narrow'],
    });
    expect(await statuses(2, '/api/admin/users/7', { method: 'POST' })).toEqual([201, 429]);
  });
});

it('a request that one Express handler passes to another is charged once', async () => {
  @Controller()
  class Routes {
    @Get() first(@Next() next) {
      next();
    }
    @Get() second() {}
  }
  const { statuses } = await startApp({ globalPolicy: '2/minute' }, { controllers: [Routes] });
  expect(await statuses(3, '/')).toEqual([200, 200, 429]);
});

it('routes get a guard or an interceptor of their own only if they need one', async () => {
  const controllers = [route(), limitedRoute('5/minute')];
  await startApp({}, { controllers });
  for (const { prototype } of controllers) {
    expect(Reflect.getMetadataKeys(prototype.index).join()).not.toMatch(/guards|interceptors/);
  }
});
