import { setImmediate } from 'node:timers/promises';
import { Controller, Get } from '@nestjs/common';
import {
  adaptive,
  concurrency,
  EnableRateLimiting,
  fixedWindow,
  leakyBucket,
  shared,
  tokenBucket,
} from 'nestjs-sluice';
import { startLimiter } from '../support/app.js';
import { passes, states, watch } from '../support/calls.js';
import { limitedRoute } from '../support/fixtures.js';
import { describeFleet } from '../support/fleet.js';
import { gate, until } from '../support/until.js';

const queue = { limit: 100 };

describeFleet('a queue', (start) => {
  it('gives looping clients on two processes like shares, and keeps the permits busy', async () => {
    const { apps, clock, pass } = await start(2, { test: { limits: concurrency(4), queue } });
    const served = [0, 0];
    const work = (ms) => new Promise((resolve) => clock.schedule(ms, resolve));
    async function loop(n, ms) {
      for (;;) {
        await apps[n]
          .limiter()
          .run('a', () => work(ms))
          .then(() => served[n]++);
      }
    }
    for (const n of [0, 1]) {
      for (let client = 0; client < 6; client++) watch(loop(n, 125 + 10 * client));
      await pass(10);
    }
    await pass(4000, 5);
    // Four permits serve 107 jobs of 150 ms in that time.
    expect(Math.min(...served)).toBeGreaterThanOrEqual(45);
  });

  it('serves the process that has waited longest, and lets no newcomer pass it', async () => {
    const { apps, pass } = await start(3, { test: { limits: fixedWindow('2/5s'), queue } });
    await passes(apps[0].limiter(), 2, 'a');
    const calls = [];
    for (const n of [2, 1, 2, 0, 1]) {
      calls.push(watch(apps[n].limiter().acquire('a')));
      await pass(100);
    }
    // In one leap, a process whose reply is still on its way would lose its place, as a stalled one does.
    await pass(4500, 50);
    await pass(20, 2);
    expect(states(calls)).toBe('acquired waiting acquired waiting waiting');
    await pass(4980, 60);
    await pass(20, 2);
    expect(states(calls)).toBe('acquired acquired acquired waiting acquired');
  });

  it('ends a wait that a listener aborts as it begins', async () => {
    const { limiter, service } = await start(1, { test: { limits: concurrency(1), queue } });
    const abort = new AbortController();
    service.events.subscribe(({ type }) => type === 'queued' && abort.abort());
    await limiter().acquire('a');
    expect((await watch(limiter().acquire('a', abort)).done).state).toBe('AbortError');
    expect(limiter().statistics().queued).toBe(0);
  });

  it('serves the old waiter and a new call when a plan grows', async () => {
    let count = 1;
    const { limiter, settle } = await start(1, {
      test: { limits: () => concurrency(count), queue },
    });
    const calls = [watch(limiter().acquire('a')), watch(limiter().acquire('a'))];
    await settle();
    count = 10;
    expect(await limiter().tryAcquire('a')).toMatchObject({ acquired: true, remaining: 7 });
    await settle();
    expect(states(calls)).toBe('acquired acquired');
  });

  it('starves no waiter that needs two policies, each of which others keep busy', async () => {
    const slots = { limits: concurrency(1), queue, stage: 'beforeAuth' };
    const { limiter, send, settle } = await start(
      1,
      { own: slots, all: { ...slots, key: shared() } },
      { controllers: [limitedRoute(['own', 'all'])] },
    );
    const take = (name) => watch(limiter(name).acquire('127.0.0.1'));
    const holders = [take('own'), take('all')];
    await settle();
    const both = send('/');
    await until(() => limiter('own').statistics().queued === 1);
    const later = [take('own'), take('all')];
    for (const holder of holders) await settle().then(() => holder.lease.release());
    expect((await both).status).toBe(200);
    await until(() => states(later) === 'acquired acquired');
  });

  it.each([
    ['waits', { limits: fixedWindow('1/10s'), queue }],
    ['sleeps', { limits: leakyBucket('1/10s', { capacity: 5 }) }],
  ])('holds no permit of the earlier stage while a call %s', async (_, later) => {
    const work = gate();
    @Controller()
    class Routes {
      @Get() @EnableRateLimiting(['slots', 'test']) index() {
        return work.pass();
      }
    }
    const { limiter, send, pass } = await start(
      1,
      { slots: concurrency(1), test: { key: shared(), ...later } },
      { controllers: [Routes] },
    );
    await limiter().acquire();
    const request = send('/');
    await until(() => limiter().statistics().queued === 1);
    expect((await limiter('slots').peek('127.0.0.1')).remaining).toBe(1);
    await pass(10_000);
    await until(() => work.entered === 1);
    expect(limiter('slots').statistics()).toMatchObject({ acquired: 1, held: 1 });
    work.open();
    expect((await request).status).toBe(200);
  });
});

