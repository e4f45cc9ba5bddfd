import {
  All,
  Controller,
  Get,
  Module,
  UnauthorizedException,
  VersioningType,
} from '@nestjs/common';
import { APP_GUARD, APP_INTERCEPTOR, NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { RateLimiterModule, RateLimiterService, shared } from 'nestjs-sluice';
import { RateLimiterDashboardModule } from 'nestjs-sluice/dashboard';
import { map } from 'rxjs';
import { ADAPTERS, call, closeAfterTest, startApp, startContext, tally } from '../support/app.js';
import { describeFleet } from '../support/fleet.js';
import { AUTH, basic, dashboard, SIGNED_IN, startDashboard, withApi } from './support.js';

const policies = { api: '2/hour' };
const READS = [
  '',
  '/',
  ...['status', 'policies', 'changes', 'policies/api', 'policies/api/top'].map(
    (it) => `/api/${it}`,
  ),
];
const CHANGES = {
  reset: { key: '192.0.2.1' },
  block: { key: '192.0.2.1', for: '1h' },
  unblock: { key: '192.0.2.1' },
  override: { scale: 2, for: '1h' },
  'clear-override': {},
};

describe.each(ADAPTERS)('the dashboard on %s', (adapter) => {
  const start = (setup?, options?) =>
    startDashboard({ policies, ...options }, { adapter, ...setup });
  const changeAll = ({ ask }, headers?) =>
    Promise.all(
      Object.entries(CHANGES).map(([action, body]) => ask(`policies/api/${action}`, body, headers)),
    );

  it.each(['', 'api'])(
    'is served past guards, interceptors, a catch-all and the prefix %j',
    async (prefix) => {
      @Controller()
      class Routes {
        @All(adapter === 'fastify' ? '*' : '*rest') all() {}
      }
      const { send, api } = await start({
        controllers: [Routes],
        providers: [
          { provide: APP_GUARD, useValue: { canActivate: () => false } },
          {
            provide: APP_INTERCEPTOR,
            useValue: { intercept: (_, next) => next.handle().pipe(map((data) => ({ data }))) },
          },
        ],
        configure: (app) =>
          app.setGlobalPrefix(prefix).enableVersioning({ type: VersioningType.URI }),
      });
      for (const path of READS) {
        expect([path, (await send(`/limits${path}`, { headers: SIGNED_IN })).status]).toEqual([
          path,
          200,
        ]);
      }
      expect(await api('status')).toEqual({
        operator: 'ada',
        readOnly: false,
        store: 'memory',
        isStoreUp: true,
        processes: 1,
        countsSince: expect.any(Number),
      });
    },
  );

  it("stays open when the middleware's limit is spent, and leaves the app's routes below it limited", async () => {
    @Controller('limits')
    class Routes {
      @Get(['own', 'api/policies/all/export']) own() {}
    }
    const { statuses } = await start(
      {
        controllers: [Routes],
        configure: (app) => app.use(app.get(RateLimiterService).middleware('all')),
      },
      { policies: { all: { key: shared(), limits: '1/hour' } } },
    );
    expect(await statuses(2, '/limits/api/policies/all/export')).toEqual([200, 429]);
    for (const path of ['own', 'api/policies/..%2f..%2f..%2ffile.txt']) {
      expect(await statuses(1, `/limits/${path}`)).toEqual([429]);
    }
    expect(await statuses(2, '/limits/api/policies', { headers: SIGNED_IN })).toEqual([200, 200]);
  });

  it('shows and changes nothing without the password', async () => {
    const app = await start();
    for (const path of [...READS, '/api/policies/unknown']) {
      const { status, headers } = await app.send(`/limits${path}`);
      expect([status, headers['www-authenticate']]).toEqual([
        401,
        'Basic realm="Rate limits", charset="UTF-8"',
      ]);
    }
    for (const wrong of [
      basic('ada', ''),
      basic('Ada', AUTH.password),
      { authorization: 'Basic' },
    ]) {
      expect((await app.ask('status', undefined, wrong)).status).toBe(401);
    }
    expect(
      tally((await changeAll(app, basic('ada', 'guess'))).map(({ status }) => status)),
    ).toEqual({ 401: 5 });
    expect(await app.api('changes')).toEqual({ overrides: [], overrideCount: 0, log: [] });
  });

  it('refuses other origins, whatever CORS allows', async () => {
    const app = await start({
      configure: (nest) => nest.enableCors({ origin: true, credentials: true }),
    });
    const foreign = [
      { origin: 'http://127.0.0.1:1' },
      { origin: 'null' },
      { 'sec-fetch-site': 'same-site' },
      {
        'sec-fetch-site': 'cross-site',
        'sec-fetch-mode': 'navigate',
        'sec-fetch-dest': 'document',
      },
    ];
    for (const headers of foreign) {
      const answers = [
        ...(await changeAll(app, headers)),
        await app.ask('policies', undefined, headers),
      ];
      expect(tally(answers.map(({ status }) => status))).toEqual({ 403: 6 });
    }
    const form = { 'content-type': 'application/x-www-form-urlencoded' };
    expect((await app.ask('policies/api/override', 'scale=2&for=1h', form)).status).toBe(415);
    expect((await app.ask('policies/api/reset?key=192.0.2.1')).status).toBe(405);
    expect((await app.api('changes')).log).toEqual([]);

    for (const own of [
      { origin: app.url },
      { origin: 'https://proxy.example', 'sec-fetch-site': 'same-origin' },
    ]) {
      expect(tally((await changeAll(app, own)).map(({ status }) => status))).toEqual({ 200: 5 });
    }
  });

  it('changes nothing when it is read-only', async () => {
    const app = await start({ settings: { readOnly: 'true' } });
    expect(tally((await changeAll(app)).map(({ status }) => status))).toEqual({ 403: 5 });
    expect((await app.api('policies/api/usage', { key: '192.0.2.1' })).usage).toMatchObject([
      { blockedMs: 0, limits: [{ size: 2 }] },
    ]);
  });

  it("gives an auth function the adapter's request, after the app's middleware", async () => {
    const answers = { ada: 'Ada L.', no: false, yes: true, blank: ' ' };
    const auth = async (request) => {
      const { session } = request.raw ?? request;
      if (session === 'expired') throw new UnauthorizedException();
      if (session === 'broken') throw new Error('no database');
      return request.query && answers[session];
    };
    const { send, statuses, logs } = await start({
      settings: { auth },
      configure: (app) =>
        app.use((request, _, next) => ((request.session = request.headers.cookie), next())),
    });
    const as = (cookie) => send('/limits/api/status', { headers: { cookie } });
    expect((await as('ada')).body.operator).toBe('Ada L.');
    for (const cookie of ['no', 'yes', 'blank', 'expired', 'unknown']) {
      expect((await as(cookie)).status).toBe(403);
    }
    const broken = { headers: { cookie: 'broken', authorization: 'Bearer right' } };
    expect(tally(await statuses(12, '/limits/api/status', broken))).toEqual({ 500: 12 });
    expect(logs).toEqual([
      expect.stringContaining("Return the operator's name"),
      "error: The dashboard's auth threw.",
    ]);
  });

  it('sends the page under a policy that allows its own script and nothing from elsewhere', async () => {
    const { headers } = await (await start()).send('/limits', { headers: SIGNED_IN });
    expect(headers['content-security-policy']).toMatch(
      /^default-src 'none'; script-src 'sha256-\S+'; style-src 'sha256-\S+'; /,
    );
    expect(headers['content-security-policy']).toContain("frame-ancestors 'none'");
    expect(headers).toMatchObject({
      'cache-control': 'no-store',
      'x-content-type-options': 'nosniff',
    });
  });

  it('names the mistake in a request', async () => {
    const name = `a/b %?${'é'.repeat(90)}`;
    const { ask, api } = await start({}, { policies: { ...policies, [name]: '1/s' } });
    expect((await api(`policies/${encodeURIComponent(name)}`)).name).toBe(name);
    for (const [path, body, status, message] of [
      ['policies/nope/top', undefined, 404, 'no policy named "nope"'],
      [
        'policies/api/top?by=cost',
        undefined,
        400,
        'by: expected one of "rejected", "shadowed", "admitted"',
      ],
      ['policies/api/reset', {}, 400, 'say which key'],
      ['policies/api/reset', { id: 'ip:nonsense' }, 400, 'names no key'],
      ['policies/api/unblock', { key: '#XpkYQzV7' }, 400, 'No key with that digest'],
      ['policies/api/block', { key: '10.0.0.0/8', for: '1h' }, 400, 'a range is no key'],
      ['policies/api/block', { key: '192.0.2.1' }, 400, 'Say for how long'],
      ['policies/api/override', { key: null, scale: 2, for: '1h' }, 400, 'Type a key'],
      ['policies/api/override', { keys: 'a', scale: 2, for: '1h' }, 400, 'unknown option "keys"'],
      ['policies/api/usage', { key: 'x'.repeat(70_000) }, 413, 'too large'],
    ]) {
      expect(await ask(path, body)).toMatchObject({
        status,
        body: { message: expect.stringContaining(message) },
      });
    }
  });
});

describeFleet('guesses at the password', (start) => {
  it('lock one address out of every app for a while, right password or not', async () => {
    const { apps, clock } = await start(2, policies, { imports: [dashboard()] });
    const guess = async (app, password, from?) =>
      (await app.send('/limits', { headers: basic('ada', password), from })).status;
    const right = await Promise.all(
      Array.from({ length: 30 }, () => guess(apps[0], AUTH.password)),
    );
    expect(tally(right)).toEqual({ 200: 30 });
    const wrong = await Promise.all(
      Array.from({ length: 30 }, (_, n) => guess(apps[n % 2], `guess ${n}`)),
    );
    expect(tally(wrong)).toEqual({ 401: 10, 429: 20 });
    expect(await withApi(apps[1]).ask('status')).toMatchObject({
      status: 429,
      headers: { 'retry-after': '900' },
    });
    expect(await guess(apps[1], AUTH.password, '127.0.0.2')).toBe(200);
    await clock.advance('15m');
    expect(await guess(apps[1], AUTH.password)).toBe(200);
  });
});

describe('the dashboard module', () => {
  it.each([{ enabled: false }, { exempt: ['127.0.0.1'] }, { onStoreFailure: 'allow' }])(
    'limits guesses under %j too',
    async (options) => {
      const { statuses } = await startDashboard(options);
      expect(tally(await statuses(12, '/limits', { headers: basic('ada', 'guess') }))).toEqual({
        401: 10,
        429: 2,
      });
    },
  );

  it.each([
    [{ auth: undefined }, 'auth: the dashboard can lift bans'],
    [{ auth: false }, 'auth: the dashboard can lift bans'],
    [{ auth: 'ada:secret' }, 'auth: the dashboard can lift bans'],
    [{ auth: { user: 'ada', password: undefined } }, 'password: it is empty'],
    [{ auth: { user: 'ada', password: ' ' } }, 'password: it is empty'],
    [{ auth: { username: 'ada', password: 'secret' } }, 'unknown option "username"'],
    [{ auth: { user: 'a:b', password: 'secret' } }, 'allows no ":"'],
    [{ path: '/' }, 'path: expected a path'],
    [{ path: '/:id' }, 'path: expected a path'],
    [{ readonly: true }, 'unknown option "readonly"'],
  ])('does not start on %j', async (settings, message) => {
    const error = await startDashboard({}, { settings }).catch((thrown) => thrown);
    expect(error.message).toContain(message);
    expect(error.message).not.toContain('secret');
  });

  it('does not start without forRoot, or without the limiter', async () => {
    await expect(startContext({}, { imports: [RateLimiterDashboardModule] })).rejects.toThrow(
      'can lift bans',
    );
    @Module({ imports: [dashboard()] })
    class Alone {}
    await expect(NestFactory.create(Alone, { logger: false, abortOnError: false })).rejects.toThrow(
      'needs RateLimiterModule.forRoot',
    );
  });

  it('takes a path and a password as they come from a file', async () => {
    const settings = { path: ' admin//limits/ ', auth: { user: 'ada', password: 'secret\r\n' } };
    const { send } = await startDashboard({}, { settings });
    expect((await send('/admin/limits/', { headers: basic('ada', 'secret') })).status).toBe(200);
  });

  it('reads a change in an app with no body parser', async () => {
    @Module({ imports: [dashboard(), RateLimiterModule.forRoot({ policies })] })
    class Root {}
    const app = closeAfterTest(
      await NestFactory.create(Root, { logger: false, bodyParser: false }),
    );
    await app.listen(0, '127.0.0.1');
    const url = await app.getUrl();
    const { ask } = withApi({ send: (path, init) => call(url + path, init) });
    expect((await ask('policies/api/override', CHANGES.override)).body).toMatchObject({
      reach: 'everywhere',
    });
    expect((await ask('policies/api/override', '{')).status).toBe(400);
  });

  it('is let past the middleware in an app that is mounted in another, and no route that reads alike is', async () => {
    const configure = (nest) => nest.use(nest.get(RateLimiterService).middleware('api'));
    const inner = await startDashboard({ policies }, { configure });
    const outer = await startApp(
      {},
      { configure: (nest) => nest.use('/svc', inner.app.getHttpAdapter().getInstance()) },
    );
    expect(await outer.statuses(3, '/svc/limits/api/status', { headers: SIGNED_IN })).toEqual([
      200, 200, 200,
    ]);

    const below = await startDashboard(
      { policies },
      { configure: (nest) => nest.use('/v1', nest.get(RateLimiterService).middleware('api')) },
    );
    expect(await below.statuses(3, '/v1/limits')).toEqual([404, 404, 429]);
  });

  it.each([[false], [true]])(
    'reads a change that a Fastify parser has left unread (%s)',
    async (isHandedOn) => {
      @Module({ imports: [dashboard(), RateLimiterModule.forRoot({ policies })] })
      class Root {}
      const adapter = new FastifyAdapter();
      adapter
        .getInstance()
        .addContentTypeParser('application/json', (_, stream, done) =>
          done(null, isHandedOn ? stream : undefined),
        );
      const app = closeAfterTest(
        await NestFactory.create(Root, adapter, { logger: false, bodyParser: false }),
      );
      await app.listen(0, '127.0.0.1');
      const { body } = await call(`${await app.getUrl()}/limits/api/policies/api/override`, {
        body: CHANGES.override,
        headers: SIGNED_IN,
      });
      expect(body).toMatchObject({ reach: 'everywhere' });
    },
  );

  it('counts each call once beside a second dashboard', async () => {
    const imports = [dashboard(), dashboard({ path: '/look', readOnly: true })];
    const { service, send } = await startApp({ policies }, { imports });
    await service.policy('api').tryAcquire('192.0.2.1');
    const { body } = await send('/look/api/policies/api/top?by=admitted', { headers: SIGNED_IN });
    expect(body).toEqual([{ label: '192.0.2.1', admitted: 1, rejected: 0 }]);
  });
});
