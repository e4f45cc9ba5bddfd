import { concurrency, fixedWindow, leakyBucket, shared } from 'nestjs-sluice';
import { startFleet } from '../support/redis.js';
import { states, watch } from '../support/calls.js';
import { limitedRoute } from '../support/fixtures.js';
import { describeFleet } from '../support/fleet.js';
import { describeWithRedis } from '../support/redis-server.js';
import { until } from '../support/until.js';

describeFleet('a pause', (start) => {
  /** Two apps, and the times at which their calls start, as `name@ms`. */
  async function pacing(policy) {
    const fleet = await start(2, { test: { key: shared(), ...policy } });
    const origin = fleet.clock.now();
    const starts = [];
    const call = async (app, name) => {
      const made = watch(
        fleet.apps[app]
          .limiter()
          .run('', () => starts.push(`${name}@${fleet.clock.now() - origin}`)),
      );
      await fleet.settle();
      return made;
    };
    return {
      ...fleet,
      call,
      starts,
      pause: (duration) => fleet.apps[1].limiter().pause('', duration),
    };
  }

  it.each([
    ['all of them', '10s', 'a@0 b@10500 c@11500 d@12500 e@13500'],
    ['the first', '1s', 'a@0 b@1500 c@2500 d@3500 e@4500'],
  ])(
    "holds another process's waiters, %s, who go on in order and at their pace",
    async (_, duration, expected) => {
      const { call, starts, pause, pass } = await pacing({
        limits: leakyBucket('1/s', { capacity: 5 }),
      });
      for (const name of 'abcd') await call(0, name);
      await pass(500);
      expect(await pause(duration)).toEqual({ stored: true });
      await call(0, 'e');
      await pass(15_000, 500);
      expect(starts.join(' ')).toBe(expected);
    },
  );

  it('loses none of a full bucket in either process, and lets no more wait than it holds', async () => {
    const limits = [
      leakyBucket('1/s', { capacity: 4 }),
      concurrency(2),
      fixedWindow('99/day', { name: 'day' }),
    ];
    const { call, starts, pause, pass, limiter } = await pacing({ limits });
    for (const name of 'abcde') await call('ace'.includes(name) ? 0 : 1, name);
    await pause('10s');
    await pass(5000, 100);
    const late = [];
    for (const name of 'fghij') late.push(await call(0, name));
    expect(states(late)).toBe('waiting waiting waiting blocked blocked');
    await pass(12_000, 100);
    const times = starts.map((each) => Number(each.split('@')[1]));
    expect(times).toEqual([0, 10_000, 11_000, 12_000, 13_000, 14_000, 15_000, 16_000]);
    expect(
      starts
        .map(([name]) => name)
        .filter((name) => !'bd'.includes(name))
        .join(''),
    ).toBe('acefgh');
    expect((await limiter().peek()).quotas[2].used).toBe(8);
  });

  it("holds a queue's waiters and newcomers, and rejects as blocked those that can't wait so long", async () => {
    const { call, starts, pause, pass, limiter } = await pacing({
      limits: fixedWindow('1/s'),
      queue: { limit: 5 },
    });
    for (const name of 'ab') await call(0, name);
    await pause('5s');
    await call(0, 'c');
    expect(await limiter().tryAcquire()).toMatchObject({ reason: 'blocked', retryAfterMs: 5000 });
    expect((await limiter().peek()).blockedMs).toBe(5000);
    await pass(7000, 500);
    expect(starts.join(' ')).toBe('a@0 b@5000 c@6000');
    await pause('1m');
    expect((await call(0, 'd')).lease).toMatchObject({ reason: 'blocked', retryAfterMs: 60_000 });
  });

  it('lets no call wait for a window that is spent, beside a leaky bucket', async () => {
    const limits = [leakyBucket('20/second', { capacity: 9 }), fixedWindow('2/day')];
    const { call, pause, pass } = await pacing({ limits });
    const calls = [await call(0, 'a'), await call(0, 'b')];
    await pass(100, 50);
    await pause('100ms');
    calls.push(await call(0, 'c'));
    await pass(100);
    calls.push(await call(0, 'd'));
    expect(states(calls)).toBe('acquired acquired blocked limit');
    expect(calls[3].lease).toMatchObject({ rejectedBy: 'test-1d', retryAfterMs: 86_399_800 });
  });

  it("of a leaky bucket leaves another policy's maxWait in force", async () => {
    const { limiter, send, pass } = await start(
      1,
      {
        test: { key: shared(), limits: leakyBucket('20/second', { capacity: 9 }) },
        pool: { key: shared(), limits: concurrency(1), queue: { limit: 9, maxWait: '300ms' } },
      },
      { controllers: [limitedRoute(['test', 'pool'])] },
    );
    await limiter('pool').acquire();
    await limiter().pause('', '100ms');
    const request = send('/');
    await until(() => limiter().statistics().queued === 1);
    await pass(400, 50);
    expect((await request).body).toMatchObject({ reason: 'queueTimeout', policy: 'pool' });
  });

  it('is lifted by unblock, outlasts a short block, and gives way to a long one', async () => {
    const { call, starts, pause, pass, apps } = await pacing({
      limits: leakyBucket('1/s', { capacity: 5 }),
    });
    await pause('1h');
    await call(0, 'a');
    await apps[1].limiter().unblock();
    await pass(4000, 500);
    expect(starts.splice(0)).toHaveLength(1);

    await pass(1000);
    for (const name of 'bcd') await call(0, name);
    await pause('3s');
    await apps[1].limiter().block('', '100ms');
    await pass(6000, 100);
    expect(starts.join(' ')).toBe('b@5000 c@8000 d@9000');

    await pause('1s');
    await apps[1].limiter().block('', '1h');
    await pass(1000);
    expect(states([await call(0, 'e')])).toBe('blocked');
  });
});