describeFleet('a leaky bucket', (start) => {
  it.each([1, 2])(
    'serves its full rate to callers on %d processes who give up',
    async (processes) => {
      const { apps, clock, pass } = await start(processes, {
        test: leakyBucket('10/second', { capacity: 500 }),
      });
      const starts = [];
      for (let n = 0; n < 400; n++) {
        const abort = new AbortController();
        clock.schedule(1010, () => abort.abort());
        watch(apps[n % processes].limiter().run('a', () => starts.push(clock.now()), abort));
        await pass(50);
      }
      // In 20 s the bucket has 201 turns, and each process may be short of a sleeper for a few.
      expect(starts.length).toBeGreaterThanOrEqual(196);
      expect(starts.slice(1).filter((time, at) => time - starts[at] < 100)).toEqual([]);
      await pass(1100, 100);
      expect((await apps[0].limiter().peek('a')).remaining).toBeGreaterThan(490);
    },
  );

  it('gives the turn of a waiter that leaves to the next, whatever it costs', async () => {
    const { limiter, pass, settle } = await start(1, {
      test: leakyBucket('1/second', { capacity: 9 }),
    });
    const abort = new AbortController();
    const calls = [{}, abort, { cost: 2 }, {}, {}].map((options) =>
      watch(limiter().acquire('a', options)),
    );
    await settle();
    abort.abort();
    await pass(1000);
    expect(states(calls)).toBe('acquired AbortError acquired waiting waiting');
    await pass(1999);
    expect(states(calls)).toBe('acquired AbortError acquired waiting waiting');
    await pass(1);
    await pass(1000);
    expect(states(calls)).toBe('acquired AbortError acquired acquired acquired');
    expect((await limiter().tryAcquire('a')).retryAfterMs).toBe(1000);
  });

  it('serves a fast pace in full, though each first waiter is about to give up', async () => {
    const { limiter, clock, pass } = await start(1, {
      test: leakyBucket('200/second', { capacity: 500 }),
    });
    const starts = [];
    for (let n = 0; n < 500; n++) {
      const abort = new AbortController();
      clock.schedule(201, () => abort.abort());
      watch(limiter().run('a', () => starts.push(clock.now()), abort));
      if (n % 2) await pass(5);
    }
    expect(starts.map((time) => time - starts[0])).toEqual(starts.map((_, n) => 5 * n));
    expect(starts).toHaveLength(251);
  });

  it('takes its waiters to the pace of an override', async () => {
    const { limiter, pass } = await start(1, { test: leakyBucket('1/second', { capacity: 20 }) });
    const calls = Array.from({ length: 13 }, () => watch(limiter().acquire('a')));
    const started = () => calls.filter(({ state }) => state === 'acquired').length;
    await limiter().override({ scale: 20, for: '1h' });
    await pass(300, 50);
    expect(started()).toBe(7);
    await pass(300, 50);
    expect(started()).toBe(13);
  });

  it('frees its waiters when their plan has no bucket any more', async () => {
    let limits = leakyBucket('1/minute', { capacity: 9 });
    const { limiter, settle } = await start(1, { test: { limits: () => limits } });
    const calls = [1, 2, 3].map(() => watch(limiter().acquire('a')));
    await settle();
    limits = fixedWindow('9/minute');
    await limiter().acquire('a');
    await until(() => states(calls) === 'acquired acquired acquired');
  });

  it('waits out an override of 0 if it has a queue', async () => {
    const { limiter, pass } = await start(1, {
      test: { limits: leakyBucket('1/s', { capacity: 9 }), queue },
    });
    await limiter().override({ scale: 0, for: '500ms' });
    const call = watch(limiter().acquire('a'));
    await pass(500, 100);
    expect(call.state).toBe('acquired');
  });

  it('keeps a costly call that has pushed others out', async () => {
    const { limiter, settle } = await start(1, {
      test: {
        limits: leakyBucket('1/s', { capacity: 5 }),
        queue: { priority: ({ data }) => data },
      },
    });
    const calls = [
      [1, 0],
      [3, 1],
      [1, 0],
      [3, 1],
      [1, 1],
    ].map(([cost, data]) => watch(limiter().acquire('a', { cost, data })));
    await settle();
    expect(states(calls)).toBe('acquired waiting queueFull waiting queueFull');
  });

  it('counts its capacity in turns, and shows the waiters in its quota', async () => {
    const { limiter, settle } = await start(1, { test: leakyBucket('1/second', { capacity: 6 }) });
    const calls = [1, 4, 4, 2, 1].map((cost) => watch(limiter().acquire('a', { cost })));
    await settle();
    expect(states(calls)).toBe('acquired waiting queueFull waiting queueFull');
    expect(calls[2].lease).toMatchObject({ retryAfterMs: 2000, remaining: 2 });
    expect((await limiter().peek('a')).remaining).toBe(0);
  });

  it('starts a block for a spent window at once, and for its own pace only when full', async () => {
    const paced = (window) => ({
      limits: [leakyBucket('1/second', { capacity: 1 }), window],
      blockFor: '1m',
    });
    const { limiter, settle } = await start(1, { test: paced('9/10s'), spent: paced('1/10s') });
    const calls = [];
    for (const name of ['test', 'test', 'test', 'spent', 'spent']) {
      calls.push(watch(limiter(name).acquire('a')));
      await settle();
    }
    expect(states(calls)).toBe('acquired blocked queueFull acquired limit');
    expect([2, 4].map((n) => calls[n].lease.retryAfterMs)).toEqual([60_000, 60_000]);
  });

  it('takes permits at the turn, and charges nothing if there is none then', async () => {
    const limits = [leakyBucket('1/second', { capacity: 9 }), concurrency(2), fixedWindow('9/day')];
    const { limiter, pass, settle } = await start(1, { test: limits });
    const calls = [1, 2, 3, 4].map(() => watch(limiter().acquire('a')));
    await settle();
    expect([states(calls), limiter().statistics().held]).toEqual([
      'acquired waiting waiting waiting',
      1,
    ]);
    await pass(2000, 1000);
    calls[0].lease.release();
    await pass(1000);
    expect(states(calls)).toBe('acquired acquired limit acquired');
    expect((await limiter().peek('a')).quotas[2].remaining).toBe(6);
  });

  it('keeps its spacing, and the order, of calls that queue for permits', async () => {
    const started = [];
    const work = gate();
    @Controller()
    class Routes {
      @Get(':n') @EnableRateLimiting(['test', 'slots']) index() {
        started.push(fleet.clock.now());
        return work.pass();
      }
    }
    const policies = {
      test: leakyBucket('1/second', { capacity: 9 }),
      slots: { limits: concurrency(2), queue },
    };
    const fleet = await start(1, policies, { controllers: [Routes] });
    const requests = [1, 2, 3, 4, 5].map((n) => fleet.send(`/${n}`));
    await until(() => fleet.limiter().statistics().queued === 4);
    await fleet.pass(6000, 500);
    expect([started.length, fleet.limiter('slots').statistics().queued]).toEqual([2, 3]);
    work.open();
    await until(() => started.length === 3);
    await fleet.pass(3000, 500);
    expect((await Promise.all(requests)).map(({ status }) => status)).toEqual(Array(5).fill(200));
    expect(started.slice(1).filter((time, at) => time - started[at] < 1000)).toEqual([]);
  });
});

