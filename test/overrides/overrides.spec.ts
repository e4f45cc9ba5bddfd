import { Controller, Get } from '@nestjs/common';
import {
  adaptive,
  byUser,
  concurrency,
  EnableRateLimiting,
  fixedWindow,
  leakyBucket,
  MemoryStore,
  RateLimiterService,
  shared,
  slidingLog,
  slidingWindow,
  tokenBucket,
} from 'nestjs-sluice';
import { clearRateLimits } from 'nestjs-sluice/testing';
import { exhaust } from '../support/redis.js';
import { startApp, startLimiter } from '../support/app.js';
import { describeFleet } from '../support/fleet.js';
import { randomFrom } from '../support/random.js';
import { until } from '../support/until.js';

const perUser = (limits, rest) => ({ test: { key: byUser(), limits, ...rest } });
const sizes = async (limiter, key = 'key') =>
  (await limiter.peek(key)).quotas.map((it) => it.limit);

/** Notes how each call ends, in that order. */
function outcomes() {
  const ended = [];
  const watch = (name, call) =>
    call.then(
      () => ended.push(name),
      (error) => ended.push(`${name}: ${error.lease?.reason ?? error.name}`),
    );
  return { ended, watch };
}

describeFleet('an override', (start) => {
  it('raises one key in every app, keeps its usage, and ends on time', async () => {
    const { apps, clock } = await start(2, perUser(fixedWindow('2/day')));
    const [one, other] = apps.map((app) => app.limiter());
    expect(await exhaust(one)).toBe(2);
    expect(await one.override({ key: 'key', counts: { test: 6 }, for: '1m' })).toEqual({
      stored: true,
    });
    expect((await one.tryAcquire('key')).remaining).toBe(3);
    await until(async () => (await sizes(other))[0] === 6);
    expect(await exhaust(other, 'another')).toBe(2);

    await clock.advance(59_999);
    expect((await other.tryAcquire('key')).remaining).toBe(2);
    await clock.advance(1);
    for (const limiter of [one, other]) {
      expect((await limiter.tryAcquire('key')).quotas).toMatchObject([{ limit: 2, used: 4 }]);
      expect(await limiter.overrides()).toEqual([]);
    }
  });

  it("lets each setting of a key's win over the policy's, and each count over a scale", async () => {
    const limits = ['a', 'b', 'c'].map((name) => fixedWindow('10/hour', { name }));
    const limiter = (await start(1, perUser(limits))).limiter();
    await limiter.override({ scale: 1.1, counts: { c: 7 }, for: '1h' });
    await limiter.override({ key: 'counted', counts: { a: '1,000' }, for: '1h' });
    await limiter.override({ key: 'scaled', scale: '0.25', for: '1h' });
    expect(await sizes(limiter)).toEqual([11, 11, 7]);
    expect(await sizes(limiter, 'counted')).toEqual([1000, 11, 7]);
    expect(await sizes(limiter, 'scaled')).toEqual([3, 3, 3]);
    await limiter.clearOverride();
    expect(await sizes(limiter, 'counted')).toEqual([1000, 10, 10]);
    await limiter.override({ key: 'counted', counts: { b: 1 }, for: '1h' });
    expect(await sizes(limiter, 'counted')).toEqual([10, 1, 10]);
  });

  it.each([
    ['a sliding window', slidingWindow('2/minute'), 6],
    ['a log', slidingLog('2/minute'), 6],
    ['a calendar window', fixedWindow('2/month', { align: 'calendar', anchor: '2027-01-31' }), 6],
    ['a bucket and its burst', tokenBucket('60/minute', { burst: 4 }), 12],
    ['concurrency', concurrency(2), 6],
    ['what a function gives', () => '3/minute', 9],
    ['adaptive limits', adaptive(tokenBucket('4/hour'), { floor: 0.5, signal: () => 1 }), 12],
  ])('scales %s', async (_, limits, passing) => {
    const limiter = (await start(1, perUser(limits))).limiter();
    await limiter.override({ scale: 3, for: '1h' });
    expect(await exhaust(limiter)).toBe(passing);
  });

  it("quickens a leaky bucket's pace", async () => {
    const { limiter, pass } = await start(1, perUser(leakyBucket('1/second', { capacity: 1 })));
    await limiter().override({ counts: { test: 4 }, for: '1h' });
    const { ended, watch } = outcomes();
    for (const name of 'abcde') watch(name, limiter().acquire('key'));
    await pass(500, 250);
    expect(ended).toEqual(['a', 'b', 'c']);
    await pass(500, 250);
    expect(ended).toHaveLength(5);
  });

  it('turns shadow mode on and off', async () => {
    const { limiter } = await start(1, {
      ...perUser('1/hour'),
      trial: { limits: '1/hour', shadow: true },
    });
    await limiter().override({ shadow: true, for: '1h' });
    await limiter().override({ key: 'strict', shadow: false, for: '1h' });
    await limiter().tryAcquire('key');
    expect(await limiter().tryAcquire('key')).toMatchObject({
      acquired: true,
      wouldReject: 'limit',
    });
    expect(await exhaust(limiter(), 'strict')).toBe(1);
    await limiter('trial').override({ shadow: 'off', for: '1m' });
    await limiter('trial').tryAcquire('192.0.2.1');
    expect(await limiter('trial').tryAcquire('192.0.2.1')).toMatchObject({
      acquired: false,
      retryAfterMs: 60_000,
    });
  });

  it("decides by its shadow whether a policy's error fails the call", async () => {
    const { limiter } = await start(1, {
      test: { limits: '1/hour', cost: () => NaN, shadow: true },
      tokens: fixedWindow('9/hour', { unit: 'tokens' }),
      orgs: {
        limits: '1/hour',
        skip: ({ user }) => user.isStaff,
        shadow: ({ user }) => user.isNew,
      },
    });
    await limiter().override({ key: 'strict', shadow: false, for: '1h' });
    await expect(limiter().tryAcquire('strict')).rejects.toThrow('cost');
    expect((await limiter().tryAcquire('other')).acquired).toBe(true);

    const lackingUnit = () => limiter('tokens').tryAcquire('key', { cost: { images: 1 } });
    await expect(lackingUnit()).rejects.toThrow('which this cost lacks');
    await limiter('tokens').override({ shadow: true, for: '1h' });
    expect((await lackingUnit()).acquired).toBe(true);

    await expect(limiter('orgs').tryAcquire('key')).rejects.toThrow('isNew');
    await limiter('orgs').override({ shadow: true, for: '1h' });
    expect((await limiter('orgs').tryAcquire('key')).acquired).toBe(true);
  });

  it('starts no block while it has a policy in shadow', async () => {
    const { limiter, clock } = await start(1, perUser('1/s', { blockFor: '1h' }));
    await limiter().override({ shadow: true, for: '1s' });
    for (let n = 0; n < 3; n++) await limiter().acquire('key');
    await clock.advance('1s');
    expect((await limiter().tryAcquire('key')).acquired).toBe(true);
  });

  it('is listed with no secret, and can be ended from the list', async () => {
    const { apps } = await start(2, perUser('2/day'));
    const [one, other] = apps.map((app) => app.limiter());
    await one.override({ key: 'sk_secret', scale: 2, for: '1h', note: ' Import ' });
    await one.override({ key: { ip: '2001:db8:0:1::7' }, counts: { test: 0 }, for: '2h' });
    await one.override({ shadow: true, for: '1m' });
    const listed = await other.overrides();
    expect(listed).toStrictEqual([
      {
        label: expect.stringMatching(/^#[\w-]{8}$/),
        scale: 2,
        note: 'Import',
        expiresAt: new Date('2027-03-01T13:00Z'),
      },
      { label: '2001:db8::', counts: { test: 0 }, expiresAt: new Date('2027-03-01T14:00Z') },
      { shadow: true, expiresAt: new Date('2027-03-01T12:01Z') },
    ]);
    for (const override of listed) await other.clearOverride(override);
    expect(await one.overrides()).toEqual([]);
    expect(await sizes(one, 'sk_secret')).toEqual([2]);
  });

  it('finds long keys and lists, and tells an address from an id that reads the same', async () => {
    const { apps } = await start(2, perUser('2/day'));
    const keys = ['x'.repeat(44), ['tenant', 7], '192.0.2.1'];
    for (const key of keys) await apps[0].limiter().override({ key, scale: 2, for: '1h' });
    const other = apps[1].limiter();
    await other.overrides();
    for (const key of keys) expect(await sizes(other, key)).toEqual([4]);
    expect(await sizes(other, { ip: '192.0.2.1' })).toEqual([2]);
  });

  it('tells apart keys whose hints are equal', async () => {
    const { apps } = await start(2, perUser('2/day'));
    const [one, other] = apps.map((app) => app.limiter());
    const keys = ['user9214', 'user69780', 'user116602'];
    const allSizes = async () => (
      await other.overrides(),
      (await Promise.all(keys.map((key) => sizes(other, key)))).flat()
    );
    for (const at of [0, 1]) {
      await one.override({ key: keys[at], counts: { test: 10 + at }, for: '1h' });
    }
    expect(await allSizes()).toEqual([10, 11, 2]);
    await one.override({ key: keys[2], scale: 6, for: '1h' });
    await one.clearOverride(keys[1]);
    expect(await allSizes()).toEqual([10, 2, 12]);
  });

  it('leaves a block in force, and gives a refund back after it has ended', async () => {
    const { limiter, clock } = await start(1, perUser(fixedWindow('2/day'), { blockFor: '1m' }));
    await exhaust(limiter());
    await limiter().override({ key: 'key', scale: 10, for: '2m' });
    expect(await limiter().tryAcquire('key')).toMatchObject({
      reason: 'blocked',
      retryAfterMs: 60_000,
    });
    await clock.advance('1m');
    const lease = await limiter().acquire('key', { cost: 10 });
    await clock.advance('1m');
    await lease.settle(1);
    expect((await limiter().peek('key')).quotas).toMatchObject([{ limit: 2, used: 3 }]);
  });

  it("is over for a bucket's refill when a call that it admitted is settled", async () => {
    const { limiter, clock } = await start(1, perUser(tokenBucket('100/hour'), { reserve: 10 }));
    await limiter().override({ scale: 100, for: '1s' });
    const lease = await limiter().acquire('key');
    await clock.advance('1s');
    await limiter().record('key', 90);
    await clock.advance('40s');
    await lease.settle(11);
    await clock.advance('40s');
    // Of the 101, the override's second has given back 2.8, and the 80 seconds since then 2.2.
    expect((await limiter().peek('key')).remaining).toBe(4);
  });

  it('leaves adaptive limits room for the call at hand', async () => {
    const limits = adaptive(tokenBucket('1000/second', { burst: 50 }), {
      floor: 0.05,
      signal: () => 1,
    });
    const { limiter, clock } = await start(1, perUser(limits, { cost: 10 }));
    await limiter().override({ scale: 0.5, for: '30m' });
    for (let n = 0; n < 10; n++) {
      expect((await limiter().tryAcquire('key')).acquired).toBe(true);
      await clock.advance('1s');
    }
    expect((await limiter().peek('key', {})).quotas[0].limit).toBeLessThan(25);
  });

  it('moves alerts up with a raised limit, and uses none up with a lowered one', async () => {
    const alerts = [];
    const onAlert = ({ quota }) => alerts.push(quota.used);
    const { limiter, settle } = await start(
      1,
      perUser(fixedWindow('4/day', { alertAt: [1] }), { onAlert }),
    );
    await limiter().override({ scale: 0.5, for: '1h' });
    await exhaust(limiter());
    await limiter().override({ scale: 2, for: '1h' });
    await exhaust(limiter());
    await settle();
    expect(alerts).toEqual([8]);
  });
});

describeFleet('waiters under an override', (start) => {
  const queue = { limit: 10, maxWait: '1h' };

  it.each([
    ['raised', { scale: 3 }, ['a', 'b']],
    ['put in shadow', { shadow: true }, ['a', 'b', 'c']],
  ])('go on in their order once the limit is %s in another app', async (_, change, passing) => {
    const { apps, settle } = await start(2, perUser(concurrency(1), { queue }));
    const { ended, watch } = outcomes();
    await apps[0].limiter().acquire('key');
    for (const name of 'abc') watch(name, apps[0].limiter().acquire('key'));
    await settle();
    await apps[1].limiter().override({ key: 'key', ...change, for: '1h' });
    await until(() => ended.length >= passing.length);
    await settle();
    expect(ended).toEqual(passing);
  });

  it('go on when a lower limit ends, and stop when a higher one does', async () => {
    const { limiter, pass } = await start(1, perUser(concurrency(2), { queue }));
    const { ended, watch } = outcomes();
    await limiter().override({ counts: { test: 1 }, for: '1050ms' });
    const first = await limiter().acquire('key');
    watch('a', limiter().acquire('key'));
    await pass(1049);
    expect(ended).toEqual([]);
    await pass(1);
    expect(ended).toEqual(['a']);

    await limiter().override({ counts: { test: 3 }, for: '1s' });
    await limiter().acquire('key');
    watch('b', limiter().acquire('key'));
    await pass(1000);
    first.release();
    await pass(1000, 500);
    expect(ended).toEqual(['a']);
  });

  it.each([1, 0])(
    'may wait for the end of a count of %i, if that comes within maxWait',
    async (count) => {
      const { limiter, pass } = await start(
        1,
        perUser(fixedWindow('10/day'), { queue: { limit: 5, maxWait: '5s' } }),
      );
      const { ended, watch } = outcomes();
      await limiter().acquire('key');
      await limiter().override({ counts: { test: count }, for: '6s' });
      await expect(limiter().acquire('key')).rejects.toMatchObject({
        lease: { reason: 'queueTimeout', retryAfterMs: 6000 },
      });
      await pass(2000);
      for (const name of 'ab') watch(name, limiter().acquire('key'));
      await pass(3999);
      expect(ended).toEqual([]);
      await pass(1);
      expect(ended).toEqual(['a', 'b']);
    },
  );

  it('hold up no call that is in shadow by itself', async () => {
    const policy = {
      key: shared(),
      limits: concurrency(1),
      queue,
      shadow: ({ user }) => user === 'trial',
    };
    const { limiter, settle } = await start(1, { test: policy });
    await limiter().acquire();
    outcomes().watch('waiter', limiter().acquire());
    await settle();
    expect((await limiter().acquire(undefined, { user: 'trial' })).wouldReject).toBe('limit');
  });
});

describeFleet('a retry time across the end of an override', (start) => {
  it('is that end for a cost that only the override rules out', async () => {
    const limiter = (await start(1, perUser('5/minute'))).limiter();
    await limiter.override({ scale: 0, for: '10m' });
    expect(await limiter.tryAcquire('key')).toMatchObject({
      reason: 'limit',
      retryAfterMs: 600_000,
    });
    expect(await limiter.tryAcquire('key', { cost: 6 })).toMatchObject({
      reason: 'tooCostly',
      retryAfterMs: undefined,
    });
  });

  it('counts with a policy that refuses only once its own override is over', async () => {
    @Controller()
    class Routes {
      @Get() @EnableRateLimiting(['short', 'long']) get() {}
    }
    const policies = { short: fixedWindow('2/minute'), long: fixedWindow('1/hour') };
    const { limiter, statuses, send } = await start(1, policies, { controllers: [Routes] });
    await limiter('long').override({ scale: 10, for: '30s' });
    expect(await statuses(2, '/')).toEqual([200, 200]);
    expect((await send('/')).headers).toMatchObject({
      'retry-after': '3600',
      'ratelimit-policy': '"short";q=2;w=60, "long";q=10;w=3600',
    });
  });

  it('is exact, for any limits and overrides', async () => {
    const makers = { fixedWindow, slidingWindow, slidingLog, tokenBucket };
    const policies = Object.fromEntries(
      Object.entries(makers).map(([name, make]) => [
        name,
        { key: byUser(), limits: [make('4/s'), make('9/5s')] },
      ]),
    );
    const { limiter: of, clock } = await start(1, policies);
    let checked = 0;
    for (let seed = 0; seed < 120; seed++) {
      const random = randomFrom(seed);
      const limiter = of(random.pick(Object.keys(makers)));
      const key = `key ${seed}`;
      const change = () => ({
        scale: random.pick([0, 0.3, 0.5, 2, 3]),
        for: `${random.between(1, 4000)}ms`,
      });
      await limiter.override({ key, ...change() });
      await (random.chance(0.5) ? limiter.override(change()) : limiter.clearOverride());
      const cost = random.between(1, 3);
      let lease;
      do {
        await clock.advance(random.between(0, 60));
        lease = await limiter.tryAcquire(key, { cost });
      } while (lease.acquired);
      await clock.advance(lease.retryAfterMs - 1);
      expect([seed, (await limiter.tryAcquire(key, { cost })).retryAfterMs]).toEqual([seed, 1]);
      await clock.advance(1);
      if ((await limiter.tryAcquire(key, { cost })).acquired) checked++;
    }
    expect(checked).toBe(120);
  });
});

describeFleet('overrides in number', (start) => {
  it('are refused past 20,000 in the whole fleet, until one has ended', async () => {
    const { apps, clock } = await start(2, perUser('2/day'));
    const [one, other] = apps.map((app) => app.limiter());
    await one.override({ key: 'brief', scale: 2, for: '10m' });
    await Promise.all(
      Array.from({ length: 19_999 }, (_, n) =>
        one.override({ key: n, counts: { test: n }, for: '1h' }),
      ),
    );
    await expect(other.override({ key: 'more', scale: 2, for: '1h' })).rejects.toThrow(
      '20,000 overrides already',
    );
    expect(await sizes(other, 'more')).toEqual([2]);
    await other.override({ key: 7, scale: 50, for: '1h' });
    await clock.advance('10m');
    await other.override({ key: 'more', scale: 2, for: '1h' });
    expect(await other.overrides()).toHaveLength(20_000);
    expect([await sizes(other, 7), await sizes(other, 19_998)]).toEqual([[100], [19_998]]);
  });
});

describe('override', () => {
  it.each([
    [undefined, 'expected an object'],
    [{ scale: 2 }, 'for: expected a duration'],
    [{ scale: 2, for: 60 }, 'for: expected a duration with a unit'],
    [{ for: '1h', counts: {} }, 'it would change nothing'],
    [{ for: '1h', counts: { tset: 5 } }, 'no limit is called "tset". The limits are "test".'],
    [{ for: '1h', counts: { test: '5/minute' } }, 'counts: "test": expected a whole number'],
    [{ for: '1h', counts: 5 }, 'such as { api: 500 }'],
    [{ for: '1h', scale: -1 }, 'scale: expected a factor'],
    [{ for: '1h', scale: '' }, 'scale: expected a factor'],
    [{ for: '1h', limit: 5 }, 'unknown option "limit"'],
    [{ for: '1h', scale: 2, note: 'x'.repeat(501) }, 'note: expected text of up to 500'],
    [{ for: '1h', scale: 2, key: '' }, 'the key is empty'],
    [{ for: '1h', scale: 2, key: null }, 'the key is empty'],
  ])('refuses %j', async (options, message) => {
    const { limiter } = await startLimiter('2/day');
    await expect(limiter.override(options)).rejects.toThrow(message);
    expect(await limiter.overrides()).toEqual([]);
  });

  it("reaches a handler's own limits, and the middleware", async () => {
    @Controller()
    class Routes {
      @Get('own')
      @EnableRateLimiting('api', { limits: fixedWindow('1/hour', { name: 'own' }) })
      own() {}
      @Get('dear') @EnableRateLimiting('api', { cost: 3 }) dear() {}
    }
    const { service, statuses } = await startApp(
      { policies: { api: '2/hour' } },
      {
        controllers: [Routes],
        configure: (app) => app.use(app.get(RateLimiterService).middleware('api')),
      },
    );
    await service
      .policy('api')
      .override({ key: '127.0.0.1', counts: { own: 2, api: 7 }, for: '1h' });
    expect(await statuses(3, '/own')).toEqual([200, 200, 429]);
    expect(await statuses(3, '/dear')).toEqual([200, 200, 429]);
  });

  it.each([
    [true, 200],
    [false, 429],
  ])(
    "is followed by a route's top-up if shadow is turned %s after the middleware",
    async (shadow, status) => {
      @Controller()
      class Routes {
        @Get() @EnableRateLimiting('api', { cost: 3 }) get() {}
      }
      const configure = (app) => {
        const service = app.get(RateLimiterService);
        app.use(service.middleware('api'));
        app.use((_, __, next) =>
          service
            .policy('api')
            .override({ shadow, for: '1h' })
            .then(() => next()),
        );
      };
      const { send, service } = await startApp(
        { policies: { api: { limits: '5/hour', shadow: !shadow } } },
        { controllers: [Routes], configure },
      );
      await service.policy('api').record('127.0.0.1', 3);
      expect((await send('/')).status).toBe(status);
    },
  );

  it('stays in the process with a store of your own, and says so', async () => {
    const createStore = (clock) => {
      const inner = new MemoryStore({ clock });
      const methods = ['acquire', 'peek', 'adjust', 'release', 'block', 'unblock', 'reset'];
      return {
        clock,
        ...Object.fromEntries(methods.map((name) => [name, inner[name].bind(inner)])),
      };
    };
    const { limiter } = await startLimiter('2/day', { createStore });
    expect(await limiter.override({ scale: 2, for: '1h' })).toEqual({ stored: false });
    expect(await exhaust(limiter)).toBe(4);
  });

  it('is forgotten by clearRateLimits', async () => {
    const { limiter, app } = await startLimiter('2/day');
    await limiter.override({ scale: 2, for: '1h' });
    clearRateLimits(app);
    expect(await exhaust(limiter)).toBe(2);
  });
});
