import { Controller, Get } from '@nestjs/common';
import {
  concurrency,
  EnableRateLimiting,
  fixedWindow,
  slidingLog,
  tokenBucket,
} from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';
import { states, watch } from '../support/calls.js';
import { describeWithRedis } from '../support/redis-server.js';
import { gate, until } from '../support/until.js';
import {
  keysOf,
  patientStore,
  scriptCalls,
  serveOn,
  startOn,
  startRedis,
  startRelay,
} from '../support/redis.js';

const queue = { limit: 500 };

describeWithRedis('on Redis', () => {
  it.each([
    ['equal', () => 1, 1],
    ['differing', (n) => 3 - (n % 3), 2],
  ])('one round trip serves the waiters that fit, at %s costs', async (_, costOf, trips) => {
    const [server, clock] = [await startRedis(), new ManualClock()];
    const test = { limits: fixedWindow('200/10s'), queue };
    const limiter = (await startOn(patientStore({ url: server.url, clock }), { test })).limiter();
    await limiter.acquire('a', { cost: 200 });
    const calls = Array.from({ length: 100 }, (_, n) =>
      watch(limiter.acquire('a', { cost: Math.min(costOf(n), n + 1) })),
    );
    await until(() => limiter.statistics().queued === 100);
    await limiter.peek('a');
    await clock.advance(9990).then(() => limiter.peek('a'));
    await clock.advance(0);
    const before = await scriptCalls(server);
    await clock.advance(10);
    await Promise.all(calls.map(({ done }) => done));
    expect(states(calls)).not.toContain('queue');
    // One more call gives up the process's place in the fleet's line.
    expect((await scriptCalls(server)) - before).toBeLessThanOrEqual(trips + 1);
  });

  it('a queue empties after a burst, though calls keep coming while answers are on their way', async () => {
    const [server, clock] = [await startRedis(), new ManualClock()];
    const test = { limits: tokenBucket('1000/second', { burst: 200 }), queue };
    const limiter = (await startOn(patientStore({ url: server.url, clock }), { test })).limiter();
    const calls = Array.from({ length: 300 }, () => watch(limiter.acquire('a')));
    // Each round trip takes 5 ms of the clock, and two more calls come in it.
    for (let trip = 0; trip < 60; trip++) {
      calls.push(watch(limiter.acquire('a')), watch(limiter.acquire('a')));
      await Promise.all([limiter.peek('b'), clock.advance(5)]);
    }
    await clock.advance(0);
    expect(states(calls)).toBe(Array(420).fill('acquired').join(' '));
  });

  /** Two apps on one clock, of which the first can be cut off for good, as if it had died. */
  async function startPair(policies, setup) {
    const [server, clock] = [await startRedis(), new ManualClock()];
    const relay = await startRelay(server);
    const dying = await serveOn(
      patientStore({ url: relay.url, clock, timeout: '1s' }),
      policies,
      setup,
    );
    const living = await startOn(patientStore({ url: server.url, clock }), policies);
    return { server, clock, dying, die: () => relay.silence(), limiter: living.limiter() };
  }

  it("a dead process's waiter holds others up for little over a second", async () => {
    const { clock, dying, die, limiter } = await startPair({
      test: { limits: concurrency(1), queue },
    });
    const holder = await limiter.acquire('a');
    watch(dying.limiter().acquire('a'));
    await until(() => dying.limiter().statistics().queued === 1);
    await dying.limiter().peek('a');
    die();
    holder.release();
    expect((await limiter.tryAcquire('a')).acquired).toBe(false);
    await clock.advance(1200);
    expect((await limiter.tryAcquire('a')).acquired).toBe(true);
  });

  it.each([
    ['stays pending while its process lives', false, undefined],
    ['becomes final when its process dies', true, 86_400_000],
  ])('a charge %s', async (_, dies, retryAfterMs) => {
    const work = gate();
    @Controller()
    class Routes {
      @Get() @EnableRateLimiting('test') index() {
        return work.pass();
      }
    }
    const test = { limits: '1/hour', blockFor: '1d', refundIf: () => false };
    const { server, clock, dying, die, limiter } = await startPair(
      { test },
      { controllers: [Routes] },
    );
    const request = dying.send('/');
    await until(() => work.entered);
    if (dies) die();
    for (let renewal = 0; renewal < 4; renewal++) {
      await clock.advance('10s');
      if (!dies) await dying.limiter().peek('a');
    }
    expect((await limiter.tryAcquire('127.0.0.1')).retryAfterMs).toBe(retryAfterMs);
    work.open();
    await request;
    if (!dies) await until(async () => (await keysOf(server)).length === 1);
  });

  it.each([
    [1, 100],
    [2, 100],
    [2, 20_000],
  ])(
    'a log of 20,000 uses of %d is not read through for a rejection at %d',
    async (amount, count) => {
      const [server, clock] = [await startRedis(), new ManualClock()];
      let rate = '100000/day';
      const app = await startOn(patientStore({ url: server.url, clock }), {
        test: () => slidingLog(rate),
      });
      const start = clock.now();
      await app.limiter().acquire('192.0.2.1', { cost: amount });
      const fill = `for n = 1, 19999 do
        local at = string.format('%d', ARGV[1] + n)
        redis.call('ZADD', KEYS[1], at, at .. ':${amount}')
      end
      redis.call('ZADD', KEYS[1], ${-20_000 * amount}, 'sum')`;
      await server.cli(
        'eval',
        fill,
        1,
        'sluice:v1:{test:ip:192.0.2.1}:l86400000',
        start + 86_400_000,
      );
      rate = `${count}/day`;
      await app.limiter().tryAcquire('192.0.2.1');
      await server.cli('config', 'resetstat');
      const { retryAfterMs } = await app.limiter().tryAcquire('192.0.2.1');
      expect(retryAfterMs).toBe(86_400_000 + 20_000 - count / amount);
      // The wait and the reset each read one page of two entries.
      expect(await server.cli('info', 'commandstats')).toContain('cmdstat_zrange:calls=2,');
    },
  );
});
