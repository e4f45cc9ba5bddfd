import { Controller, Get, UseGuards } from '@nestjs/common';
import {
  byUser,
  concurrency,
  CurrentLease,
  EnableRateLimiting,
  fixedWindow,
  leakyBucket,
  RateLimiterService,
} from 'nestjs-sluice';
import { startApp, startContext, startLimiter } from '../support/app.js';
import { passes } from '../support/calls.js';
import { as, AuthGuard, limitedRoute } from '../support/fixtures.js';
import { describeOnBothStores } from '../support/stores.js';
import { gate, until } from '../support/until.js';

describeOnBothStores("a handler's own limits", (createStore) => {
  it("keep the policy's key, skip and hooks, and take the place of its charge", async () => {
    @Controller()
    @UseGuards(AuthGuard)
    class Routes {
      @Get('usual') usual() {}
      @Get('a') @EnableRateLimiting('global', { limits: '2/minute' }) a() {}
      @Get('b') @EnableRateLimiting('global', { limits: () => '2/minute', blockFor: '1h' }) b() {}
    }
    const globalPolicy = {
      key: byUser(),
      limits: '1/minute',
      skip: ({ user }) => user.sub === 'admin',
      statusCode: 420,
    };
    const { statuses, send, service } = await startApp(
      { globalPolicy },
      { createStore, controllers: [Routes] },
    );
    expect(await statuses(3, '/a', as('ann'))).toEqual([200, 200, 420]);
    expect(await statuses(2, '/b', as('ann'))).toEqual([200, 200]);
    expect((await send('/b', as('ann'))).headers).toMatchObject({
      'ratelimit-policy': '"global";q=2;w=60',
      'retry-after': '3600',
    });
    expect(await statuses(2, '/usual', as('ann'))).toEqual([200, 420]);
    expect(await statuses(1, '/a', as('bob'))).toEqual([200]);
    expect(await statuses(3, '/a', as('admin'))).toEqual([200, 200, 200]);
    await service.policy('global').reset('ann');
    expect(await statuses(1, '/b', as('ann'))).toEqual([200]);
  });

  it("take the place of the middleware's charge too", async () => {
    const { statuses, service } = await startApp(
      { policies: { edge: ['1/minute', concurrency(1)] } },
      {
        createStore,
        controllers: [limitedRoute('edge', { limits: '3/minute' })],
        configure: (app) => app.use(app.get(RateLimiterService).middleware('edge')),
      },
    );
    expect(await statuses(4, '/')).toEqual([200, 200, 200, 429]);
    expect((await service.policy('edge').peek('127.0.0.1')).quotas[0].remaining).toBe(1);
  });

  it('let parallel requests that the middleware holds start no block', async () => {
    const slow = gate();
    const { send, service } = await startApp(
      { policies: { edge: { limits: '2/minute', blockFor: '1h' } } },
      {
        createStore,
        controllers: [limitedRoute('edge', { limits: '9/minute' })],
        configure: (app) =>
          app
            .use(app.get(RateLimiterService).middleware('edge'))
            .use((_, __, next) => slow.pass().then(next)),
      },
    );
    const held = [send('/'), send('/')];
    await until(() => slow.entered === 2);
    expect((await send('/')).status).toBe(429);
    slow.open();
    await Promise.all(held);
    expect(await service.policy('edge').peek('127.0.0.1')).toMatchObject({
      blockedMs: 0,
      remaining: 2,
    });
  });

  it('may bring permits to a policy that has none', async () => {
    const slow = gate();
    @Controller()
    class Routes {
      @Get() @EnableRateLimiting('api', { limits: concurrency(1) }) index() {
        return slow.pass();
      }
    }
    const { send, allLeft } = await startApp(
      { policies: { api: '9/s' } },
      { createStore, controllers: [Routes] },
    );
    const first = send('/');
    await until(() => slow.entered === 1);
    first.leave();
    await allLeft();
    expect((await send('/')).status).toBe(429);
    slow.open();
  });
});

