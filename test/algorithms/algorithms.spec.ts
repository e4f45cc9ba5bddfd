import { jest } from '@jest/globals';
import {
  concurrency,
  fixedWindow,
  leakyBucket,
  MemoryStore,
  slidingLog,
  slidingWindow,
  tokenBucket,
} from 'nestjs-sluice';
import { startLimiter } from '../support/app.js';
import { passes, states, watch } from '../support/calls.js';
import { describeOnBothStores } from '../support/stores.js';
import { until } from '../support/until.js';

describeOnBothStores('algorithms', (createStore) => {
  const start = (policy) => startLimiter(policy, { createStore });

  it.each([
    [fixedWindow, 10],
    [slidingLog, 1],
  ])('%p passes %i of ten just after a boundary', async (factory, expected) => {
    const { limiter, clock } = await start(factory('10/minute'));
    expect(await passes(limiter, 1)).toBe(1);
    await clock.advance('59s');
    expect(await passes(limiter, 9)).toBe(9);
    await clock.advance('1s');
    expect(await passes(limiter, 10)).toBe(expected);
  });

  it('reads a bare rate as a sliding window of six segments', async () => {
    const { limiter, clock } = await start('100/minute');
    await limiter.acquire('a', { cost: 60 });
    await clock.advance('25s');
    await limiter.acquire('a', { cost: 40 });
    await clock.advance('5s');
    expect(await limiter.tryAcquire('a')).toMatchObject({
      acquired: false,
      reason: 'limit',
      rejectedBy: 'test',
      retryAfterMs: 30_000,
    });
    await clock.advance('30s');
    expect(await limiter.peek('a')).toEqual({
      degraded: false,
      blockedMs: 0,
      remaining: 60,
      quotas: [
        { name: 'test', limit: 100, remaining: 60, used: 40, resetMs: 20_000, windowMs: 60_000 },
      ],
    });
  });

  it.each([
    ['smooth', 3],
    ['stepped', 0],
  ])('an emptied %s bucket has %i after 3 s, and 5 after 5 s', async (refill, expected) => {
    const { limiter, clock } = await start(tokenBucket('5 per 5s', { burst: 10, refill }));
    expect(await passes(limiter, 11)).toBe(10);
    await clock.advance('3s');
    expect((await limiter.peek('client')).remaining).toBe(expected);
    await clock.advance('2s');
    expect((await limiter.peek('client')).remaining).toBe(5);
  });

  it('a leaky bucket starts calls a second apart, and rejects past its capacity', async () => {
    const { limiter, clock } = await start(leakyBucket('1/second', { capacity: 5 }));
    const calls = Array.from({ length: 7 }, () => watch(limiter.acquire('a')));
    await calls[6].done;
    expect(calls[6].lease).toMatchObject({ reason: 'queueFull', retryAfterMs: 1000 });
    for (let started = 1; started <= 5; started++) {
      await clock.advance(999);
      expect(calls.filter(({ state }) => state === 'acquired')).toHaveLength(started);
      await clock.advance(1);
      await calls[started].done;
      expect(calls[started].state).toBe('acquired');
    }
    expect(await limiter.tryAcquire('a')).toMatchObject({ reason: 'limit', retryAfterMs: 1000 });
  });

  it('an abandoned turn goes back to the bucket, and nothing else stays charged', async () => {
    const { limiter } = await start([
      leakyBucket('1/second', { capacity: 5 }),
      fixedWindow('9/day'),
      concurrency(9),
    ]);
    const abort = new AbortController();
    const calls = [
      watch(limiter.acquire('a')),
      watch(limiter.acquire('a', { signal: abort.signal })),
    ];
    await until(() => limiter.statistics().queued === 1);
    abort.abort();
    // The first asks for its permit in a round trip of its own.
    await Promise.all(calls.map(({ done }) => done));
    expect(states(calls)).toBe('acquired AbortError');
    expect((await limiter.peek('a')).quotas.map(({ remaining }) => remaining)).toEqual([5, 8, 8]);
  });

  it.each([fixedWindow, slidingWindow, slidingLog, tokenBucket])(
    '%p never counts rejected calls',
    async (factory) => {
      const { limiter, clock } = await start(factory('10/minute'));
      let passed = 0;
      for (let call = 0; call < 900; call++) {
        passed += await passes(limiter, 1);
        await clock.advance('4s');
      }
      expect(passed).toBeGreaterThanOrEqual(600);
      expect(passed).toBeLessThanOrEqual(610);
    },
  );

  it('refuses a cost that can never pass at once, with no retry time', async () => {
    const { limiter } = await start({ limits: tokenBucket('10/hour'), queue: { limit: 5 } });
    const { lease } = await watch(limiter.acquire('a', { cost: 11 })).done;
    expect(lease).toMatchObject({ reason: 'tooCostly', retryAfterMs: undefined, remaining: 10 });
    expect((await limiter.tryAcquire('a', { cost: 2 ** 53 - 1 })).reason).toBe('tooCostly');
  });

  it.each([-1, -0.5, NaN, Infinity, null, [], new Date(0)])(
    'a cost of %p fails the call and adds no permit',
    async (cost) => {
      const { limiter } = await start('1/hour');
      await limiter.acquire('a');
      await expect(limiter.tryAcquire('a', { cost })).rejects.toThrow(
        /policy "test": cost: expected a number/,
      );
      expect(await passes(limiter, 1, 'a')).toBe(0);
    },
  );

  it.each([[['10/second', '100/minute']], ['100/minute; 10/second']])(
    '%j charges all or nothing',
    async (limits) => {
      const { limiter } = await start(limits);
      expect(await passes(limiter, 100)).toBe(10);
      const { quotas } = await limiter.peek('client');
      expect(quotas.find(({ name }) => name === 'test-1m').remaining).toBe(90);
    },
  );

  it('reports the longest of several waits', async () => {
    const { limiter } = await start([concurrency(2), '1/second', '1/hour', '1/minute']);
    await limiter.acquire('a');
    expect(await limiter.tryAcquire('a')).toMatchObject({
      rejectedBy: 'test-1h',
      retryAfterMs: 3_600_000,
    });
  });
});

