import {
  Catch,
  Controller,
  Get,
  Logger,
  Scope,
  UnauthorizedException,
  UseFilters,
  UseGuards,
} from '@nestjs/common';
import type { ArgumentsHost, ExecutionContext } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { MessagePattern } from '@nestjs/microservices';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import * as theirs from '@nestjs/throttler';
import { SkipThrottle, Throttle } from '@nestjs/throttler';
import { Test } from '@nestjs/testing';
import {
  DisableRateLimiting,
  EnableRateLimiting,
  MemoryStore,
  RateLimiterService,
} from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';
import { fromThrottler, ThrottlerGuard } from 'nestjs-sluice/throttler';
import { start } from './start';

const TWO = [{ limit: 2, ttl: 60_000 }];
const one = { default: { limit: 1, ttl: 60_000 } };

@Controller()
class Routes {
  @Get('plain') plain() {}
  @Get('strict') @Throttle(one) strict() {}
}

@Controller('open')
@SkipThrottle()
class Open {
  @Get('a') a() {}
  @Get('b') b() {}
}

const controllers = [Routes, Open];

function warnings(): () => string[] {
  const warn = jest.spyOn(Logger.prototype, 'warn').mockImplementation(() => {});
  return () => warn.mock.calls.map(([line]) => line as string);
}
afterEach(() => jest.restoreAllMocks());

describe('without fromThrottler', () => {
  const ours = { globalPolicy: '9/minute' };
  const imports = [theirs.ThrottlerModule.forRoot(TWO)];

  test.each([[[]], [imports]])(
    'a decorator that no guard reads stops the start-up',
    async (imports) => {
      await expect(start(ours, { controllers, imports })).rejects.toThrow(
        'Nothing reads the @Throttle, @SkipThrottle or ThrottlerGuard on Routes.strict, Open.',
      );
    },
  );

  test.each([Scope.DEFAULT, Scope.REQUEST])(
    'both libraries run side by side, under a global guard of scope %d',
    async (scope) => {
      class Subclass extends theirs.ThrottlerGuard {}
      const providers = [{ provide: APP_GUARD, useClass: Subclass, scope }];
      const { statuses } = await start(ours, { controllers, imports, providers });
      expect(await statuses(2, '/strict')).toEqual([200, 429]);
    },
  );

  test('a guard on one class reads the decorators there, and no others', async () => {
    @Controller()
    @UseGuards(theirs.ThrottlerGuard)
    class Guarded {
      @Get() @Throttle(one) get() {}
    }
    const { statuses } = await start(ours, { controllers: [Guarded, Open], imports });
    expect(await statuses(2, '/')).toEqual([200, 429]);
    await expect(start(ours, { controllers: [Guarded, Routes], imports })).rejects.toThrow(
      'on Routes.strict.',
    );
  });
});

test('our guard stops the start-up where nothing would read it', async () => {
  @Controller()
  @UseGuards(ThrottlerGuard)
  class Guarded {
    @Get() get() {}
  }
  const metadata = { controllers: [Guarded] };
  await expect(start({}, metadata)).rejects.toThrow('ThrottlerGuard on Guarded.get.');
  await expect(Test.createTestingModule(metadata).compile()).rejects.toThrow('RateLimiterService');
});

test.each([Scope.DEFAULT, Scope.REQUEST])(
  'our guard as a global one of scope %d stops the start-up, unless the throttlers are global',
  async (scope) => {
    const providers = [{ provide: APP_GUARD, useClass: ThrottlerGuard, scope }];
    for (const options of [{}, fromThrottler(TWO, { global: false })]) {
      await expect(start(options, { providers })).rejects.toThrow(
        'limits nothing as a global guard',
      );
    }
    const { statuses } = await start(fromThrottler(TWO), { controllers, providers });
    expect(await statuses(3, '/plain')).toEqual([200, 200, 429]);
  },
);