describe('skipGlobal', () => {
  const options = { globalPolicy: ['a', 'b'], policies: { a: '9/s', b: '9/s', c: '9/s' } };

  it.each([
    [[], ['a'], ['b']],
    ['c', 'b', ['c', 'a']],
    ['a', ['a', 'b'], ['a']],
    ['c', 'true', ['c']],
    [[], false, ['a', 'b']],
  ])('beside %j, as %j, leaves %j', async (policy, skipGlobal, left) => {
    const { service } = await startApp(options, {
      controllers: [limitedRoute(policy, { skipGlobal })],
    });
    expect(service.routes()[0].policies).toEqual(left);
  });

  it.each([
    [['a', { skipGlobal: ['c'] }], /skipGlobal: "c" is not a global policy. They are "a", "b"/],
    [[[], { skipGlobal: ['a'], limits: '1/s' }], /expected at least one policy/],
    [['a', { limits: 'often' }], /TestController.index: limits: .*"often"/],
    [['paced', { limits: '1/s' }], /limits: queue: limit: expected a whole number/],
    [[['a', 'a'], { limits: '1/s' }], /gives policy "a" "limits" twice/],
    [['global', { limits: '1/s' }], /no rate limit policy named "global"/],
  ])('and its neighbours refuse %j', async (args, message) => {
    const paced = { limits: leakyBucket('1/s', { capacity: 1 }), queue: { maxWait: '1s' } };
    const policies = { ...options.policies, paced };
    const starting = startApp({ ...options, policies }, { controllers: [limitedRoute(...args)] });
    await expect(starting).rejects.toThrow(message);
  });
});

describeOnBothStores('shadow and blockFor as functions', (createStore) => {
  it('enforce for some callers, and tell the others what would have happened', async () => {
    @Controller()
    @UseGuards(AuthGuard)
    class Routes {
      @Get() @EnableRateLimiting('api') index(@CurrentLease() { wouldReject }) {
        return { wouldReject };
      }
    }
    const api = { key: byUser(), limits: '1/minute', shadow: async ({ key }) => key === 'old' };
    const { send, statuses, service } = await startApp(
      { policies: { api } },
      { createStore, controllers: [Routes] },
    );
    const shadows = [];
    service.events.subscribe(({ type, shadow }) => type === 'rejected' && shadows.push(shadow));
    expect(await statuses(2, '/', as('new'))).toEqual([200, 429]);
    const [first, second] = [await send('/', as('old')), await send('/', as('old'))];
    expect([first.body, second.body, second.headers.ratelimit]).toEqual([
      {},
      { wouldReject: 'limit' },
      undefined,
    ]);
    expect(shadows).toEqual([false, true]);
  });

  it('block each caller for its own time, or not at all', async () => {
    const policy = { limits: fixedWindow('1/minute'), blockFor: ({ data }) => data };
    const { limiter } = await startLimiter(policy, { createStore });
    const waitOf = async (data) => {
      await passes(limiter, 1, `${data}`, { data });
      return (await limiter.tryAcquire(`${data}`, { data })).retryAfterMs;
    };
    expect(await Promise.all(['1h', '2h', undefined].map(waitOf))).toEqual([
      3_600_000, 7_200_000, 60_000,
    ]);
    await expect(waitOf(5000)).rejects.toThrow(/blockFor: expected a duration with a unit/);
  });

  it('keep a queue in order for the calls that are enforced', async () => {
    const policy = {
      limits: fixedWindow('2/minute'),
      queue: { limit: 2, maxWait: '2m' },
      shadow: () => false,
    };
    const { limiter, clock } = await startLimiter(policy, { createStore });
    await limiter.acquire('a');
    const waiter = limiter.acquire('a', { cost: 2 });
    await until(() => limiter.statistics().queued === 1);
    expect(await passes(limiter, 1, 'a')).toBe(0);
    await limiter.peek('a').then(() => clock.advance('1m'));
    await waiter;
  });

  it('forgive a mistake only to a call that is in shadow', async () => {
    const policy = { limits: '1/s', skip: () => JSON.parse(''), shadow: ({ data }) => data };
    const { limiter } = await startLimiter(policy, { createStore });
    expect((await limiter.tryAcquire('a', { data: true })).acquired).toBe(true);
    await expect(limiter.tryAcquire('a', { data: 'false' })).rejects.toThrow(SyntaxError);
  });
});

it('a worker with no routes starts on options that have rules', async () => {
  const rules = [{ path: '/admin/*', policy: 'api' }];
  const { service } = await startContext({ rules, policies: { api: '1/s' } });
  expect(await passes(service.policy('api'), 2)).toBe(1);
});
