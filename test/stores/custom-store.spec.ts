import { concurrency, fixedWindow, MemoryStore, RateLimiterHealthIndicator } from 'nestjs-sluice';
import { storeConformance } from 'nestjs-sluice/testing';
import { startApp } from '../support/app.js';
import { watch } from '../support/calls.js';
import { limitedRoute } from '../support/fixtures.js';
import { until } from '../support/until.js';

/** A store of an app's own: asynchronous, and with only the methods that the contract requires. */
function customStore(clock, faults = {}) {
  const counts = new MemoryStore({ clock });
  const methods = ['acquire', 'peek', 'adjust', 'release', 'block', 'unblock', 'reset'].map(
    (name) => [
      name,
      async (...args) => (faults[name] ?? ((answer) => answer))(counts[name](...args)),
    ],
  );
  return { clock, ...Object.fromEntries(methods) };
}

async function start(policy, faults) {
  const app = await startApp(
    { policies: { test: policy } },
    { createStore: (clock) => customStore(clock, faults), controllers: [limitedRoute('test')] },
  );
  const health = async () => (await app.app.get(RateLimiterHealthIndicator).check('it')).it;
  return { ...app, health, limiter: app.service.policy('test') };
}

describe('conformance', () => {
  for (const { name, run } of storeConformance(customStore)) it(name, run);
});

it('serves an app with its limits, queues, refunds and blocks', async () => {
  const { send, statuses, limiter, logs } = await start({
    limits: ['2/hour', concurrency(1)],
    queue: { limit: 1 },
    refundIf: ({ ok }) => ok,
    blockFor: '1d',
  });
  const holder = await limiter.acquire('127.0.0.1');
  const waiter = send('/');
  await until(() => limiter.statistics().queued === 1);
  holder.release();
  expect([(await waiter).status, await statuses(2, '/')]).toEqual([200, [200, 200]]);
  (await limiter.acquire('127.0.0.1')).release();
  expect((await send('/')).headers['retry-after']).toBe('86400');
  expect(logs.filter((line) => line.startsWith('error'))).toEqual([]);
});

it('rejects a call that it refuses with no wait', async () => {
  const acquire = (answers) =>
    answers.map(({ readings }) => ({ status: 'refused', readings, blockedMs: 0 }));
  const { send } = await start('9/s', { acquire });
  const { status, body } = await send('/');
  expect([status, body.reason, body.retryAfter]).toEqual([429, 'limit', undefined]);
});

it.each([
  ['nothing', () => undefined],
  ['no answers', () => []],
  ['another status', ([answer]) => [{ ...answer, status: 'granted' }]],
  ['no charge and no refusal', ([answer]) => [{ ...answer, status: 'fits' }]],
  ['no readings', ([answer]) => [{ ...answer, readings: [] }]],
  ['a delay that is no number', ([answer]) => [{ ...answer, delayMs: NaN }]],
])('takes %s for a fault, and never for an admission', async (_, acquire) => {
  const { statuses, logs, health } = await start(
    { limits: '9/s', onStoreFailure: 'reject' },
    { acquire },
  );
  expect([await statuses(1, '/'), await health()]).toEqual([
    [503],
    { status: 'down', store: 'down' },
  ]);
  expect(logs[0]).toContain('breaks the contract of RateLimitStore');
});

it('gets back a permit that was released while it was down', async () => {
  let isDown = false;
  class Flaky extends MemoryStore {
    release(...args) {
      if (isDown) throw new Error('down');
      return super.release(...args);
    }
  }
  const { service } = await startApp(
    { policies: { test: concurrency(1) } },
    { createStore: (clock) => new Flaky({ clock }) },
  );
  const limiter = service.policy('test');
  const lease = await limiter.tryAcquire('a');
  isDown = true;
  lease.release();
  isDown = false;
  await until(async () => !(await limiter.peek('a')).degraded);
  expect((await limiter.peek('a')).remaining).toBe(1);
});

it('stops asking for an alert that it always fails on', async () => {
  class Failing extends MemoryStore {
    asked = 0;
    alert() {
      throw new Error(`not supported (${++this.asked})`);
    }
  }
  const store = new Failing();
  const test = { limits: fixedWindow('1/day', { alertAt: 1 }), onAlert() {} };
  const { service, app } = await startApp({ policies: { test } }, { createStore: () => store });
  await service.policy('test').acquire('a');
  await until(() => store.asked === 4);
  await until(async () => !(await service.policy('test').peek('a')).degraded);
  // A closing app asks once more for each alert that still waits.
  await app.close();
  expect(store.asked).toBe(4);
});

it('recovers though every reset throws, and is never healthy while it refuses calls', async () => {
  const reset = () => Promise.reject(new Error('not supported'));
  const { limiter, health, logs } = await start(
    { limits: '99/s', onStoreFailure: 'reject' },
    { reset },
  );
  await limiter.reset('a');
  expect((await watch(limiter.acquire('a')).done).state).toBe('storeDown');
  await until(async () => (await health()).store === 'up');
  expect((await limiter.tryAcquire('a')).acquired).toBe(true);
  expect(logs).toContainEqual(expect.stringContaining('the store keeps failing on it'));
});
