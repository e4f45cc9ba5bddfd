import fc from 'fast-check';
import { concurrency } from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';
import { startLimiter } from '../support/app.js';
import { anyLimit, LARGEST_COUNT, several, timedLimit } from '../support/arbitraries.js';
import { watch } from '../support/calls.js';

const traffic = fc.array(
  fc.record({ gap: fc.oneof(fc.nat(5), fc.nat(800)), cost: fc.integer({ min: 1, max: 4 }) }),
  { minLength: 10, maxLength: 60 },
);
const start = (policy) =>
  startLimiter(policy, { clock: new ManualClock('2027-03-01T12:00:00.123Z') });
const holds = (...args) => fc.assert(fc.asyncProperty(...args), { seed: 20261231, numRuns: 120 });
const WINDOWS = { '5ms': 5, '333ms': 333, '1s': 1000, '1001ms': 1001, '7s': 7000 };

/** The most that each algorithm may admit between two moments so far apart. */
function mostWithin(span, { algorithm, rate, segments, burst, refill }) {
  const window = WINDOWS[rate.window];
  const periods = (length) => Math.floor(span / length) + 1;
  if (algorithm === 'slidingLog') return rate.limit * periods(window);
  if (algorithm === 'fixedWindow') return rate.limit * (Math.ceil(span / window) + 1);
  if (algorithm === 'slidingWindow') {
    return rate.limit * periods(window - Math.ceil(window / segments) + 1);
  }
  if (algorithm === 'leakyBucket') return 4 + (span * rate.limit) / window;
  return (
    burst +
    (refill === 'stepped' ? Math.ceil(span / window) * rate.limit : (span * rate.limit) / window)
  );
}

it('never admits more than the limit', () =>
  holds(timedLimit, traffic, async (limit, calls) => {
    const { limiter, clock } = await start(limit);
    const admitted = [];
    for (const { gap, cost } of calls) {
      await clock.advance(gap);
      const { acquired } = await limiter.tryAcquire('a', { cost });
      if (acquired) admitted.unshift({ at: clock.now(), amount: limit.weighted ? cost : 1 });
      let sum = 0;
      expect(
        admitted.filter(({ at, amount }) => (sum += amount) > mostWithin(clock.now() - at, limit)),
      ).toEqual([]);
    }
  }));

it('charges nothing for a rejection', () =>
  holds(several(anyLimit), traffic, async (limits, calls) => {
    const { limiter, clock } = await start(limits);
    for (const { gap, cost } of calls) {
      await clock.advance(gap);
      // The second key gets only the calls that pass, and must end up just like the first.
      if ((await limiter.tryAcquire('a', { cost })).acquired) {
        await limiter.tryAcquire('b', { cost });
      }
      expect(await limiter.peek('a')).toEqual(await limiter.peek('b'));
    }
  }));

it('passes a retry at the retry time, and not a millisecond earlier', () =>
  holds(
    several(timedLimit),
    fc.constantFrom(undefined, '500ms'),
    traffic,
    async (limits, blockFor, calls) => {
      const { limiter, clock } = await start({ limits, blockFor });
      async function callAndRetry(cost) {
        const { acquired, reason, retryAfterMs } = await limiter.tryAcquire('a', { cost });
        if (acquired || reason === 'tooCostly') return false;
        expect(retryAfterMs).toBeGreaterThan(0);
        await clock.advance(retryAfterMs - 1);
        expect((await limiter.tryAcquire('a', { cost })).retryAfterMs).toBe(1);
        await clock.advance(1);
        expect((await limiter.tryAcquire('a', { cost })).acquired).toBe(true);
        return true;
      }
      for (const { gap, cost } of calls) {
        await clock.advance(gap);
        await callAndRetry(cost);
      }
      // The traffic may all have fitted, but no limit holds more than this at one moment.
      let passed = 0;
      while (!(await callAndRetry(1))) expect(++passed).toBeLessThanOrEqual(LARGEST_COUNT);
    },
  ));

it('never leaks a permit or a waiter, nor lends more permits than it has', () => {
  const action = fc.tuple(
    fc.constantFrom('acquire', 'acquire', 'release', 'abort', 'advance'),
    fc.nat(400),
  );
  const order = fc.constantFrom('oldestFirst', 'newestFirst');
  return holds(
    order,
    fc.array(action, { minLength: 20, maxLength: 80 }),
    async (order, actions) => {
      const { limiter, clock } = await start({
        limits: [concurrency(2), '5/second'],
        queue: { limit: 4, order, maxWait: '1s' },
      });
      const calls = [];
      for (const [action, n] of actions) {
        const call = calls[n % calls.length];
        const abort = new AbortController();
        if (action === 'acquire') {
          calls.push(Object.assign(watch(limiter.acquire('a', abort)), { abort }));
        }
        if (action === 'abort') call?.abort.abort();
        if (action === 'release' && call?.state === 'acquired') {
          call.lease.release();
          call.state = 'released';
        }
        await clock.advance(action === 'advance' ? n : 0);
        const count = (wanted) => calls.filter(({ state }) => state === wanted).length;
        expect(limiter.statistics()).toMatchObject({
          held: count('acquired'),
          queued: count('waiting'),
        });
        expect(count('acquired')).toBeLessThanOrEqual(2);
      }
      await clock.advance('2s');
      for (const call of calls) call.lease?.release();
      expect(limiter.statistics()).toMatchObject({ held: 0, queued: 0 });
      expect((await limiter.peek('a')).quotas[0].remaining).toBe(2);
    },
  );
});
