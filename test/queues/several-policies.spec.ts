import { Controller, Get, Headers } from '@nestjs/common';
import {
  adaptive,
  concurrency,
  EnableRateLimiting,
  fixedWindow,
  leakyBucket,
  shared,
  tokenBucket,
} from 'nestjs-sluice';
import { passes, states, watch } from '../support/calls.js';
import { limitedRoute } from '../support/fixtures.js';
import { describeFleet } from '../support/fleet.js';
import { gate, until } from '../support/until.js';

const queue = { limit: 100 };
const pool = (count) => ({ key: shared(), limits: concurrency(count), queue });
const times = (length, make) => Array.from({ length }, make);

describeFleet('a call that needs a turn and a permit', (start) => {
  const pace = { key: shared(), limits: leakyBucket('1/2s', { capacity: 9 }) };
  const controllers = [limitedRoute(['pace', 'pool'])];

  it('holds nobody up while it sleeps', async () => {
    const { limiter, send, settle, pass } = await start(
      1,
      { pace, pool: pool(1) },
      { controllers },
    );
    const holder = await limiter('pool').acquire();
    const first = watch(limiter('pool').acquire());
    await settle();
    const requests = times(3, () => send('/'));
    await until(() => limiter('pool').statistics().queued === 4);
    const other = watch(limiter('pool').acquire());
    holder.release();
    (await first.done).lease.release();
    await until(() => other.state === 'acquired');
    other.lease.release();
    await pass(4000, 1000);
    expect((await Promise.all(requests)).map(({ status }) => status)).toEqual([200, 200, 200]);
  });

  it('gets the next turn once the permit is free, and stalls no later sleeper', async () => {
    const { limiter, send, pass } = await start(1, { pace, pool: pool(1) }, { controllers });
    const holder = await limiter('pool').acquire();
    await limiter('pace').acquire();
    const requests = [];
    while (requests.length < 4) {
      requests.push(send('/'));
      await until(() => limiter('pace').statistics().queued === requests.length);
    }
    await pass(3000, 1000);
    holder.release();
    await pass(1000);
    for (const request of requests) {
      expect((await request).status).toBe(200);
      await until(() => limiter('pool').statistics().held === 0);
      await pass(2000);
    }
  });

  it('keeps no permit from others, however many buckets there are', async () => {
    const own = { ...pace, stage: 'afterAuth', key: (ctx) => ctx.header('x-user') };
    const { limiter, send, clock, pass } = await start(
      1,
      { pace: own, pool: pool(2) },
      { controllers },
    );
    const waits = [];
    async function loop() {
      for (;;) {
        const since = clock.now();
        await limiter('pool').run('a', () => new Promise((end) => clock.schedule(100, end)));
        waits.push(clock.now() - since);
      }
    }
    times(4, () => watch(loop()));
    await pass(50);
    times(12, (_, n) => watch(send('/', { headers: { 'x-user': `user${n % 4}` } })));
    await until(
      () => limiter('pool').statistics().queued + limiter('pace').statistics().queued === 14,
    );
    await pass(10_000, 50);
    expect(Math.max(...waits)).toBeLessThan(500);
  });

  it('is not starved by others who keep the permits busy', async () => {
    const { limiter, send, clock, pass } = await start(1, { pace, pool: pool(2) }, { controllers });
    async function loop() {
      for (;;) await limiter('pool').run('a', () => new Promise((end) => clock.schedule(300, end)));
    }
    times(4, () => watch(loop()));
    await pass(100);
    const requests = times(4, () => send('/'));
    await until(() => limiter('pool').statistics().queued === 6);
    await pass(29_000, 100);
    expect((await Promise.all(requests)).map(({ status }) => status)).toEqual(Array(4).fill(200));
  });
});