describeFleet('adaptive', (start) => {
  it('sheds as much beside an idle process as alone, and the fleet keeps to the full limit', async () => {
    async function admitted(idleCalls) {
      const limits = (load) =>
        adaptive(tokenBucket('1000/second', { burst: 50 }), { floor: 0.1, signal: () => load });
      const { apps, clock } = await start(2, (n) => ({
        test: { limits: limits(n === 0 ? 1 : 0) },
      }));
      const sums = [0, 0];
      for (let step = 0; step < 200; step++) {
        const counts = [
          await passes(apps[0].limiter(), 10),
          await passes(apps[1].limiter(), idleCalls),
        ];
        if (step >= 100) counts.forEach((count, n) => (sums[n] += count));
        await clock.advance(10);
      }
      return sums;
    }
    expect([await admitted(0), await admitted(3), await admitted(20)]).toEqual([
      [100, 0],
      [100, 300],
      [100, 900],
    ]);
  });
});

describe.each(['drain', 'abort', 'time out'])('100,000 waiters on one key %s', (ending) => {
  it('in slices', async () => {
    const { limiter, clock } = await startLimiter({
      limits: concurrency(1),
      queue: { limit: 100_000 },
    });
    const holder = await limiter.acquire('a');
    const abort = new AbortController();
    const calls = Array.from({ length: 100_000 }, () => limiter.run('a', () => {}, abort));
    const ended = Promise.allSettled(calls);
    if (ending === 'drain') holder.release();
    if (ending === 'abort') abort.abort();
    // The manual clock runs all that is due in one step, so only the result shows here.
    if (ending === 'time out') await clock.advance('30s');
    let mostInATurn = 0;
    for (let left = ending === 'time out' ? 0 : 100_000; left > 0; await setImmediate()) {
      const { queued } = limiter.statistics();
      mostInATurn = Math.max(mostInATurn, left - queued);
      left = queued;
    }
    expect(mostInATurn).toBeLessThanOrEqual(1000);
    expect(new Set((await ended).map(({ status }) => status))).toEqual(
      new Set([ending === 'drain' ? 'fulfilled' : 'rejected']),
    );
  }, 60_000);
});
