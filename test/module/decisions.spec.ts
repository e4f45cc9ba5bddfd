import { AsyncLocalStorage } from 'node:async_hooks';
import { Controller, Get } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import {
  byUser,
  concurrency,
  EnableRateLimiting,
  fixedWindow,
  RateLimiterService,
  shared,
  validateLimits,
} from 'nestjs-sluice';
import { startApp, startContext } from '../support/app.js';
import { limitedRoute } from '../support/fixtures.js';
import { describeWithRedis } from '../support/redis-server.js';
import { startFleet } from '../support/redis.js';
import { describeOnBothStores } from '../support/stores.js';
import { gate, until } from '../support/until.js';

const signIn = {
  provide: APP_GUARD,
  useValue: {
    canActivate(context) {
      context.switchToHttp().getRequest().user = { id: 'ada' };
      return true;
    },
  },
};

describeOnBothStores('onDecision', (createStore) => {
  const requestIds = new AsyncLocalStorage();

  async function start(policies, controllers, { middleware, ...options } = {}) {
    const lines = [];
    const onDecision = (lease, { key, user }) =>
      lines.push({ id: requestIds.getStore(), key, user: user?.id, ...lease.toJSON() });
    const configure = (app) => {
      app.use((request, _, next) => requestIds.run(request.headers['x-id'], next));
      if (middleware) app.use(app.get(RateLimiterService).middleware(middleware));
    };
    const app = await startApp(
      { policies, onDecision, ...options },
      { controllers, configure, createStore, providers: [signIn] },
    );
    return { ...app, lines, request: (id) => app.send('/', { headers: { 'x-id': id } }) };
  }

  it('runs once for each policy that admits or rejects, in both stages and in shadow', async () => {
    const policies = {
      address: '9/minute',
      plan: { key: byUser(), limits: fixedWindow('1/hour', { name: 'hourly' }) },
      roomy: { key: byUser(), limits: '9/hour' },
      trial: { key: byUser(), limits: '0/hour', shadow: true },
    };
    const { request, lines } = await start(policies, [limitedRoute(Object.keys(policies))]);
    await request('a');
    expect(lines.splice(0)).toMatchObject([
      { id: 'a', policy: 'address', acquired: true, key: '127.0.0.1', user: undefined },
      { id: 'a', policy: 'plan', acquired: true, key: 'ada', user: 'ada', remaining: 0 },
      { id: 'a', policy: 'roomy', acquired: true },
      { id: 'a', policy: 'trial', acquired: true, wouldReject: 'tooCostly' },
    ]);
    expect((await request('b')).body).toMatchObject({ policy: 'plan', rejectedBy: 'hourly' });
    expect(lines).toMatchObject([
      { id: 'b', policy: 'address', acquired: true },
      { id: 'b', policy: 'plan', acquired: false, rejectedBy: 'hourly', retryAfterMs: 3_600_000 },
      { id: 'b', policy: 'trial', acquired: true, wouldReject: 'tooCostly', rejectedBy: 'trial' },
    ]);
  });

  it("runs in the waiter's own context, though another request frees its permit", async () => {
    const work = gate();
    @Controller()
    class Routes {
      @Get() @EnableRateLimiting('slots') get() {
        return work.pass();
      }
    }
    const slots = { key: shared(), limits: concurrency(1), queue: { limit: 1 } };
    const { request, lines, service } = await start({ slots }, [Routes]);
    const first = request('first');
    await until(() => work.entered);
    const second = request('second');
    await until(() => service.policy('slots').statistics().queued);
    await request('third');
    work.open();
    await Promise.all([first, second]);
    expect(lines.map(({ id, reason }) => [id, reason])).toEqual([
      ['first', undefined],
      ['third', 'queueFull'],
      ['second', undefined],
    ]);
  });

  it("runs in the middleware and for a limiter, and not again for the middleware's route", async () => {
    const { request, lines, service } = await start(
      { edge: '2/hour' },
      [limitedRoute('edge', { cost: 2 })],
      {
        middleware: 'edge',
      },
    );
    await request('a');
    await request('b');
    await requestIds.run('job', () => service.policy('edge').tryAcquire('192.0.2.1'));
    expect(lines).toMatchObject([
      { id: 'a', acquired: true },
      { id: 'b', acquired: false },
      { id: 'job', acquired: true, key: '192.0.2.1' },
    ]);
  });

  it('tells of one started block for a burst, also under the policy that the caller is not told of', async () => {
    const policies = {
      short: { limits: '1/minute', blockFor: '2m' },
      long: { limits: '1/day', blockFor: '1m' },
    };
    const keys = [];
    const { request, lines } = await start(policies, [limitedRoute(['short', 'long'])], {
      onRejected: (_, { key }) => keys.push(key),
    });
    await Promise.all(Array.from({ length: 20 }, (_, n) => request(n)));
    const strikes = lines.filter(({ startedBlock }) => startedBlock);
    expect(strikes.map(({ policy }) => policy).sort()).toEqual(['long', 'short']);
    expect(keys).toEqual(Array(19).fill('127.0.0.1'));
  });

  it.each([
    ['no queue', undefined],
    ['a full queue', { limit: 1, maxWait: '1s' }],
  ])("gives one of a limiter's burst startedBlock, with %s", async (_, queue) => {
    const { service } = await start({ test: { limits: '1/hour', blockFor: '1h', queue } }, []);
    const leases = await Promise.all(
      Array.from({ length: 30 }, () =>
        service
          .policy('test')
          .acquire('a')
          .catch(({ lease }) => lease),
      ),
    );
    expect(leases.filter(({ startedBlock }) => startedBlock)).toHaveLength(1);
  });

  it('says whether an override applied', async () => {
    const { service } = await start({ test: '1/hour' }, []);
    const limiter = service.policy('test');
    await limiter.override({ key: 'a', scale: 2, for: '1h' });
    const leases = [await limiter.tryAcquire('a'), await limiter.tryAcquire('b')];
    expect(leases.map(({ overridden }) => overridden)).toEqual([true, false]);
  });
});