describeFleet("a tenant's own queue beside a shared one", (start) => {
  it.each([2, 3])('holds the backlog of %d noisy tenants', async (noisy) => {
    const running = [];
    @Controller()
    class Routes {
      @Get() @EnableRateLimiting(['own', 'pool']) index(@Headers('x-tenant') tenant) {
        return new Promise((end) => running.push({ tenant, end }));
      }
    }
    const own = { ...pool(5), stage: 'afterAuth', key: (ctx) => ctx.header('x-tenant') };
    const { limiter, send, settle } = await start(
      1,
      { own, pool: pool(10) },
      { controllers: [Routes] },
    );
    const queued = () => ['own', 'pool'].map((name) => limiter(name).statistics().queued);
    const requests = [];
    for (const tenant of [...'abc'.slice(0, noisy), 'quiet']) {
      const call = () => send('/', { headers: { 'x-tenant': tenant } });
      requests.push(...times(tenant === 'quiet' ? 1 : 30, call));
      await until(() => running.length + queued()[0] + queued()[1] === requests.length);
    }
    await settle();
    expect(queued()).toEqual([25 * noisy, 5 * (noisy - 2) + 1]);
    for (let ended = 0; ended < requests.length; ended++) {
      running[ended].end();
      await until(() => running.length === Math.min(ended + 11, requests.length) || ended > 40);
      await until(() => running.length > ended + 1 || ended + 1 === requests.length);
    }
    // Those in the shared queue, and the first in each of the others.
    const ahead = running.findIndex(({ tenant }) => tenant === 'quiet') - 10;
    expect(ahead).toBeLessThanOrEqual(5 * (noisy - 2) + 2);
    expect(new Set((await Promise.all(requests)).map(({ status }) => status))).toEqual(
      new Set([200]),
    );
  });

  it.each([
    [-1, 1],
    [1, 2],
  ])('holds a backlog whose priorities go by %d, but for %d calls', async (step, passed) => {
    let priority = 0;
    const own = {
      stage: 'afterAuth',
      limits: concurrency(1),
      queue: { ...queue, priority: () => (priority += step) },
    };
    const { limiter, send } = await start(
      1,
      { own, pool: pool(1) },
      { controllers: [limitedRoute(['own', 'pool'])] },
    );
    const holder = await limiter('pool').acquire();
    const queued = () => ['own', 'pool'].map((name) => limiter(name).statistics().queued);
    const requests = [];
    while (requests.length < 12) {
      requests.push(send('/'));
      await until(() => queued()[0] + queued()[1] === requests.length);
    }
    expect(queued()).toEqual([12 - passed, passed]);
    holder.release();
    expect((await Promise.all(requests)).map(({ status }) => status)).toEqual(Array(12).fill(200));
  });

  it('lets all calls that are within a generous limit wait in the shared queue', async () => {
    const own = { stage: 'afterAuth', limits: '100/minute', queue: { limit: 1 } };
    const { limiter, send } = await start(
      1,
      { own, pool: pool(1) },
      { controllers: [limitedRoute(['own', 'pool'])] },
    );
    const holder = await limiter('pool').acquire();
    const requests = times(8, () => send('/'));
    await until(() => limiter('pool').statistics().queued === 8);
    holder.release();
    expect((await Promise.all(requests)).map(({ status }) => status)).toEqual(Array(8).fill(200));
  });
});

describeFleet('a waiter that needs two shared policies', (start) => {
  it.each(['a', 'z'])('does not stall the quick one while it waits for %s', async (slow) => {
    const quick = { key: shared(), limits: tokenBucket('10/second', { burst: 1 }), queue };
    const { limiter, send, pass } = await start(
      1,
      { quick, [slow]: pool(1) },
      { controllers: [limitedRoute(['quick', slow])] },
    );
    const holder = await limiter(slow).acquire();
    await limiter('quick').acquire();
    const request = send('/');
    await until(() => limiter('quick').statistics().queued === 1);
    await pass(100);
    expect(await passes(limiter('quick'), 1)).toBe(1);
    await pass(100);
    holder.release();
    expect((await request).status).toBe(200);
  });

  it('stays put while its own queue refuses it', async () => {
    const fair = {
      ...pool(1),
      queue: { ...queue, fairBy: (ctx) => ctx.header('x-tenant') ?? 'a' },
    };
    const { limiter, send, pass } = await start(
      1,
      { z: fair, a: pool(1) },
      { controllers: [limitedRoute(['z', 'a'])] },
    );
    const holders = [await limiter('z').acquire(), await limiter('a').acquire()];
    const requests = [...'bc'].map((tenant) => send('/', { headers: { 'x-tenant': tenant } }));
    await until(() => limiter('z').statistics().queued === 2);
    holders[0].release();
    for (let step = 0; step < 5; step++) {
      await pass(100);
      expect(limiter('a').statistics().queued).toBe(2);
    }
    holders[1].release();
    expect((await Promise.all(requests)).map(({ status }) => status)).toEqual([200, 200]);
  });

  it.each([
    [['one', 'other'], 0],
    [['other', 'one'], 0],
    [['one', 'other'], 1],
  ])('is not starved by others who keep %j busy, at a priority of %d', async (names, own) => {
    const ranked = {
      ...pool(1),
      queue: { ...queue, priority: ({ type }) => (type === 'http' ? own : 0) },
    };
    const { limiter, send, clock, pass } = await start(
      1,
      { one: ranked, other: ranked },
      { controllers: [limitedRoute(names)] },
    );
    async function loop(name, ms) {
      for (;;) await limiter(name).run('a', () => new Promise((end) => clock.schedule(ms, end)));
    }
    times(2, () => watch(loop('one', 200)));
    await pass(100);
    times(2, () => watch(loop('other', 400)));
    await pass(0);
    const request = watch(send('/'));
    await until(
      () => limiter('one').statistics().queued + limiter('other').statistics().queued === 3,
    );
    await pass(4000, 100);
    expect((await request.done).lease.status).toBe(200);
  });
});

