import { Controller, Get } from '@nestjs/common';
import {
  byUser,
  concurrency,
  EnableRateLimiting,
  fixedWindow,
  leakyBucket,
  RateLimiterService,
  shared,
  slidingLog,
  slidingWindow,
  tokenBucket,
} from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';
import { passes, patientStore, scriptCalls, startRedis } from '../support/redis.js';
import { startApp, startContext } from '../support/app.js';
import { describeFleet } from '../support/fleet.js';
import { describeWithRedis } from '../support/redis-server.js';
import { gate, until } from '../support/until.js';
import { dashboard, startDashboard, withApi } from './support.js';

const byApiKey = { key: (ctx) => ctx.header('x-key'), stage: 'beforeAuth' };

describeFleet('the dashboard', (startFleet) => {
  async function start(count, policies, setup?) {
    const fleet = await startFleet(count, policies, { imports: [dashboard()], ...setup });
    const apps = fleet.apps.map(withApi);
    /** An app reports when it is looked at, and else once a second. */
    const report = () => Promise.all(apps.map(({ api }) => api('status')));
    return { ...fleet, ...apps.at(-1), apps, report };
  }

  it('adds up all apps, by the minute and by key, for an hour', async () => {
    const { apps, api, clock, report } = await start(2, {
      test: { key: byUser(), limits: '3/minute' },
    });
    await passes(apps[0].limiter(), 9, 'ada');
    await passes(apps[0].limiter(), 4, 'bob');
    await until(async () => (await api('policies/test/top?by=rejected')).length === 2);
    await clock.advance('7m');
    await passes(apps[1].limiter(), 3, 'bob');
    await passes(apps[0].limiter(), 2, { ip: '192.0.2.1' });
    await report();
    const [ada, bob] = [
      { label: 'ada', admitted: 3, rejected: 6 },
      { label: 'bob', admitted: 6, rejected: 1 },
    ];
    expect(await api('policies/test/top?by=rejected')).toEqual([ada, bob]);
    expect(await api('policies/test/top?by=admitted')).toEqual([
      bob,
      ada,
      { label: '192.0.2.1', admitted: 2, rejected: 0 },
    ]);
    const { minutes, limits, calls } = await api('policies/test');
    expect(minutes.map(({ admitted }) => admitted).slice(-9)).toEqual([0, 6, 0, 0, 0, 0, 0, 0, 5]);
    expect([limits, calls]).toEqual([
      ['3 per minute, per user'],
      { admitted: 11, rejected: 7, shadowed: 0 },
    ]);

    await clock.advance('52m');
    expect(await api('policies/test/top')).toEqual([ada, bob]);
    await clock.advance('1m');
    expect(await api('policies/test/top')).toEqual([]);
  });

  it('shows whom a shadow policy would have rejected', async () => {
    const { limiter, api } = await start(1, { test: { limits: '1/hour', shadow: true } });
    await passes(limiter(), 4, '192.0.2.1');
    expect(await api('policies/test')).toMatchObject({
      shadow: 'always',
      mostRejected: [],
      mostShadowed: [{ label: '192.0.2.1', admitted: 1, rejected: 0, shadowed: 3 }],
    });
  });

  it('shows permits and waiters of the apps that are alive, and keeps the calls of one that has closed', async () => {
    const policy = {
      key: shared(),
      label: () => 'one caller',
      limits: concurrency(2),
      queue: { limit: 5 },
    };
    const { apps, api, report, settle } = await start(2, { test: policy });
    for (const app of apps) await app.limiter().acquire();
    const waiting = apps[0].limiter().acquire();
    waiting.catch(() => {});
    await settle();
    await report();
    expect(await api('policies/test')).toMatchObject({ held: 2, queued: 1 });
    expect((await api('status')).processes).toBe(2);
    await apps[0].app.close();
    expect(await api('policies/test')).toMatchObject({
      queued: 0,
      mostAdmitted: [{ label: 'everyone', admitted: 2, rejected: 1 }],
    });
    expect((await api('status')).processes).toBe(1);
  });

  it("lists a policy's routes, and a key's count in each that has one", async () => {
    @Controller('orders')
    class Orders {
      @Get(':id') @EnableRateLimiting('test') find() {}
      @Get() @EnableRateLimiting('test', { limits: () => '9/day' }) list() {}
      @Get('a/inline') @EnableRateLimiting('4/hour') inline() {}
    }
    const { api, send } = await start(
      1,
      { test: fixedWindow('5/hour') },
      { controllers: [Orders] },
    );
    for (const path of ['/orders/1', '/orders/2', '/orders', '/orders/a/inline']) await send(path);
    expect((await api('policies/test')).routes).toEqual([
      { route: 'GET /orders/:id', handler: 'Orders.find' },
      {
        route: 'GET /orders',
        handler: 'Orders.list',
        ownLimits: ['varying limits, per IP address'],
      },
    ]);
    expect((await api('policies/test/usage', { id: 'ip:127.0.0.1' })).usage).toEqual([
      {
        blockedMs: 0,
        isPaused: false,
        limits: [
          { name: 'test', limit: '5 per hour', size: 5, usualSize: 5, used: 2, resetMs: 3_600_000 },
        ],
      },
      expect.objectContaining({
        handler: 'Orders.list',
        limits: [expect.objectContaining({ size: 9, used: 1 })],
      }),
    ]);
    await api('policies/Orders.inline/block', { key: '127.0.0.1', for: '1m' });
    expect((await send('/orders/a/inline')).body.reason).toBe('blocked');
  });

  it('resets, blocks, unblocks and overrides a key of which it shows only a digest, and logs who did', async () => {
    const { apps, api, report, clock, logs } = await start(2, {
      test: { ...byApiKey, limits: fixedWindow('2/day') },
    });
    const isShared = (await api('status')).store === 'redis';
    // Only Redis finds a key by its digest. The memory store is one app's, which has seen the key.
    const limiter = apps[isShared ? 0 : 1].limiter();
    for (const secret of ['sk_secret', `sk_${'long'.repeat(20)}`]) {
      await passes(limiter, 3, secret);
      await report();
      const { id, label } = await api('policies/test/usage', { key: secret });
      expect((await api('policies/test')).mostRejected).toContainEqual(
        expect.objectContaining({ id, label }),
      );
      expect(label).toMatch(/^#[\w-]{8}$/);
      const change = async (action, rest?) => {
        await clock.advance(1);
        expect(await api(`policies/test/${action}`, { id, ...rest })).toMatchObject({
          reach: 'everywhere',
        });
        await limiter.overrides();
        return limiter.peek(secret);
      };
      expect((await api('policies/test/usage', { id })).usage[0].limits).toMatchObject([
        { used: 2 },
      ]);
      expect(
        (await change('override', { counts: { test: '5' }, for: '1h', note: 'Import' })).remaining,
      ).toBe(3);
      expect((await change('block', { for: '2m' })).blockedMs).toBe(120_000);
      expect(await api('policies/test/usage', { id })).toMatchObject({
        usage: [{ blockedMs: 120_000, limits: [{ size: 5, usualSize: 2 }] }],
        override: { by: 'ada', note: 'Import', endsInMs: 3_599_999 },
      });
      expect((await change('unblock')).remaining).toBe(3);
      expect((await change('reset')).remaining).toBe(5);
      expect((await change('clear-override')).remaining).toBe(2);
    }
    const changes = await apps[0].api('changes');
    expect(changes.log.slice(0, 5).map(({ action }) => action)).toEqual([
      'clear-override',
      'reset',
      'unblock',
      'block',
      'override',
    ]);
    expect(changes.log[4]).toMatchObject({
      by: 'ada',
      policy: 'test',
      counts: { test: 5 },
      forMs: 3_600_000,
      note: 'Import',
    });
    expect(JSON.stringify([changes, logs])).not.toContain('sk_');
  });

  it('reads a key against the limits of its plan, which only a call could tell', async () => {
    const plan = [
      slidingWindow('50/minute', { segments: 3 }),
      slidingLog('60/hour', { name: 'a: b' }),
      tokenBucket('10/second', { burst: 70, refill: 'stepped', unit: 'tokens' }),
      fixedWindow('80/year', { align: 'calendar', anchor: '2026-05-31', soft: true }),
      fixedWindow('90/3mo', { align: 'calendar', weighted: false }),
      fixedWindow('95/30d', { align: 'calendar' }),
      leakyBucket('1/hour', { capacity: 4 }),
      concurrency(6),
    ];
    const { apps, api, report } = await start(2, {
      test: { key: byUser(), limits: ({ user }) => user.plan },
    });
    const { quotas } = await apps[0]
      .limiter()
      .tryAcquire('ada', { user: { plan }, cost: { tokens: 7 } });
    await report();
    const [seen] = (await api('policies/test/usage', { key: 'ada' })).usage;
    expect(seen.remark).toBeUndefined();
    expect(seen.limits).toMatchObject(
      quotas.map(({ name, limit, used, resetMs }) => ({ name, size: limit, used, resetMs })),
    );

    await api('policies/test/block', { key: 'bob', for: '1m' });
    expect((await api('policies/test/usage', { key: 'bob' })).usage).toMatchObject([
      { limits: [], blockedMs: 60_000, remark: expect.stringContaining('depend on the call') },
    ]);
  });

  it('reads each count of a key against the limits that it had there', async () => {
    @Controller()
    class Routes {
      @Get('rare') @EnableRateLimiting('test') rare() {}
      @Get('often') @EnableRateLimiting('test') often() {}
    }
    const limits = ({ request }) => (request.url === '/rare' ? '3/hour' : '100/minute');
    const { api, send } = await start(
      1,
      { test: { ...byApiKey, perRoute: true, limits } },
      { controllers: [Routes] },
    );
    for (const path of ['/rare', '/rare', '/often']) {
      await send(path, { headers: { 'x-key': 'sk' } });
    }
    const [{ label }] = await api('policies/test/top?by=admitted');
    expect((await api('policies/test/usage', { key: label })).usage).toMatchObject([
      { handler: 'Routes.rare', limits: [{ used: 2, size: 3 }] },
      { handler: 'Routes.often', limits: [{ used: 1, size: 100 }] },
    ]);
  });

  it("counts a call once if a handler's limits replace the middleware's", async () => {
    @Controller()
    class Routes {
      @Get() @EnableRateLimiting('test', { limits: '2/minute' }) get() {}
    }
    const configure = (app) => app.use(app.get(RateLimiterService).middleware('test'));
    const { api, statuses, limiter } = await start(
      1,
      { test: '50/minute' },
      { controllers: [Routes], configure },
    );
    await statuses(5, '/');
    const calls = { admitted: 2, rejected: 3 };
    expect(await api('policies/test')).toMatchObject({ calls, mostRejected: [calls] });
    await limiter().override({ scale: 0, shadow: true, for: '1m' });
    await statuses(1, '/');
    expect((await api('policies/test')).calls).toEqual({ admitted: 2, rejected: 3, shadowed: 1 });
  });

  it("counts a call once if the route's cost gets it rejected behind the middleware", async () => {
    @Controller()
    class Routes {
      @Get() @EnableRateLimiting('test', { cost: 40 }) get() {}
    }
    const configure = (app) => app.use(app.get(RateLimiterService).middleware('test'));
    const { api, statuses } = await start(
      1,
      { test: '100/minute' },
      { controllers: [Routes], configure },
    );
    expect(await statuses(5, '/')).toEqual([200, 200, 429, 429, 429]);
    const calls = { admitted: 2, rejected: 3 };
    expect(await api('policies/test')).toMatchObject({ calls, mostRejected: [calls] });
  });

  it('counts such a call once also if a period ends on its way to the handler', async () => {
    @Controller()
    class Routes {
      @Get() @EnableRateLimiting('test', { limits: '2/minute' }) get() {}
    }
    const upload = gate();
    const configure = (app) =>
      app
        .use(app.get(RateLimiterService).middleware('test'))
        .use(({ url }, _, next) => (url === '/' ? upload.pass().then(() => next()) : next()));
    const { api, send, clock, report } = await start(
      1,
      { test: '50/hour' },
      { controllers: [Routes], configure },
    );
    const answer = send('/');
    await until(() => upload.entered);
    await clock.advance('5m');
    await report();
    upload.open();
    await answer;
    expect(await api('policies/test')).toMatchObject({
      calls: { admitted: 1 },
      mostAdmitted: [{ admitted: 1 }],
    });
  });

  it('keeps the latest 500 changes', async () => {
    const { apps, api, clock } = await start(2, { test: '1/s' });
    for (let n = 0; n < 510; n++) {
      await apps[n % 2].api('policies/test/reset', { key: '192.0.2.1', note: `${n}` });
      clock.advance(1);
    }
    const { log } = await api('changes');
    expect([log.length, log[0].note, log.at(-1).note]).toEqual([500, '509', '10']);
  });
});

it('finds a listed caller by a list key as a log line has it', async () => {
  const { service, api } = await startDashboard({
    policies: { test: { ...byApiKey, limits: '1/hour' } },
  });
  await passes(service.policy('test'), 2, ['ada', '2001:db8::']);
  await api('policies/test/reset', { key: 'ada:2001:db8::' });
  expect(await passes(service.policy('test'), 1, ['ada', '2001:db8::'])).toEqual([true]);
});

describe('a label', () => {
  it('is shown in place of the key, and goes into rejected events with the route', async () => {
    @Controller('orders')
    class Orders {
      @Get(':id') @EnableRateLimiting('test') find() {}
    }
    const label = (ctx) => ctx.header('x-name');
    const { send, api, service } = await startDashboard(
      { policies: { test: { ...byApiKey, label, limits: '0/hour' } } },
      { controllers: [Orders] },
    );
    const events = [];
    service.events.subscribe((event) => events.push(event));
    await send('/orders/7', { headers: { 'x-key': 'sk_1', 'x-name': 'x'.repeat(500) } });
    await send('/orders/7', { headers: { 'x-key': 'sk_2' } });
    const cut = `${'x'.repeat(99)}…`;
    expect(events).toMatchObject([{ label: cut, route: 'GET /orders/:id' }, { label: undefined }]);
    expect((await api('policies/test/top')).map((key) => key.label)).toEqual([
      cut,
      expect.stringMatching(/^#/),
    ]);
  });

  it.each([
    ['throws', ({ user }) => user.name],
    ['gives a promise', () => Promise.reject(new Error('late'))],
  ])('that %s is logged, and harms no call', async (_, label) => {
    const { service, api, logs } = await startDashboard({
      policies: { test: { limits: '1/hour', label } },
    });
    expect(await passes(service.policy('test'), 2, '192.0.2.1')).toEqual([true, false]);
    expect(await api('policies/test/top')).toEqual([
      { label: '192.0.2.1', admitted: 1, rejected: 1 },
    ]);
    expect(logs).toContain('error: Rate limit policy "test" has a label that failed.');
  });
});

describe('under a flood of keys', () => {
  it('finds the busy ones within the stated error, and never counts too many', async () => {
    const { service, api } = await startDashboard({
      policies: { test: { key: byUser(), limits: '500/hour' } },
    });
    const limiter = service.policy('test');
    await limiter.block('rare', '1h');
    for (let n = 1; n <= 100_000; n++) {
      await limiter.tryAcquire(`stranger ${n}`);
      if (n > 50_000 && n % 50 === 0) await limiter.tryAcquire('late');
      if (n % 20_000 === 0) await limiter.tryAcquire('rare');
    }
    const [late, rare] = await api('policies/test/top?by=rejected');
    expect([late.label, late.rejected, rare]).toEqual([
      'late',
      500,
      { label: 'rare', admitted: 0, rejected: 5 },
    ]);
    expect(late.admitted).toBeLessThanOrEqual(500);
    expect(late.admitted).toBeGreaterThanOrEqual(500 - 100_500 / 256);
    const { calls, mostAdmitted } = await api('policies/test');
    expect([calls.admitted, mostAdmitted.length, mostAdmitted[0].label]).toEqual([
      100_500,
      25,
      'late',
    ]);
  });

  it('says so if the memory store can no longer find a key by its digest', async () => {
    const { service, api, clock } = await startDashboard({
      policies: { test: { ...byApiKey, limits: '1/day' } },
    });
    await passes(service.policy('test'), 2, 'sk_secret');
    const [{ id }] = (await api('policies/test')).mostRejected;
    await clock.advance('1h');
    await expect(api('policies/test/reset', { id })).rejects.toThrow('Type the key');
  });
});

describeWithRedis('the dashboard on Redis', () => {
  const policies = {
    users: { key: byUser(), limits: '1/hour' },
    chosen: { key: byUser((user) => user.token), limits: '1/hour' },
    labelled: { key: byUser(), label: () => 'Acme', limits: '1/hour' },
    addresses: '1/hour',
  };

  async function contentsOf(server) {
    const keys = (await server.cli('keys', '*')).split('\n');
    const boards = keys.filter((key) => key.endsWith(':entries'));
    return [
      keys,
      await Promise.all(boards.map((key) => server.cli('zrange', key, '0', '-1'))),
    ].join();
  }

  it.each([[true], [false]])(
    'keeps user ids and labels only if it is imported (%s), and no other key',
    async (isImported) => {
      const server = await startRedis();
      const imports = isImported ? [dashboard()] : [];
      const { service, app } = await startContext(
        { store: patientStore({ url: server.url }), policies },
        { imports },
      );
      for (const name of Object.keys(policies)) {
        await passes(service.policy(name), 2, `key-of-${name}`);
        await service.policy(name).override({ key: `raised-of-${name}`, scale: 2, for: '1h' });
      }
      await app.close();
      const found = (await contentsOf(server)).match(/(key|raised)-of-\w+|Acme/g) ?? [];
      expect(found.sort()).toEqual(isImported ? ['Acme', 'key-of-users', 'raised-of-users'] : []);
    },
  );

  it('writes nothing for a call, and takes a label out after its hour', async () => {
    const server = await startRedis();
    const clock = new ManualClock();
    const { service, api } = await startDashboard(
      { store: patientStore({ url: server.url, clock }), policies },
      { clock },
    );
    const [before, startedAt] = [await scriptCalls(server), performance.now()];
    for (let n = 0; n < 300; n++) await service.policy('labelled').tryAcquire(n);
    const reports = (await scriptCalls(server)) - before - 300;
    expect(reports).toBeLessThanOrEqual(2 + (performance.now() - startedAt) / 1000);
    await api('status');
    expect(await contentsOf(server)).toContain('Acme');
    await clock.advance('61m');
    await api('status');
    expect(await contentsOf(server)).not.toContain('Acme');
  });

  it("says when the store is down, takes changes meanwhile, and then shows the others that time's traffic", async () => {
    const server = await startRedis();
    const start = async () =>
      withApi(
        await startApp(
          { store: patientStore({ url: server.url }), policies },
          { imports: [dashboard()] },
        ),
      );
    const [one, other] = [await start(), await start()];
    await passes(other.service.policy('chosen'), 2, 'sk_secret');
    const { id } = await until(async () => (await one.api('policies/chosen')).mostRejected[0]);
    await server.kill();
    await until(async () => !(await one.api('status')).isStoreUp);
    await passes(one.service.policy('users'), 3, 'ada');
    expect(
      await one.api('policies/users/override', { key: 'ada', scale: 2, for: '1h' }),
    ).toMatchObject({ reach: 'here' });
    expect((await one.api('policies/users/usage', { key: 'ada' })).usage).toMatchObject([
      { limits: [{ size: 2, used: 1 }], remark: expect.stringContaining('The store is down') },
    ]);
    expect(await one.api('policies/chosen/block', { id, for: '1h' })).toMatchObject({
      reach: 'nowhereYet',
    });
    expect((await one.api('policies/chosen/usage', { id })).usage).toMatchObject([
      { blockedMs: 0, limits: [] },
    ]);
    await server.restart();
    await until(async () => (await other.service.policy('chosen').peek('sk_secret')).blockedMs > 0);
    await until(async () => (await other.api('policies/users/top')).length === 1);
    await until(async () => (await other.api('changes')).log.length === 2);
    await until(async () => (await other.api('changes')).overrides[0]?.label === 'ada');
    await until(async () => (await one.api('status')).isStoreUp);
  });
});