it.each([
  ['throws', (lease) => lease.no.such],
  ['rejects', () => Promise.reject(new Error('late'))],
])('an onDecision that %s is logged, and changes no answer', async (_, onDecision) => {
  const { statuses, logs } = await startApp(
    { policies: { test: '1/hour' }, onDecision },
    { controllers: [limitedRoute('test')] },
  );
  expect(await statuses(2, '/')).toEqual([200, 429]);
  expect(logs).toContain('error: onDecision threw.');
});

describeWithRedis('a lease', () => {
  it.each(['local', 'allow', 'reject'])(
    'is degraded in an outage, under %s',
    async (onStoreFailure) => {
      const { limiters, outage } = await startFleet(1, { limits: '9/hour', onStoreFailure });
      const isDegraded = async () => (await limiters[0].tryAcquire('a')).degraded;
      expect([await isDegraded(), await outage(isDegraded), await isDegraded()]).toEqual([
        false,
        true,
        false,
      ]);
    },
  );
});

describe('validateLimits', () => {
  it.each([
    ['100/fortnite'],
    [[{ algorithm: 'fixedWindow', rate: '9/month', align: 'calendar', timeZone: 'Mars/Olympus' }]],
    [{ algorithm: 'tokenBucket', rate: '9/s', brust: 3 }],
    [undefined],
  ])('throws what a call would for %j', async (limits) => {
    const { service } = await startContext({ policies: { test: { limits: () => limits } } });
    const { message } = await service
      .policy('test')
      .tryAcquire('a')
      .catch((error) => error);
    expect(() => validateLimits(limits)).toThrow(message.replace('Rate limit policy "test": ', ''));
  });

  it('passes a plan as a database gives it', () => {
    const plan = [{ algorithm: 'fixedWindow', rate: '1,000/month', timeZone: null }, '5/s'];
    expect(() => validateLimits(plan)).not.toThrow();
  });
});
