import { concurrency, fixedWindow, leakyBucket, shared, tokenBucket } from 'nestjs-sluice';
import { startApp, startLimiter } from '../support/app.js';
import { states, watch } from '../support/calls.js';
import { limitedRoute } from '../support/fixtures.js';
import { describeFleet } from '../support/fleet.js';
import { until } from '../support/until.js';

const priority = ({ user }) => user.priority ?? 0;
const fairBy = ({ user }) => user.tenant;

/** Calls are named like `a1`, after their tenant. A capital letter has a higher priority. */
async function startQueue(start, { apps = 1, limits = concurrency(1), ...queue }) {
  const fleet = await start(apps, {
    test: { key: shared(), limits, queue: { limit: 100, maxWait: '1h', ...queue } },
  });
  const started = [];
  const calls = {};
  const work = (name) => {
    started.push(name);
    return new Promise((end) => fleet.clock.schedule(100, end));
  };
  async function call(names, { app = 0, ...options } = {}) {
    for (const name of names.split(' ')) {
      const user = { tenant: name[0], priority: /^[A-Z]/.test(name) ? 1 : 0 };
      const limiter = fleet.apps[app].limiter();
      calls[name] = watch(limiter.run('', () => work(name), { user, ...options }));
      await fleet.settle();
    }
  }
  async function drain() {
    while (Object.values(calls).some(({ state }) => state === 'waiting')) await fleet.pass(20);
    return started.slice(1).join(' ');
  }
  const rejected = () => Object.keys(calls).filter((name) => calls[name].state === 'queueFull');
  await call('holder');
  return { ...fleet, call, calls, drain, rejected, started };
}

describeFleet('a queue with a priority and groups', (start) => {
  describe.each([
    concurrency(1),
    fixedWindow('1/100ms'),
    tokenBucket('10/second', { burst: 1 }),
    leakyBucket('10/second', { capacity: 50 }),
  ])('under $algorithm', (limits) => {
    it('serves the higher priority first, and its groups in turn', async () => {
      const { call, drain } = await startQueue(start, { limits, priority, fairBy });
      await call('a1 a2 a3 b1 b2 c1 X1 X2 Y1');
      expect(await drain()).toBe('X1 Y1 X2 a1 b1 c1 a2 b2 a3');
    });

    it('makes room at the cost of the longest group of the lowest priority', async () => {
      const { call, drain, rejected } = await startQueue(start, {
        limits,
        priority,
        fairBy,
        limit: 4,
      });
      await call('a1 a2 a3 a4 a5 b1 b2 b3 X1');
      expect(rejected()).toEqual(['a3', 'a4', 'a5', 'b2', 'b3']);
      expect(await drain()).toBe('X1 a1 b1 a2');
    });
  });

  it("keeps newestFirst within each group, and then rejects a group's oldest", async () => {
    const settings = { fairBy, order: 'newestFirst', limit: 4 };
    const { call, drain, rejected } = await startQueue(start, settings);
    await call('a1 a2 a3 b1 b2');
    expect(rejected()).toEqual(['a1']);
    expect(await drain()).toBe('a3 b2 a2 b1');
  });

  it("counts a call's cost in its group's turn", async () => {
    const { call, drain } = await startQueue(start, { fairBy });
    await call('a1 a2 a3', { cost: 3 });
    await call('b1 b2 b3 b4 b5 b6');
    expect(await drain()).toBe('a1 b1 b2 b3 a2 b4 b5 b6 a3');
  });

  it('charges a group no turn for a waiter that leaves', async () => {
    const { call, drain } = await startQueue(start, { fairBy });
    const abort = new AbortController();
    await call('a1 a2 a3', { signal: abort.signal });
    await call('a4 a5 b1 b2');
    abort.abort();
    expect(await drain()).toBe('a4 b1 a5 b2');
  });

  it('starves no backlog behind a stream of new groups', async () => {
    const { call, pass, started } = await startQueue(start, { fairBy });
    await call('a1 a2 a3');
    for (const tenant of 'bcdefgij') await call(`${tenant}1`).then(() => pass(100));
    expect(started.filter((name) => name[0] === 'a')).toHaveLength(3);
  });

  it('lets a call of a higher priority take what is free, without waiting', async () => {
    const { call, limiter } = await startQueue(start, { limits: fixedWindow('3/1m'), priority });
    await call('a1', { cost: 3 });
    const tries = [0, 0.5, -1].map((priority) => limiter().tryAcquire('', { user: { priority } }));
    expect((await Promise.all(tries)).map(({ acquired }) => acquired)).toEqual([
      false,
      true,
      false,
    ]);
  });

  it('takes turns between processes: by priority, and then by who was served longest ago', async () => {
    const { call, drain, pass } = await startQueue(start, { apps: 3, priority, fairBy });
    for (const [app, names] of ['a1 a2 a3', 'b1 b2', 'X1 X2'].entries()) {
      await call(names, { app });
      await pass(10);
    }
    expect(await drain()).toBe('X1 X2 a1 b1 a2 b2 a3');
  });

  it("serves all of the small tenants' calls beside a flood on four processes", async () => {
    const settings = { apps: 4, limits: concurrency(10), fairBy, limit: 20 };
    const { apps, clock, pass } = await startQueue(start, settings);
    const work = () => new Promise((end) => clock.schedule(100, end));
    const run = (n, tenant) => watch(apps[n % 4].limiter().run('', work, { user: { tenant } }));
    const small = [];
    for (let step = 0; step < 200; step++) {
      for (const n of [0, 1, 2]) run(3 * step + n, 'flood');
      if (step % 10 === 0) small.push(run(step / 10, `small${step % 100}`));
      await pass(10);
    }
    await pass(500, 10);
    expect(states(small)).toBe(Array(20).fill('acquired').join(' '));
  });

  it('serves many groups from one refill, in a few round trips', async () => {
    const settings = { limits: fixedWindow('60/second'), fairBy, limit: 200 };
    const { limiter, pass } = await startQueue(start, settings);
    await limiter().acquire('', { cost: 59, user: { tenant: 'h' } });
    const served = [];
    for (const tenant of 'abc') {
      for (let n = 0; n < 40; n++) {
        watch(limiter().run('', () => served.push(tenant), { user: { tenant } }));
      }
    }
    await pass(1000);
    expect(served.join('')).toBe('abc'.repeat(20));
  });
});

