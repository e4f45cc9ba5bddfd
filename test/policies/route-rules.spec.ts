import { All, Controller, Get, VersioningType } from '@nestjs/common';
import { EnableRateLimiting } from 'nestjs-sluice';
import { ADAPTERS, startApp } from '../support/app.js';

@Controller()
class Routes {
  @All('any') any() {}
  @Get(['users/:id', 'admin/users/:id', 'api/users/:id']) user() {}
  @Get(['files/*', 'readme']) file() {}
  @Get(['a', 'b']) @EnableRateLimiting('p') decorated() {}
}

describe.each(ADAPTERS)('a rule on %s', (adapter) => {
  async function start(rules, configure?) {
    @Controller()
    class Own extends Routes {}
    const app = await startApp(
      { policies: { p: '99/minute' }, rules: rules.map((rule) => ({ ...rule, policy: 'p' })) },
      { adapter, controllers: [Own], configure },
    );
    /** Those of the requests that were counted. */
    const counted = async (...requests) => {
      const found = [];
      for (const request of requests) {
        const [method, path] = request.split(' ');
        const { status, headers } = await app.send(path, { method });
        expect(status).toBe(200);
        if (headers.ratelimit) found.push(request);
      }
      return found;
    };
    return { ...app, counted };
  }

  it.each([
    [['POST'], ['POST /any']],
    [['get'], ['GET /any', 'HEAD /any']],
    [
      ['POST', 'DELETE'],
      ['POST /any', 'DELETE /any'],
    ],
  ])('for %j counts only those methods of an @All() route', async (methods, expected) => {
    const { counted } = await start(methods.map((method) => ({ path: '/any', method })));
    expect(await counted('GET /any', 'HEAD /any', 'POST /any', 'DELETE /any')).toEqual(expected);
  });

  describe.each([
    ['', undefined],
    ['/api', (app) => app.setGlobalPrefix('api')],
    [
      '/api/v2',
      (app) =>
        app
          .setGlobalPrefix('/api/')
          .enableVersioning({ type: VersioningType.URI, defaultVersion: '2' }),
    ],
  ])('under the prefix "%s"', (prefix, configure) => {
    const paths = ['/users/7', '/admin/users/7', '/api/users/7', '/files/a/b', '/readme'];

    it.each([
      ['/users/:name', '/users/7'],
      ['/admin/*', '/admin/users/7'],
      [/^\/api/, '/api/users/7'],
      ['/files/*', '/files/a/b'],
      ['/readme', '/readme'],
    ])('for %s counts only that path of its handler', async (path, expected) => {
      const { counted } = await start([{ path }], configure);
      expect(await counted(...paths.map((each) => `GET ${prefix}${each}`))).toEqual([
        `GET ${prefix}${expected}`,
      ]);
    });
  });

  it("narrows no decorator's policy, and is listed by path", async () => {
    const { counted, service } = await start([{ path: '/a' }, { path: '/readme' }]);
    expect(await counted('GET /a', 'GET /b')).toEqual(['GET /a', 'GET /b']);
    const limited = service.routes().filter(({ policies }) => policies.length > 0);
    expect(limited.map(({ path }) => path).sort()).toEqual(['/a', '/b', '/readme']);
  });
});

it.each([
  [['u/:id', 'u/export'], '/u/export', '/u/export', '/u/7', undefined],
  [['*', 'files/*'], '/files/*', '/files/a', '/other', undefined],
  [['/', 'files/(.*)'], '/files/*', '/files/a/b', '/', undefined],
  [
    ['users', 'v1/users'],
    '/users',
    '/v1/users',
    '/v1/v1/users',
    (app) => app.enableVersioning({ type: VersioningType.URI, defaultVersion: '1' }),
  ],
  [
    ['x', 'api/x'],
    '/api/x',
    '/api/x',
    '/x',
    (app) => app.setGlobalPrefix('api', { exclude: ['x', 'api/x'] }),
  ],
])(
  'among the paths %j, a rule for %s counts %s and not %s',
  async (paths, path, named, other, configure) => {
    @Controller()
    class Overlapping {
      @Get(paths) index() {}
    }
    const { statuses } = await startApp(
      { rules: [{ path, policy: '0/s' }] },
      { controllers: [Overlapping], configure },
    );
    expect([await statuses(1, named), await statuses(1, other)]).toEqual([[429], [200]]);
  },
);
