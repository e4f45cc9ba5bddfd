import { spawnSync } from 'node:child_process';
import { byUser, concurrency, fixedWindow, MemoryStore, slidingLog } from 'nestjs-sluice';
import { startContext } from '../support/app.js';
import { passes } from '../support/calls.js';

async function start(policies, maxKeys) {
  let store;
  const context = await startContext(
    { policies },
    { createStore: (clock) => (store = new MemoryStore({ maxKeys, clock })) },
  );
  const limiters = Object.fromEntries(
    Object.keys(policies).map((name) => [name, context.service.policy(name)]),
  );
  return { ...context, ...limiters, store };
}

async function flood(limiter, keys, prefix = 'key') {
  for (let n = 0; n < keys; n++) await limiter.tryAcquire(`${prefix}${n}`);
}

it.each([1000, 60_000])(
  'at a cap of %i, a flood leaves the rejected, the blocked and the held as they were',
  async (cap) => {
    const { api, slots, store, logs } = await start({ api: '2/hour', slots: concurrency(1) }, cap);
    await passes(api, 3, 'rejected');
    await api.block('blocked', '1h');
    const held = await slots.acquire('holder');
    await flood(api, cap + 50_000);
    expect(store.size).toBeLessThanOrEqual(cap);
    expect(store.size).toBeGreaterThan(cap * 0.99);
    expect((await api.tryAcquire('rejected')).reason).toBe('limit');
    expect((await api.tryAcquire('blocked')).reason).toBe('blocked');
    expect((await slots.tryAcquire('holder')).reason).toBe('limit');
    held.release();
    expect(await passes(slots, 2, 'holder')).toBe(1);
    expect(logs.filter((line) => line.includes('store is full'))).toHaveLength(1);
  },
);

it('drops expired keys before live ones', async () => {
  const { long, short, clock } = await start({ long: '1/hour', short: '1/100ms' }, 100);
  await flood(long, 60);
  await flood(short, 40);
  await clock.advance('100ms');
  await flood(long, 40, 'new');
  for (let n = 0; n < 60; n++) expect(await passes(long, 1, `key${n}`)).toBe(0);
});

it("leaves one policy's counts alone when another is flooded", async () => {
  const { quota, api } = await start(
    { quota: { limits: '100/month', key: byUser() }, api: '5/hour' },
    100,
  );
  await quota.acquire('ann', { cost: 70 });
  await flood(api, 5000);
  expect((await quota.peek('ann')).remaining).toBe(30);
});

it('goes on limiting new keys when every key has been rejected', async () => {
  const { api, store } = await start({ api: [slidingLog('1/hour'), fixedWindow('5/day')] }, 50);
  for (let n = 0; n < 500; n++) expect(await passes(api, 2, `key${n}`)).toBe(1);
  expect(store.size).toBeLessThanOrEqual(50);
});

it('rejects a new key rather than drop a held permit', async () => {
  const { slots, store } = await start({ slots: concurrency(1) }, 2);
  const leases = [await slots.acquire('a'), await slots.acquire('b')];
  expect((await slots.tryAcquire('c')).acquired).toBe(false);
  leases[0].release();
  expect((await slots.tryAcquire('c')).acquired).toBe(true);
  expect(store.size).toBe(2);
});

it('sweeps expired keys with no traffic, and keeps the rest intact', async () => {
  const policies = {
    short: '1/minute',
    log: slidingLog('9/hour'),
    month: fixedWindow('1/month', { align: 'calendar' }),
    slots: concurrency(1),
  };
  const { short, log, month, slots, store, clock } = await start(policies);
  await flood(short, 10_000);
  await flood(log, 500, 'old');
  await month.acquire('a');
  await short.block('a', '5m');
  (await slots.acquire('a')).release();
  await clock.advance('30m');
  for (let n = 0; n < 500; n++) await log.acquire(`new${n}`, { cost: 1 + (n % 9) });
  await clock.advance('31m');
  expect(store.size).toBeLessThanOrEqual(501);
  for (let n = 0; n < 500; n++) expect((await log.peek(`new${n}`)).remaining).toBe(8 - (n % 9));
  await clock.advance('32d');
  expect(store.size).toBe(0);
});

it("keeps a window's alerts, in no count of their own, when the key's other limits change", async () => {
  const daily = fixedWindow('10/day', { name: 'daily', alertAt: 0.2 });
  let limits = [slidingLog('100/hour'), daily];
  const alerts = [];
  const { api, store } = await start({
    api: { limits: () => limits, onAlert: (alert) => alerts.push(alert) },
  });
  await passes(api, 3);
  expect([alerts.length, store.size]).toEqual([1, 2]);
  limits = [daily, slidingLog('100/minute')];
  await passes(api, 3);
  expect([alerts.length, store.size]).toEqual([1, 3]);
  await api.reset('client');
  await passes(api, 3);
  expect(alerts).toHaveLength(2);
});

it('forgets everything on clear', async () => {
  const { api, store } = await start({ api: '1/hour' });
  await api.acquire('client');
  store.clear();
  expect(store.size).toBe(0);
  expect(await passes(api, 2)).toBe(1);
});

it('keeps no long key, no request data and no process alive', () => {
  const { stdout, stderr, status } = spawnSync(
    process.execPath,
    ['--expose-gc', 'test/stores/retention.js'],
    { encoding: 'utf8', timeout: 25_000 },
  );
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' });
  const { megabytes, keptRequestData, waiter } = JSON.parse(stdout);
  expect(megabytes).toBeLessThan(10);
  expect({ keptRequestData, waiter }).toEqual({ keptRequestData: false, waiter: 'shutdown' });
});
