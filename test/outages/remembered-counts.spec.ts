import {
  concurrency,
  fixedWindow,
  leakyBucket,
  slidingLog,
  slidingWindow,
  tokenBucket,
} from 'nestjs-sluice';
import { states, watch } from '../support/calls.js';
import { describeWithRedis } from '../support/redis-server.js';
import { until } from '../support/until.js';
import { exhaust, passes, remaining, startFleet } from '../support/redis.js';

const KINDS = {
  'fixed window': (rate) => fixedWindow(rate),
  'calendar window': (rate) => fixedWindow(rate, { align: 'calendar' }),
  'sliding window': (rate) => slidingWindow(rate),
  'sliding log': (rate) => slidingLog(rate),
  'token bucket': (rate) => tokenBucket(rate),
  'stepped bucket': (rate) => tokenBucket(rate, { refill: 'stepped' }),
};

const sum = (numbers) => numbers.reduce((a, b) => a + b);

async function inTurns(limiters, rounds, between?) {
  for (let round = 0; round < rounds; round++) {
    for (const limiter of limiters) await limiter.tryAcquire('key');
    await between?.();
  }
}

describeWithRedis('in an outage', () => {
  describe.each(Object.keys(KINDS))('a %s', (kind) => {
    it('gives a client of one process what it had left, at the times Redis would', async () => {
      const { limiters, clock, outage } = await startFleet(1, KINDS[kind]('10/hour'));
      const [limiter] = limiters;
      for (const cost of [3, 2, 4]) {
        await limiter.tryAcquire('key', { cost });
        await clock.advance('11m');
      }
      const before = await limiter.peek('key');
      const waitMs = (await limiter.tryAcquire('key', { cost: 10 })).retryAfterMs;

      await outage(async () => {
        expect(await limiter.peek('key')).toEqual({ ...before, degraded: true });
        expect((await limiter.tryAcquire('key', { cost: 10 })).retryAfterMs).toBe(waitMs);
        expect(await exhaust(limiter)).toBe(before.remaining);
      });
      expect(await limiter.peek('key')).toMatchObject({ remaining: 0, degraded: false });
    });

    it('lets four processes share what was left', async () => {
      const { limiters, outage, stranger } = await startFleet(4, KINDS[kind]('1000/day'));
      await inTurns(limiters, 100);
      const admitted = sum(await outage(() => Promise.all(limiters.map((each) => exhaust(each)))));
      expect(admitted).toBeGreaterThanOrEqual(600);
      expect(admitted).toBeLessThanOrEqual(606);
      expect(await remaining(await stranger())).toBe(0);
    });

    it('lets them share what comes back meanwhile too', async () => {
      const { limiters, clock, outage } = await startFleet(4, KINDS[kind]('120/minute'));
      await inTurns(limiters, 60, () => clock.advance('1500ms'));
      const admitted = await outage(async () => {
        let passed = 0;
        for (let seconds = 0; seconds < 600; seconds += 5) {
          for (const limiter of limiters) passed += await exhaust(limiter);
          await clock.advance('5s');
        }
        return passed;
      });
      expect(admitted).toBeGreaterThan(1080);
      expect(admitted).toBeLessThan(1440);
    });
  });

  it('a leaky bucket keeps its pace across the fleet', async () => {
    const policy = leakyBucket('1/second', { capacity: 50 });
    const { limiters, clock, outage } = await startFleet(2, policy);
    // The processes take turns, and each sees the other's. So each has about half of the traffic.
    for (let turn = 0; turn < 20; turn++) {
      await limiters[turn % 2].acquire('key');
      await limiters[(turn + 1) % 2].peek('key');
      await clock.advance('1s');
    }
    await outage(async () => {
      const calls = Array.from({ length: 20 }, (_, n) => watch(limiters[n % 2].acquire('key')));
      await clock.advance('9500ms');
      const started = calls.filter(({ state }) => state === 'acquired').length;
      expect(started).toBeGreaterThanOrEqual(9);
      expect(started).toBeLessThanOrEqual(12);
    });
  });

  it('a key that no process has seen gets the whole limit from each', async () => {
    const { limiters, outage } = await startFleet(3, '10/day');
    const admitted = await outage(() => Promise.all(limiters.map((each) => exhaust(each))));
    expect(admitted).toEqual([10, 10, 10]);
  });

  it('a process keeps its part through answers that show no new use', async () => {
    const { limiters, clock, outage } = await startFleet(4, fixedWindow('1000/day'));
    await inTurns(limiters, 100);
    for (let looks = 0; looks < 150; looks++) {
      await Promise.all(limiters.map((limiter) => limiter.peek('key')));
      await clock.advance('10s');
    }
    const admitted = await outage(() => Promise.all(limiters.map((each) => exhaust(each))));
    expect(sum(admitted)).toBeLessThanOrEqual(606);
  });

  it.each(['sliding log', 'sliding window'])(
    'old use of a %s returns on time, though it was seen late',
    async (kind) => {
      const { limiters, clock, outage } = await startFleet(2, KINDS[kind]('100/day'));
      await limiters[0].tryAcquire('key', { cost: 99 });
      await clock.advance('23h');
      await passes(limiters[1], 2);
      await outage(async () => {
        expect(await remaining(limiters[1])).toBe(0);
        await clock.advance('1h');
        expect(await remaining(limiters[1])).toBe(99);
      });
    },
  );

  it('a process that has taken a client over gets what is left', async () => {
    const { limiters, clock, outage } = await startFleet(2, fixedWindow('1000/month'));
    await limiters[0].tryAcquire('key', { cost: 400 });
    await clock.advance('2d');
    await inTurns([limiters[1]], 40, () => clock.advance('1m'));
    expect(await outage(() => exhaust(limiters[1]))).toBeGreaterThan(0.9 * 560);
  });

  it('a block holds, whoever made it, and ends on time', async () => {
    const { limiters, clock, outage } = await startFleet(2, '5/day');
    await limiters[0].block('key', '7d');
    await passes(limiters[1], 1);
    await outage(async () => {
      await clock.advance('6d');
      for (const limiter of limiters) {
        expect(await limiter.tryAcquire('key')).toMatchObject({
          reason: 'blocked',
          retryAfterMs: 86_400_000,
        });
      }
      await clock.advance('1d');
      expect(await passes(limiters[1], 1)).toEqual([true]);
    });
  });

  it('a ban that was seen to be lifted stays lifted', async () => {
    const { limiters, outage } = await startFleet(2, '5/day');
    const [one, other] = limiters;
    await outage(() => one.block('key', '7d'));
    expect(await passes(other, 1)).toEqual([false]);
    await other.reset('key');
    expect(await passes(one, 1)).toEqual([true]);
    await outage(async () => expect([await exhaust(one), await exhaust(other)]).toEqual([4, 5]));
  });

  it('a retry starts no second block', async () => {
    const policy = { limits: fixedWindow('1/hour'), blockFor: '50m' };
    const { limiters, clock, outage } = await startFleet(1, policy);
    await passes(limiters[0], 2);
    await clock.advance('55m');
    const retry = await outage(() => limiters[0].tryAcquire('key'));
    expect(retry.retryAfterMs).toBe(300_000);
  });

  it('nor does one after it, if the first began in it', async () => {
    const policy = { limits: fixedWindow('1/hour'), blockFor: '50m' };
    const { limiters, clock, outage, stranger } = await startFleet(1, policy);
    await outage(() => passes(limiters[0], 2));
    await clock.advance('55m');
    expect((await (await stranger()).tryAcquire('key')).retryAfterMs).toBe(300_000);
  });

  it('a guess at what others use holds a call back, but starts no block', async () => {
    const { limiters, outage } = await startFleet(2, { limits: '10/day', blockFor: '7d' });
    await inTurns(limiters, 2);
    await outage(async () => {
      expect(await exhaust(limiters[1])).toBe(3);
      expect(await limiters[1].tryAcquire('key')).toMatchObject({
        reason: 'limit',
        retryAfterMs: undefined,
      });
    });
    expect(await exhaust(limiters[0])).toBe(3);
  });

  it('a refund of an earlier charge can be used at once, unless its window has ended', async () => {
    const { limiters, clock, outage } = await startFleet(1, fixedWindow('1000/hour'));
    const [limiter] = limiters;
    const old = await limiter.tryAcquire('key', { cost: 500 });
    await clock.advance('1h');
    const recent = await limiter.tryAcquire('key', { cost: 900 });
    await outage(async () => {
      await limiter.tryAcquire('key', { cost: 50 });
      await Promise.all([old.settle(0), recent.settle(10)]);
      expect(await remaining(limiter)).toBe(940);
    });
    expect(await remaining(limiter)).toBe(940);
  });

  describe('permits', () => {
    it('that others were seen to hold stay taken for half a minute', async () => {
      const { limiters, clock, outage } = await startFleet(2, concurrency(4));
      await inTurns(limiters, 3);
      await outage(async () => {
        expect([await exhaust(limiters[0]), await exhaust(limiters[1])]).toEqual([0, 0]);
      });

      await limiters[0].peek('key');
      await outage(async () => {
        await clock.advance('30s');
        expect(await exhaust(limiters[0])).toBeLessThanOrEqual(1);
      });
    });

    it('go to a waiter as they are released', async () => {
      const policy = { limits: concurrency(1), queue: { limit: 2 } };
      const { limiters, outage, stranger } = await startFleet(1, policy);
      const [limiter] = limiters;
      const holder = await limiter.acquire('key');
      const waiters = [watch(limiter.acquire('key')), watch(limiter.acquire('key'))];
      await until(() => limiter.statistics().queued === 2);
      await outage(async () => {
        holder.release();
        await waiters[0].done;
      });
      expect([states(waiters), await remaining(await stranger())]).toEqual(['acquired waiting', 0]);
      waiters[0].lease.release();
      expect((await waiters[1].done).state).toBe('acquired');
    });
  });

  it('a full memory has kept spent and blocked keys longest', async () => {
    const { limiters, outage } = await startFleet(1, '3/day', { rememberedKeys: 20 });
    const [limiter] = limiters;
    await passes(limiter, 3, 'spent');
    await limiter.block('banned', '1d');
    for (let n = 0; n < 100; n++) await limiter.tryAcquire(`key${n}`);
    const keys = ['spent', 'banned', 'key0', 'key99'];
    const left = await outage(() => Promise.all(keys.map((key) => remaining(limiter, key))));
    expect(left).toEqual([0, 0, 3, 2]);
  });
});
