import { concurrency, fixedWindow } from 'nestjs-sluice';
import { startFleet } from '../support/redis.js';
import { passes } from '../support/calls.js';
import { limitedRoute } from '../support/fixtures.js';
import { describeFleet } from '../support/fleet.js';
import { describeWithRedis } from '../support/redis-server.js';
import { usedBy } from './support.js';

const STORED = { stored: true };
const WEEK = 7 * 86_400_000;

describeFleet("support's tools", (start) => {
  it('show usage under a block, and lift the block alone', async () => {
    const { apps, limiter } = await start(2, { test: fixedWindow('9/month') });
    await passes(limiter(), 4, 'key');
    expect(await limiter().block('key', '7d')).toEqual(STORED);
    expect(await limiter().peek('key')).toMatchObject({
      blockedMs: WEEK,
      quotas: [{ used: 4, remaining: 0 }],
    });
    expect(await apps[1].limiter().unblock('key')).toEqual(STORED);
    expect(await limiter().peek('key')).toMatchObject({ blockedMs: 0, remaining: 5 });
    expect(await limiter().reset('key')).toEqual(STORED);
  });

  it('lift a lock-out so that a retry which is too early does not bring it back', async () => {
    const { limiter, pass } = await start(1, {
      test: { limits: fixedWindow('1/minute'), blockFor: '7d' },
    });
    await passes(limiter(), 2, 'key');
    await limiter().unblock('key');
    expect((await limiter().tryAcquire('key')).retryAfterMs).toBe(60_000);
    await pass(60_000);
    await limiter().acquire('key');
    expect((await limiter().tryAcquire('key')).retryAfterMs).toBe(WEEK);
  });

  it('lift the block of every route that counts apart', async () => {
    const test = { limits: '9/minute', perRoute: true };
    const { limiter, send } = await start(1, { test }, { controllers: [limitedRoute('test')] });
    await limiter().block('127.0.0.1', '7d');
    await limiter().unblock('127.0.0.1');
    expect((await send('/')).status).toBe(200);
  });

  it('leave a charge that is made right behind a reset its refund', async () => {
    const { limiter } = await start(1, { test: fixedWindow('9/day') });
    await limiter().acquire('key');
    const [, lease] = await Promise.all([
      limiter().reset('key'),
      limiter().tryAcquire('key', { cost: 5 }),
    ]);
    await lease.settle(2);
    expect(await usedBy(limiter())).toEqual({ test: 2 });
  });

  it('record final use past the limit and a block, and take no permit', async () => {
    const limits = [
      fixedWindow('9/day', { name: 'cents', unit: 'cents' }),
      concurrency(1, { name: 'jobs' }),
    ];
    const { limiter } = await start(1, {
      test: { limits, reserve: { cents: 1 }, skip: ({ user }) => user === 'support' },
    });
    await limiter().block('key', '1ms');
    expect(await limiter().record('key', { cents: 12 }, { user: 'support' })).toEqual(STORED);
    expect(await usedBy(limiter())).toEqual({ cents: 12, jobs: 0 });
    expect((await limiter().tryAcquire('key')).retryAfterMs).toBe(86_400_000);
    await expect(limiter().record('key', -1)).rejects.toThrow(/record: expected a number/);
    await expect(limiter().record('key', { cent: 1 })).rejects.toThrow(/record: .* unit "cents"/);
  });

  it('take limits and data from the call, for that call alone', async () => {
    const test = { limits: fixedWindow('2/day'), cost: ({ data }) => data?.pages ?? 1 };
    const { limiter } = await start(1, { test });
    const own = { limits: fixedWindow('10/day'), data: { pages: 4 } };
    expect(await passes(limiter(), 3, 'key', own)).toBe(2);
    expect((await limiter().peek('key', own)).remaining).toBe(2);
    expect((await limiter().peek('key')).quotas).toMatchObject([{ limit: 2, used: 8 }]);
    await expect(limiter().tryAcquire('key', { limits: 'lots' })).rejects.toThrow(
      /limits: .*"lots"/,
    );
  });
});

describeWithRedis("support's tools in an outage", () => {
  it('hold in their process at once, say that they are not stored, and reach Redis afterwards', async () => {
    const { limiters, outage, stranger } = await startFleet(1, fixedWindow('9/month'));
    const [limiter] = limiters;
    for (const key of ['lifted', 'wiped']) {
      await limiter.record(key, 4);
      await limiter.block(key, '7d');
    }
    const standings = (each) =>
      Promise.all(
        ['lifted', 'wiped', 'banned', 'forgiven'].map(async (key) => {
          const { blockedMs, quotas } = await each.peek(key);
          return [blockedMs, quotas[0].used];
        }),
      );
    const expected = [
      [0, 6],
      [0, 0],
      [WEEK, 0],
      [0, 0],
    ];
    await outage(async () => {
      const results = await Promise.all([
        limiter.unblock('lifted'),
        limiter.record('lifted', 2),
        limiter.reset('wiped'),
        limiter.unblock('banned'),
        limiter.block('banned', '7d'),
        limiter.block('forgiven', '7d'),
        limiter.unblock('forgiven'),
      ]);
      expect(results).toEqual(Array(7).fill({ stored: false }));
      expect(await standings(limiter)).toEqual(expected);
    });
    expect(await standings(await stranger())).toEqual(expected);
  });
});