describe('on the system clock', () => {
  const start = (policy) => startLimiter(policy, { createStore: () => new MemoryStore() });
  afterEach(() => jest.useRealTimers());

  it('keeps a window of a year, which no timer could span', async () => {
    const { limiter } = await start(fixedWindow('2 per 365 days'));
    await passes(limiter, 2);
    await until(
      async () => (await limiter.tryAcquire('client')).retryAfterMs < 365 * 86_400_000 - 50,
    );
    expect(await passes(limiter, 1)).toBe(0);
  });

  it.each([3_600_000, -3_600_000])(
    'is not disturbed when the date steps by %i ms',
    async (step) => {
      jest.useFakeTimers();
      const { limiter } = await start(fixedWindow('1/minute'));
      await limiter.acquire('a');
      jest.setSystemTime(Date.now() + step);
      jest.advanceTimersByTime(59_999);
      expect(await passes(limiter, 1, 'a')).toBe(0);
      jest.advanceTimersByTime(1);
      expect(await passes(limiter, 1, 'a')).toBe(1);
    },
  );

  it('follows the date for calendar windows', async () => {
    const { limiter } = await start(fixedWindow('1/month', { align: 'calendar' }));
    jest.useFakeTimers({ now: new Date('2027-01-31T23:59:00Z') });
    await limiter.acquire('a');
    expect((await limiter.tryAcquire('a')).retryAfterMs).toBe(60_000);
    jest.setSystemTime(new Date('2027-02-01T00:00:00Z'));
    expect(await passes(limiter, 2, 'a')).toBe(1);
  });

  it('waits out a queue of 40 days under fake timers that start late', async () => {
    const { limiter } = await start({
      limits: fixedWindow('1/40d'),
      queue: { limit: 1, maxWait: '50d' },
    });
    jest.useFakeTimers();
    const calls = [watch(limiter.acquire('a')), watch(limiter.acquire('a'))];
    await jest.advanceTimersByTimeAsync(40 * 86_400_000 - 1);
    expect(states(calls)).toBe('acquired waiting');
    await jest.advanceTimersByTimeAsync(1);
    expect(states(calls)).toBe('acquired acquired');
  });
});
