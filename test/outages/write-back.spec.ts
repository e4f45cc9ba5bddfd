import { Controller, Get, Query, UnauthorizedException } from '@nestjs/common';
import {
  concurrency,
  EnableRateLimiting,
  fixedWindow,
  leakyBucket,
  RateLimiterHealthIndicator,
  slidingLog,
  slidingWindow,
  tokenBucket,
} from 'nestjs-sluice';
import { RedisStore } from 'nestjs-sluice/redis';
import { PERSISTENT, describeWithRedis } from '../support/redis-server.js';
import { gate, until } from '../support/until.js';
import {
  exhaust,
  passes,
  patientStore,
  remaining,
  scriptCalls,
  serveOn,
  SHORT_TIMEOUT,
  startFleet,
  startOn,
  startRedis,
  startRelay,
} from '../support/redis.js';

const EVERY_KIND = [
  fixedWindow('100/hour'),
  fixedWindow('100/day', { align: 'calendar' }),
  slidingWindow('100/hour'),
  slidingLog('100/hour'),
  tokenBucket('12/hour', { burst: 100 }),
  tokenBucket('5/30m', { burst: 100, refill: 'stepped' }),
];

const quotasOf = async (limiter, key = 'key') => (await limiter.peek(key)).quotas;
const leftOf = async (limiter, key) => (await quotasOf(limiter, key)).map((it) => it.remaining);

/** Makes the same calls on two servers, of which one has a fault, and compares the two. */
async function expectAsWithout(fault) {
  const fleet = await startFleet(1, EVERY_KIND);
  const calm = await startFleet(1, EVERY_KIND);
  const both = (step) =>
    Promise.all([fleet, calm].map(({ limiters, clock }) => step(limiters[0], clock)));
  const use = (cost, then) =>
    both(async (limiter, clock) => {
      const lease = await limiter.tryAcquire('key', { cost });
      await clock.advance(then);
      return lease;
    });
  await use(20, '25m');
  const before = await use(10, '10m');
  await fleet[fault](async () => {
    await use(7, '12m');
    await use(9, '3m');
  });
  await Promise.all(before.map((lease) => lease.settle(4)));
  const other = await fleet.stranger();
  expect(await leftOf(other)).toEqual(await leftOf(calm.limiters[0]));
  return { other, calm: calm.limiters[0], pass: (time) => both((_, clock) => clock.advance(time)) };
}