describe('fromThrottler', () => {
  test("gives a caller whose plan changes that plan's ttl with its limit", async () => {
    const clock = new ManualClock();
    let isPaid = false;
    const plan = { limit: () => (isPaid ? 1 : 5), ttl: () => (isPaid ? 1000 : 3_600_000) };
    const options = { ...fromThrottler([plan]), store: new MemoryStore({ clock }) };
    const { statuses } = await start(options, { controllers });
    await statuses(1, '/plain');
    isPaid = true;
    expect(await statuses(2, '/plain')).toEqual([200, 429]);
    await clock.advance('1s');
    expect(await statuses(1, '/plain')).toEqual([200]);
  });

  test('keeps what a tracker writes to the request, also with trustedProxies', async () => {
    const options = fromThrottler({
      throttlers: [{ limit: 1, ttl: 60_000 }],
      getTracker: (req) => (req.tenant = req.query.tenant),
      generateKey: (context) => context.switchToHttp().getRequest().tenant,
    });
    const { statuses } = await start({ ...options, trustedProxies: 1 }, { controllers });
    expect(await statuses(2, '/plain?tenant=a')).toEqual([200, 429]);
    expect(await statuses(1, '/plain?tenant=b')).toEqual([200]);
  });

  test('keeps one count under a ttl that runs down, and starts anew when it has', async () => {
    const clock = new ManualClock();
    const end = clock.now() + 60_000;
    const ttl = () => (clock.now() < end ? end - clock.now() : 60_000);
    const options = { ...fromThrottler([{ limit: 2, ttl }]), store: new MemoryStore({ clock }) };
    const { statuses } = await start(options, { controllers });
    const seen: number[] = [];
    for (const ms of [0, 1, 1, 59_998]) {
      await clock.advance(ms);
      seen.push(...(await statuses(1, '/plain')));
    }
    expect(seen).toEqual([200, 200, 429, 200]);
  });

  test('charges a rejected call to no throttler, also if only one reads the request', async () => {
    const short = { name: 'short', limit: 1, ttl: 5000, getTracker: () => 'all' };
    const { url, statuses } = await start(fromThrottler([short, ...TWO]), { controllers });
    expect(await statuses(4, '/plain')).toEqual([200, 429, 429, 429]);
    expect((await fetch(`${url}/plain`)).headers.get('retry-after')).toBe('5');
  });

  test.each(['express', 'fastify'])(
    'gives a tracker the address of trustedProxies, on %s',
    async (adapter) => {
      const options = fromThrottler({
        throttlers: TWO,
        getTracker: (req) => req.headers.user ?? (req.ips.length ? req.ips[0] : req.ip),
      });
      const { url } = await start({ ...options, trustedProxies: 1 }, { adapter, controllers });
      const seen: number[] = [];
      for (const chain of [
        '192.0.2.1',
        '192.0.2.2',
        '10.0.0.1, 192.0.2.1',
        '10.0.0.2, 192.0.2.1',
      ]) {
        seen.push((await fetch(`${url}/plain`, { headers: { 'x-forwarded-for': chain } })).status);
      }
      expect(seen).toEqual([200, 200, 200, 429]);
    },
  );

  test('runs a tracker with no parameter after auth', async () => {
    let user = 0;
    const providers = [{ provide: APP_GUARD, useValue: { canActivate: () => ++user > 0 } }];
    const options = fromThrottler({ throttlers: TWO, getTracker: () => user || undefined });
    const { app, statuses } = await start(options, { controllers, providers });
    await statuses(1, '/plain');
    const { quotas } = await app.get(RateLimiterService).policy('default').peek('1');
    expect(quotas.map(({ used }) => used)).toContain(1);
  });

  test.each([
    { getTracker: () => ({}) },
    { getTracker: () => false },
    { blockDuration: null },
    { ignoreUserAgents: /node/ },
  ])('takes what the throttler took: %p', async (odd) => {
    const { statuses } = await start(fromThrottler([{ ...TWO[0], ...(odd as object) }]), {
      controllers,
    });
    expect(await statuses(3, '/plain')).toEqual([200, 200, 429]);
  });

  test('limits a message handler that has our guard', async () => {
    @Controller()
    class Messages {
      @MessagePattern('say') @UseGuards(ThrottlerGuard) say() {}
      @MessagePattern('free') free() {}
    }
    const options = fromThrottler({ throttlers: TWO, getTracker: () => 'all' });
    const { app } = await start(options, { controllers: [Messages] });
    const routes = app.get(RateLimiterService).routes();
    expect(routes.map(({ policies }) => policies)).toEqual([['default'], []]);
  });

  test('logs a leftover guard of the throttler, and a @Throttle on a message without our guard', async () => {
    @Controller()
    @Throttle(one)
    class Hybrid {
      @MessagePattern('say') say() {}
    }
    const lines = warnings();
    await start(fromThrottler(TWO), {
      controllers: [Hybrid],
      imports: [theirs.ThrottlerModule.forRoot(TWO)],
      providers: [{ provide: APP_GUARD, useClass: theirs.ThrottlerGuard }],
    });
    expect(lines()).toEqual([
      'The @Throttle on Hybrid.say has no effect: it has no ThrottlerGuard.',
      expect.stringContaining('is still bound globally'),
    ]);
  });

  test.each([[DisableRateLimiting()], [EnableRateLimiting('9/minute', { skipGlobal: true })]])(
    "stops the start-up if its class turns a handler's @Throttle off",
    async (decorator) => {
      @Controller()
      @decorator
      class Moved {
        @Get() @Throttle(one) login() {}
      }
      await expect(start(fromThrottler(TWO), { controllers: [Moved] })).rejects.toThrow(
        'The @Throttle on Moved.login can have no effect',
      );
    },
  );

  test("takes the throttler's own types, and lambdas with none", async () => {
    const typed: theirs.ThrottlerModuleOptions = { throttlers: TWO, getTracker: (req) => req.ip };
    const inline = fromThrottler({
      throttlers: [{ ...TWO[0], skipIf: (context) => context.getType() !== 'http' }],
      getTracker: (req) => req.user?.id ?? req.headers['x-key'] ?? req.ip,
    });
    for (const options of [fromThrottler(typed), inline]) {
      expect(await (await start(options, { controllers })).statuses(3, '/plain')).toEqual([
        200, 200, 429,
      ]);
    }
  });

  test('limits only the handlers with its guard, if it is not global', async () => {
    @Controller('guarded')
    class Guarded {
      @Get('yes') @UseGuards(ThrottlerGuard) yes() {}
      @Get('no') no() {}
    }
    const lines = warnings();
    const { statuses } = await start(fromThrottler(TWO, { global: false }), {
      controllers: [Guarded, Routes],
    });
    expect(lines()).toEqual([
      'The @Throttle on Routes.strict has no effect: it has no ThrottlerGuard.',
    ]);
    expect(await statuses(3, '/guarded/yes')).toEqual([200, 200, 429]);
    expect(await statuses(3, '/guarded/no')).toEqual([200, 200, 200]);
  });

  test('works beside our decorators and policies, and shows in Swagger', async () => {
    @Controller('moved')
    class Moved {
      @Get('both') @EnableRateLimiting('own') both() {}
      @Get('ours') @EnableRateLimiting('own', { skipGlobal: true }) ours() {}
      @Get('off') @DisableRateLimiting() off() {}
    }
    const options = {
      ...fromThrottler(TWO),
      policies: { own: { limits: '3/minute', perRoute: true } },
    };
    const { app, statuses } = await start(options, { controllers: [Moved, ...controllers] });
    expect(await statuses(4, '/moved/both')).toEqual([200, 200, 429, 429]);
    expect(await statuses(4, '/moved/ours')).toEqual([200, 200, 200, 429]);
    expect(await statuses(4, '/moved/off')).toEqual([200, 200, 200, 200]);
    const { paths } = SwaggerModule.createDocument(app, new DocumentBuilder().build());
    expect(paths['/strict'].get!.responses[429]).toMatchObject({
      description: expect.stringContaining('1 per minute, per IP address'),
    });
    expect(paths['/open/a'].get!.responses[429]).toBeUndefined();
  });

  test("throws the throttler's own exception for its filters, if it is given that", async () => {
    @Catch(theirs.ThrottlerException)
    class Filter {
      catch(_: unknown, host: ArgumentsHost) {
        host.switchToHttp().getResponse().status(418).end();
      }
    }
    @Controller()
    @UseFilters(Filter)
    class Filtered {
      @Get() get() {}
    }
    const options = fromThrottler(TWO, { exception: theirs.ThrottlerException });
    const { statuses } = await start(options, { controllers: [Filtered] });
    expect(await statuses(3, '/')).toEqual([200, 200, 418]);
  });

  const ofRequest = (context: ExecutionContext) => context.getType() !== 'http';
  test.each([
    ['a function with no parameter', () => false, undefined, 429],
    ['a function of the request', ofRequest, undefined, 401],
    ['that function before auth', ofRequest, 'beforeAuth' as const, 429],
  ])(
    'counts refused logins, or says that it does not, with %s',
    async (_, skipIf, stage, status) => {
      @Controller()
      class Login {
        @Get()
        @UseGuards({ canActivate: () => Promise.reject(new UnauthorizedException()) })
        login() {}
      }
      const lines = warnings();
      const { statuses } = await start(fromThrottler({ throttlers: TWO, skipIf }, { stage }), {
        controllers: [Login],
      });
      expect(lines().join().includes("doesn't count a login")).toBe(status === 401);
      expect(await statuses(3, '/')).toEqual([401, 401, status]);
    },
  );

  test('logs a ttl under a second, and a name that no throttler has', async () => {
    const lines = warnings();
    await start(fromThrottler([{ name: '10s', limit: 5, ttl: 60 }]), { controllers });
    expect(lines()).toEqual([
      'Throttler "10s" has a ttl under a second. It is in milliseconds: for a minute, write 60000.',
      'The @Throttle on Routes.strict has no effect for "default": no throttler has that name.',
    ]);
  });

  test.each([
    [{ throttlers: TWO, storage: {} }, 'store: new RedisStore({ url })'],
    [{ ttl: 60, limit: 10 }, 'options of version 4'],
    [[...TWO, ...TWO], 'two throttlers are called "default"'],
    [
      [{ limit: undefined, ttl: 1000 }],
      'Throttler "default": limit: expected a number, but got undefined',
    ],
  ])('stops the start-up for %j', async (options, message) => {
    const starting = async () => start(fromThrottler(options as never), { controllers });
    await expect(starting()).rejects.toThrow(message);
  });

  test('stops the start-up for a subclass of its guard', async () => {
    class ByUser extends ThrottlerGuard {}
    @Controller()
    class Guarded {
      @Get() @UseGuards(ByUser) get() {}
    }
    await expect(start(fromThrottler(TWO), { controllers: [Guarded] })).rejects.toThrow(
      'ByUser extends our ThrottlerGuard',
    );
    const providers = [{ provide: APP_GUARD, useClass: ByUser }];
    await expect(start(fromThrottler(TWO), { providers })).rejects.toThrow('ByUser extends');
  });
});