describe("a queue's functions", () => {
  const start = (queue) =>
    startLimiter({ key: shared(), limits: '9/s', queue: { limit: 1, ...queue } });

  it.each([NaN, Infinity, 'high', true, undefined, {}])(
    'fail a call on a priority of %p',
    async (value) => {
      const { limiter } = await start({ priority: () => value });
      await expect(limiter.acquire('a')).rejects.toThrow(
        'policy "test": queue: priority: expected a finite number',
      );
      expect((await limiter.peek('a')).remaining).toBe(9);
    },
  );

  it.each([
    [{}, 'a key must be a string'],
    [undefined, 'it gave no key for a call that has no address'],
  ])('fail a call on a group of %p', async (value, message) => {
    const { limiter } = await start({ fairBy: () => value });
    await expect(limiter.acquire('a')).rejects.toThrow(`policy "test": queue: fairBy: ${message}`);
  });

  it('may give a promise, and a number as a database does', async () => {
    const { limiter } = await startLimiter({
      limits: concurrency(1),
      queue: { limit: 9, priority: async ({ data }) => data, fairBy: async () => 7n },
    });
    const holder = await limiter.acquire('a', { data: 0 });
    const order = [];
    const calls = ['-1', 2n, ' 1.5'].map((data) =>
      limiter.run('a', () => order.push(data), { data }),
    );
    await until(() => limiter.statistics().queued === 3);
    holder.release();
    await Promise.all(calls);
    expect(order).toEqual([2n, ' 1.5', '-1']);
  });

  it('group requests with no key by their address', async () => {
    const queue = { limit: 2, fairBy: ({ user }) => user?.tenant };
    const { send, service } = await startApp(
      { policies: { test: { key: shared(), limits: concurrency(1), queue } }, trustedProxies: 1 },
      { controllers: [limitedRoute('test')] },
    );
    const limiter = service.policy('test');
    const holder = await limiter.acquire('', { user: { tenant: 'jobs' } });
    const requests = [];
    for (const address of ['192.0.2.1', '192.0.2.1', '192.0.2.2']) {
      requests.push(send('/', { headers: { 'x-forwarded-for': address } }));
      await until(
        () => limiter.statistics().queued + limiter.statistics().rejected === requests.length,
      );
    }
    holder.release();
    expect((await Promise.all(requests)).map(({ status }) => status)).toEqual([200, 429, 200]);
  });
});