describeWithRedis('after an outage', () => {
  it('every kind of limit stands as if there had been none', async () => {
    const { other, calm, pass } = await expectAsWithout('outage');
    for (let minutes = 0; minutes < 90; minutes += 5) {
      expect(await quotasOf(other)).toEqual(await quotasOf(calm));
      await pass('5m');
    }
  });

  it('usage counts past the limit, and only in windows that are still open', async () => {
    const policy = [fixedWindow('10/minute'), fixedWindow('20/day'), tokenBucket('10/second')];
    const { limiters, clock, outage, stranger } = await startFleet(3, policy);
    const leases = await outage(async () => {
      const taken = await Promise.all(limiters.map((it) => it.tryAcquire('key', { cost: 9 })));
      await clock.advance('1m');
      return taken;
    });
    const other = await stranger();
    expect(await leftOf(other)).toEqual([10, 0, 10]);
    await leases[0].settle(1);
    expect(await leftOf(other)).toEqual([10, 1, 10]);
  });

  it('a block that a rejection started is in Redis, for the time that is left', async () => {
    const { limiters, clock, outage, stranger } = await startFleet(1, {
      limits: '2/minute',
      blockFor: '1h',
    });
    await outage(() => exhaust(limiters[0]).then(() => clock.advance('10m')));
    expect((await (await stranger()).tryAcquire('key')).retryAfterMs).toBe(3_000_000);
  });

  it('keys beyond rememberedKeys are dropped, with one log line', async () => {
    const { apps, limiters, outage } = await startFleet(1, '5/day', { rememberedKeys: 10 });
    const keys = Array.from({ length: 30 }, (_, n) => `key${n}`);
    await outage(() => Promise.all(keys.map((key) => limiters[0].tryAcquire(key))));
    const left = await Promise.all(keys.map((key) => remaining(limiters[0], key)));
    expect(left.filter((each) => each === 4)).toHaveLength(10);
    expect(apps[0].logs.filter((line) => line.includes('rememberedKeys'))).toHaveLength(1);
  });

  it('what has lapsed makes room first, and then what will lapse soonest', async () => {
    const limits = ({ key }) => (key.startsWith('daily') ? '1/day' : '1/second');
    const { clock, limiters, outage } = await startFleet(1, { limits }, { rememberedKeys: 40 });
    const [limiter] = limiters;
    const daily = Array.from({ length: 30 }, (_, n) => `daily${n}`);
    const flood = async () => {
      for (let n = 0; n < 200; n++) {
        await limiter.tryAcquire(`key${n}`).then(() => clock.advance(20));
      }
    };
    const left = async () =>
      new Set(await Promise.all(daily.map((key) => remaining(limiter, key))));
    await outage(() => Promise.all(daily.map((key) => limiter.tryAcquire(key))).then(flood));
    expect(await left()).toEqual(new Set([0]));
    await flood();
    expect(await outage(left)).toEqual(new Set([0]));
  });

  it('a bucket that grew in it is charged at its new size', async () => {
    let rate = '10/day';
    const { limiters, outage } = await startFleet(1, { limits: () => tokenBucket(rate) });
    await outage(async () => {
      await limiters[0].tryAcquire('key');
      rate = '1000/day';
      await passes(limiters[0], 500);
    });
    expect(await remaining(limiters[0])).toBe(499);
  });

  it('an app that closes before it has noticed the recovery still writes back', async () => {
    const { server, apps, limiters, stranger } = await startFleet(1, '5/day');
    await server.cli('config', 'set', 'maxmemory', 1);
    await passes(limiters[0], 3);
    await server.cli('config', 'set', 'maxmemory', 0);
    await apps[0].app.close();
    expect(await remaining(await stranger())).toBe(2);
  });

  describe('of the link', () => {
    async function start(policy, controllers?) {
      const server = await startRedis();
      const relay = await startRelay(server);
      const store = new RedisStore({ url: relay.url, timeout: SHORT_TIMEOUT });
      const app = await serveOn(store, { test: policy }, { controllers });
      const other = await startOn(patientStore({ url: server.url }), { test: policy });
      return { server, relay, app, limiter: app.limiter(), other: other.limiter() };
    }

    const FAULTS = {
      'a late reply': (relay) => relay.fail('slow'),
      'a lost reply': (relay) => relay.loseNextReply('down'),
      'a lost request': (relay) => relay.fail('deaf'),
    };

    it.each(Object.keys(FAULTS))('each call and settlement counts once after %s', async (name) => {
      const policy = [fixedWindow('1000/day'), slidingLog('1000/day'), concurrency(9)];
      const { relay, app, limiter, other } = await start(policy);
      const take = (key) => limiter.tryAcquire(key, { cost: 100 });
      const [more, less] = await Promise.all([take('more'), take('less')]);

      FAULTS[name](relay);
      await Promise.all([
        take('new'),
        more.settle(150),
        less.settle(30),
        limiter.block('ban', '1h'),
      ]);
      (await take('new')).release();
      expect(await leftOf(limiter, 'more')).toEqual([850, 850, 8]);
      relay.mend();
      await app.recovered();

      expect(
        await Promise.all(['new', 'more', 'less', 'ban'].map((key) => leftOf(other, key))),
      ).toEqual([
        [800, 800, 8],
        [850, 850, 8],
        [970, 970, 8],
        [0, 0, 0],
      ]);
    });

    it('a turn that was booked too late is not booked twice', async () => {
      const { relay, app, limiter, other } = await start(leakyBucket('1/minute', { capacity: 5 }));
      relay.fail('slow');
      await limiter.tryAcquire('key');
      relay.mend();
      await app.recovered();
      expect(await remaining(other)).toBe(5);
    });

    it('a refund counts in the outage, though a late answer has come since its charge', async () => {
      const { server, relay, limiter } = await start(fixedWindow('1000/day'));
      relay.fail('slow');
      const lease = await limiter.tryAcquire('key', { cost: 900 });
      await server.cli('config', 'set', 'maxmemory', 1);
      relay.mend();
      const calls = await scriptCalls(server);
      await until(async () => (await scriptCalls(server)) > calls);
      await lease.settle(10);
      expect(await limiter.peek('key')).toMatchObject({ remaining: 990, degraded: true });
    });

    it('usage counts once though Redis fails again and again during the catch-up', async () => {
      const { server, relay, app, limiter, other } = await start(fixedWindow('5/day'));
      const keys = Array.from({ length: 3000 }, (_, n) => `key${n}`);
      const stored = async () => Number(await server.cli('dbsize'));
      relay.fail('down');
      await Promise.all(keys.map((key) => limiter.tryAcquire(key, { cost: 2 })));
      for (const replies of [3, 6]) {
        relay.mend();
        relay.loseNextReply('down', replies);
        await until(() => relay.state === 'down');
        await limiter.peek('other');
      }
      expect(await stored()).toBeLessThan(keys.length);
      relay.mend();
      await app.recovered();

      const left = await Promise.all(keys.map((key) => remaining(other, key)));
      expect(new Set(left)).toEqual(new Set([3]));
      expect(app.events.map(({ type }) => type)).toEqual(['storeDown', 'storeUp']);
    });

    describe('logins', () => {
      const policy = { limits: fixedWindow('5/15m'), refundIf: ({ ok }) => ok, blockFor: '15m' };
      let check;
      beforeEach(() => (check = gate()));

      @Controller()
      class Login {
        @Get() @EnableRateLimiting('test') async login(@Query('password') password) {
          if (password === 'slow') await check.pass();
          if (password === 'wrong') throw new UnauthorizedException();
        }
      }

      it('that are good lock nobody out, though their replies are late', async () => {
        const { relay, app, other } = await start(policy, [Login]);
        relay.fail('slow');
        const answers = await Promise.all([1, 2, 3, 4, 5].map(() => app.send('/')));
        expect(answers.map(({ status }) => status)).toEqual([200, 200, 200, 200, 200]);
        relay.mend();
        await app.recovered();
        expect(await remaining(other, '127.0.0.1')).toBe(5);
      });

      it('that are under way stay pending from Redis into the outage, and back', async () => {
        const { relay, app, other } = await start(policy, [Login]);
        const slow = () => app.send('/?password=slow');
        const logins = [slow(), slow()];
        await until(() => check.entered === 2);
        relay.fail('down');
        logins.push(slow(), slow(), slow());
        await until(() => check.entered === 5);
        expect((await app.send('/')).body.retryAfter).toBeUndefined();
        relay.mend();
        await app.recovered();
        expect((await app.send('/')).body.retryAfter).toBeUndefined();

        check.open();
        await Promise.all(logins);
        await until(async () => (await remaining(other, '127.0.0.1')) === 5);
      });

      it('that are under way stay pending through a restart without data', async () => {
        const { server, app, other } = await start(policy, [Login]);
        const logins = [1, 2, 3, 4, 5].map(() => app.send('/?password=slow'));
        await until(() => check.entered === 5);
        await server.restart();
        await until(() => app.events.some(({ type }) => type === 'storeReset'));
        await app.recovered();
        expect((await app.send('/')).body.retryAfter).toBeUndefined();
        check.open();
        await Promise.all(logins);
        await until(async () => (await remaining(other, '127.0.0.1')) === 5);
      });

      it('that are wrong add up across its start, and lock out once Redis has them all', async () => {
        const { relay, app, other } = await start(policy, [Login]);
        expect(await app.statuses(3, '/?password=wrong')).toEqual([401, 401, 401]);
        relay.fail('down');
        expect(await app.statuses(3, '/?password=wrong')).toEqual([401, 401, 429]);
        relay.mend();
        await app.recovered();
        expect((await other.peek('127.0.0.1')).blockedMs).toBe(0);
        expect(await app.statuses(1, '/?password=wrong')).toEqual([429]);
        expect((await other.tryAcquire('127.0.0.1')).reason).toBe('blocked');
      });

      it('that are all wrong within it lock out at once, and the lock-out outlasts it', async () => {
        const { relay, app, other } = await start(policy, [Login]);
        relay.fail('down');
        expect(await app.statuses(6, '/?password=wrong')).toEqual([401, 401, 401, 401, 401, 429]);
        relay.mend();
        await app.recovered();
        expect((await other.tryAcquire('127.0.0.1')).reason).toBe('blocked');
      });
    });
  });
});