describeWithRedis('a pause in a fleet on Redis', () => {
  it.each(['outage', 'restart'])('made in an %s is still one afterwards', async (fault) => {
    const fleet = await startFleet(1, { limits: '9/s', queue: { limit: 5 } });
    const [limiter] = fleet.limiters;
    await limiter.pause('before', '10s');
    const calls = [];
    await fleet[fault](async () => {
      expect(await limiter.pause('during', '10s')).toEqual({ stored: false });
      calls.push(watch(limiter.acquire('before')), watch(limiter.acquire('during')));
    });
    const other = await fleet.stranger();
    calls.push(watch(other.acquire('before')), watch(other.acquire('during')));
    await until(() => other.statistics().queued === 2);
    expect(states(calls)).toBe('waiting waiting waiting waiting');
    for (let ms = 0; ms < 12_000 && states(calls).includes('waiting'); ms += 100) {
      await fleet.clock.advance(100);
      await Promise.all([limiter.peek('idle'), other.peek('idle')]);
    }
    expect(states(calls)).toBe('acquired acquired acquired acquired');
  });

  it('and a longer block, both made in an outage, each keep their own end', async () => {
    const fleet = await startFleet(1, { limits: leakyBucket('1/s', { capacity: 5 }) });
    const [limiter] = fleet.limiters;
    await fleet.outage(() => limiter.pause('key', '2s').then(() => limiter.block('key', '1h')));
    await fleet.clock.advance('2s');
    await expect(limiter.acquire('key')).rejects.toMatchObject({ lease: { reason: 'blocked' } });
  });

  it.each(['allow', 'reject'])('holds waiters in an outage under %p', async (onStoreFailure) => {
    const fleet = await startFleet(1, {
      limits: leakyBucket('1/s', { capacity: 5 }),
      onStoreFailure,
    });
    const [limiter] = fleet.limiters;
    await limiter.acquire('key');
    const calls = [1, 2, 3].map(() => watch(limiter.acquire('key')));
    await limiter.pause('key', '1m');
    await fleet.outage(async () => {
      for (let n = 0; n < 5; n++) await fleet.clock.advance('1s');
      expect(states(calls)).toBe('waiting waiting waiting');
    });
  });
});