describeFleet('callers with different limits on one key', (start) => {
  it.each([
    ['at once', (limits) => limits],
    ['later', (limits) => Promise.resolve(limits)],
  ])('each keep their own, which come %s', async (_, give) => {
    let forMembers = 2;
    const limits = ({ user }) => give(fixedWindow(`${user.isAdmin ? 100 : forMembers}/10s`));
    const { limiter, settle } = await start(1, {
      test: { limits, queue: { ...queue, priority: ({ user }) => (user.isAdmin ? 1 : 0) } },
    });
    const members = times(5, () => watch(limiter().acquire('a', { user: {} })));
    await settle();
    expect(await passes(limiter(), 1, 'a', { user: { isAdmin: true } })).toBe(1);
    await settle();
    expect(states(members)).toBe('acquired acquired waiting waiting waiting');
    forMembers = 10;
    members.push(watch(limiter().acquire('a', { user: {} })));
    await until(() => members.every(({ state }) => state === 'acquired'));
  });

  it.each([[[]], [tokenBucket('100/second')]])(
    'pass a waiter if they have only %j',
    async (next) => {
      let limits = concurrency(1);
      const { limiter, settle } = await start(1, { test: { limits: () => limits, queue } });
      times(2, () => watch(limiter().acquire('a')));
      await settle();
      limits = next;
      expect(await passes(limiter(), 1, 'a')).toBe(1);
    },
  );

  it('hold waiters to a smaller plan that takes time to look up', async () => {
    let count = 20;
    const limits = async () => fixedWindow(`${count}/second`);
    const { limiter, settle, pass } = await start(1, { test: { limits, queue } });
    const calls = times(60, () => watch(limiter().acquire('a')));
    await settle();
    count = 2;
    await passes(limiter(), 1, 'a');
    await pass(2500, 100);
    expect(calls.filter(({ state }) => state === 'acquired')).toHaveLength(24);
  });

  it('take no answer that a later plan has outdated', async () => {
    let plan = () => concurrency(2);
    const { limiter, settle } = await start(1, { test: { limits: () => plan(), queue } });
    const calls = times(3, () => watch(limiter().acquire('a')));
    await settle();
    const slow = gate();
    const answers = [() => concurrency(3), () => slow.pass().then(() => concurrency(3))];
    plan = () => (answers.shift() ?? (() => concurrency(2)))();
    await passes(limiter(), 2, 'a');
    slow.open();
    await settle();
    expect([slow.entered, states(calls)]).toEqual([1, 'acquired acquired waiting']);
  });

  it('go on beside a look-up that hangs', async () => {
    const plans = [concurrency(1), concurrency(1), concurrency(5)];
    const limits = () => plans.shift() ?? gate().pass();
    const { limiter, settle, pass } = await start(1, { test: { limits, queue } });
    const calls = times(2, () => watch(limiter().acquire('a')));
    await settle();
    await passes(limiter(), 1, 'a');
    calls[0].lease.release();
    await pass(1100, 100);
    expect(states(calls)).toBe('acquired acquired');
  });

  it('pass no waiter that has limits like their own', async () => {
    const limits = ({ user }) => concurrency(user.permits);
    const { limiter, settle } = await start(1, { test: { limits, queue } });
    const take = (permits) => watch(limiter().acquire('a', { user: { permits } }));
    const calls = [take(2), take(2), take(1), take(2)];
    await settle();
    calls[0].lease.release();
    expect(await passes(limiter(), 1, 'a', { user: { permits: 2 } })).toBe(0);
  });

  it('keep their order across processes if the difference is small', async () => {
    const { apps, pass } = await start(2, (n) => ({
      test: { limits: [concurrency(1), fixedWindow(`${4 - n}000000/day`)], queue },
    }));
    const holder = await apps[0].limiter().acquire('a');
    const calls = [];
    for (const n of [1, 0]) {
      calls.push(watch(apps[n].limiter().acquire('a')));
      await pass(10);
    }
    holder.release();
    await pass(100, 10);
    expect(states(calls)).toBe('acquired waiting');
  });

  it('are not held up by a process that sheds its own load', async () => {
    const { apps, pass } = await start(2, (n) => ({
      test: { limits: adaptive(concurrency(20), { floor: 0.05, signal: () => 1 - n }), queue },
    }));
    for (let sample = 0; sample < 20; sample++) {
      await apps[0].limiter().peek('a');
      await pass(100);
    }
    const calls = times(2, () => watch(apps[0].limiter().acquire('a')));
    await pass(10);
    expect(states(calls)).toBe('acquired waiting');
    expect(await passes(apps[1].limiter(), 30, 'a')).toBe(19);
  });
});