describeWithRedis('a Redis that comes back empty', () => {
  const types = ({ events }) => events.map(({ type }) => type);

  it('gets every kind of limit back, and takes a refund of what it had lost', async () => {
    const { other, calm, pass } = await expectAsWithout('restart');
    await pass('45m');
    expect(await leftOf(other)).toEqual(await leftOf(calm));
  });

  it('gets once what several processes remember, and all that each has used since', async () => {
    const { apps, limiters, restart, stranger } = await startFleet(3, [
      ...EVERY_KIND,
      concurrency(50),
    ]);
    for (const limiter of [...limiters, ...limiters]) await limiter.tryAcquire('key', { cost: 5 });
    await limiters[0].block('banned', '7d');
    await restart(() => Promise.all(limiters.map((limiter) => limiter.tryAcquire('key'))));

    const other = await stranger();
    expect(await leftOf(other)).toEqual([67, 67, 67, 67, 67, 67, 41]);
    expect((await other.tryAcquire('banned')).retryAfterMs).toBe(7 * 86_400_000);
    for (const app of apps) expect(types(app)).toEqual(['storeDown', 'storeReset', 'storeUp']);
  });

  it('gets it from a process that makes no call, and before any call that was waiting', async () => {
    const { server, apps, limiters, stranger } = await startFleet(2, '3/day');
    await Promise.all([exhaust(limiters[0], 'idle'), exhaust(limiters[1], 'busy')]);
    await server.kill();
    const waiting = limiters[1].tryAcquire('busy');
    await server.restart();
    expect((await waiting).acquired).toBe(false);
    await Promise.all(apps.map((app) => app.recovered()));
    const other = await stranger();
    expect([await remaining(other, 'idle'), await remaining(other, 'busy')]).toEqual([0, 0]);
  });

  it('gets it from apps with other prefixes and databases, though one of them comes late', async () => {
    const server = await startRedis();
    const relay = await startRelay(server);
    const stores = [
      { url: server.url },
      { url: relay.url, prefix: 'b:' },
      { url: `${relay.url}/1` },
    ];
    const apps = [];
    for (const store of stores) apps.push(await startOn(patientStore(store), { test: '3/day' }));
    for (const app of apps) await exhaust(app.limiter());
    relay.fail('down');
    await server.restart();
    await apps[0].recovered();
    relay.mend();
    for (const app of apps) {
      await until(() => types(app).includes('storeReset'));
      await app.recovered();
      expect(await remaining(app.limiter())).toBe(0);
    }
  });

  it('gets it though it is full at first', async () => {
    const { server, apps, limiters } = await startFleet(1, '3/day');
    await exhaust(limiters[0]);
    server.flags = ['--maxmemory', '1'];
    await server.restart();
    await until(async () => (await scriptCalls(server)) > 6);
    await server.cli('config', 'set', 'maxmemory', 0);
    await apps[0].recovered();
    expect(await remaining(limiters[0])).toBe(0);
  });

  it('does not get what was reset meanwhile', async () => {
    const { limiters, restart, stranger } = await startFleet(3, '3/day');
    await limiters[0].block('key', '7d');
    for (const limiter of limiters) await limiter.tryAcquire('key');
    await restart(() => limiters[1].reset('key'));
    expect(await remaining(await stranger())).toBe(3);
  });

  it('is not what a restart with its data is taken for', async () => {
    const { apps, limiters, restart } = await startFleet(1, '9/day', {
      config: PERSISTENT,
    });
    await passes(limiters[0], 2);
    await restart();
    expect([await remaining(limiters[0]), types(apps[0])]).toEqual([7, ['storeDown', 'storeUp']]);
  });

  describe.each([
    ['FLUSHALL', (server) => server.cli('flushall')],
    [
      'FLUSHALL and a cut connection',
      async (server) => {
        await server.cli('flushall');
        await server.cli('client', 'kill', 'type', 'normal');
      },
    ],
    [
      'FLUSHALL and SCRIPT FLUSH',
      async (server) => {
        await server.cli('script', 'flush');
        await server.cli('flushall');
      },
    ],
  ])('is not what %s is taken for', (_, flush) => {
    it.each([
      ['empty', []],
      ['with its data', PERSISTENT],
    ])('even after a restart %s', async (_, config) => {
      const { server, clock, apps, limiters, restart } = await startFleet(1, '3/day', { config });
      const [limiter] = limiters;
      await exhaust(limiter);
      await clock.advance('1s');
      await flush(server);
      await passes(limiter, 2, 'since');
      await apps[0].app.get(RateLimiterHealthIndicator).check('it');
      expect(apps[0].events).toEqual([]);
      await restart(async () => expect(await remaining(limiter)).toBe(3));
      expect([await remaining(limiter), await remaining(limiter, 'since')]).toEqual([3, 1]);
    });
  });

  it('is not what a DEL is taken for', async () => {
    const { server, limiters, outage } = await startFleet(1, '3/day');
    await exhaust(limiters[0], '192.0.2.1');
    await server.cli('del', 'sluice:v1:{test:ip:192.0.2.1}');
    await outage(() => {});
    expect(await remaining(limiters[0], '192.0.2.1')).toBe(3);
  });
});
