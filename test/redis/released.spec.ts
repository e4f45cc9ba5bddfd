import { execSync } from 'node:child_process';
import { mkdirSync } from 'node:fs';
import { Controller, Get } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import {
  concurrency,
  EnableRateLimiting,
  fixedWindow,
  leakyBucket,
  slidingLog,
  slidingWindow,
  tokenBucket,
} from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';
import { closeAfterTest } from '../support/app.js';
import { watch } from '../support/calls.js';
import { randomFrom } from '../support/random.js';
import { describeWithRedis } from '../support/redis-server.js';
import { gate, until } from '../support/until.js';
import { patientStore, serveOn, startRedis } from '../support/redis.js';

/** The releases that wrote format 1. They are taken from git, so a shallow clone won't do. */
const RELEASES = ['5c036a4', 'ea84125'];
const KEY = '127.0.0.1';

describeWithRedis.each(RELEASES)(
  'a process of release %s, on one Redis with this one',
  (commit) => {
    const folder = `dist/releases/${commit}`;
    let released;
    beforeAll(async () => {
      mkdirSync(folder, { recursive: true });
      execSync(`git archive ${commit} libs/rate-limiter/src | tar -x -C ${folder}`);
      const source = `../../${folder}/libs/rate-limiter/src`;
      released = {
        ...(await import(`${source}/index.js`)),
        ...(await import(`${source}/stores/redis/index.js`)),
      };
    });

    async function start(test, setup) {
      const [server, clock] = [await startRedis(), new ManualClock('2027-03-01T12:00:00Z')];
      const options = { url: server.url, clock, timeout: '20s', leaseTtl: '1y' };
      const store = new released.RedisStore(options);
      const imports = [released.RateLimiterModule.forRoot({ store, policies: { test } })];
      const module = Test.createTestingModule({ imports }).setLogger({
        log() {},
        warn() {},
        error() {},
      });
      const old = (await closeAfterTest(await module.compile()).init()).get(
        released.RateLimiterService,
      );
      const app = await serveOn(patientStore(options), { test }, setup);
      return {
        ...app,
        server,
        clock,
        oldService: old,
        old: old.policy('test'),
        current: app.limiter(),
      };
    }

    const IN_THE_RECORD = [
      fixedWindow('60/minute'),
      fixedWindow('900/month', { align: 'calendar' }),
      slidingWindow('50/minute'),
      tokenBucket('20/10s'),
    ];
    const OTHERS = [
      slidingLog('40/minute'),
      leakyBucket('20/second', { capacity: 9 }),
      concurrency(5),
    ];

    it.each([
      ['a plain script', IN_THE_RECORD],
      ['the general script', [...IN_THE_RECORD, ...OTHERS]],
    ])('shares every count, block and reset, under %s', async (_, limits) => {
      const { old, current, clock } = await start(limits);
      const { pick, between, chance } = randomFrom(20261231);
      const leases = [];
      const seen = new Set();
      for (let step = 0; step < 400; step++) {
        const [limiter, other] = chance(0.5) ? [old, current] : [current, old];
        const lease = await limiter.tryAcquire(KEY, { cost: between(1, 4) });
        seen.add(lease.reason);
        const shown = ({ quotas }) =>
          quotas.map((quota) => ({ ...quota, used: undefined, windowMs: undefined }));
        expect(shown(await other.peek(KEY))).toEqual(shown(lease));
        if (lease.acquired) leases.push(lease);
        if (chance(0.3)) await pick(leases)?.settle(between(0, 5));
        if (chance(0.5)) leases.shift()?.release();
        if (chance(0.02)) await limiter.block(KEY, '2s');
        if (chance(0.02)) await limiter.reset(KEY);
        await Promise.all([old.peek(KEY), current.peek(KEY)]);
        await clock.advance(between(0, 900));
      }
      expect(seen).toEqual(new Set([undefined, 'limit', 'blocked']));
    });

    it('keeps, and is not confused by, what this one adds to a record', async () => {
      const work = gate();
      @Controller()
      class Routes {
        @Get() @EnableRateLimiting('test') index() {
          return work.pass();
        }
      }
      const test = { limits: fixedWindow('4/20s'), queue: { limit: 1 }, refundIf: () => true };
      const { old, current, send } = await start(test, { controllers: [Routes] });
      const beforeReset = await current.acquire(KEY);
      await current.reset(KEY);
      const pending = send('/');
      await until(() => work.entered);
      watch(current.acquire(KEY, { cost: 4 }));
      await until(() => current.statistics().queued === 1);
      await current.peek(KEY);

      // The first release knows no queue across processes, so only its call passes the waiter.
      if (commit === RELEASES[0]) expect((await old.tryAcquire(KEY)).remaining).toBe(2);
      else await old.record(KEY, 1);
      await beforeReset.settle(0);
      expect((await old.peek(KEY)).remaining).toBe(2);
      work.open();
      await pending;
      await until(async () => (await old.peek(KEY)).remaining === 3);
    });

    if (commit === RELEASES[0]) return;

    it('shares overrides, pauses and alerts', async () => {
      const alerts = [];
      const limits = fixedWindow('10/day', { alertAt: 0.5 });
      const { old, current } = await start({
        limits,
        onAlert: ({ threshold }) => alerts.push(threshold),
      });
      for (const [key, one, other] of [
        ['a', old, current],
        ['b', current, old],
      ]) {
        await one.override({ key, scale: 2, for: '1h' });
        await until(async () => (await other.peek(key)).remaining === 20);
        await one.acquire(key, { cost: 10 });
        await until(() => alerts.length > 0);
        await other.acquire(key);
        await one.pause(key, '5s');
        expect([(await other.peek(key)).blockedMs, alerts.splice(0)]).toEqual([5000, [0.5]]);
        await other.unblock(key);
        expect((await one.tryAcquire(key)).remaining).toBe(8);
      }
    });

    it('puts back each count once beside this one, when Redis restarts empty', async () => {
      const { old, current, server, oldService, recovered } = await start(fixedWindow('100/day'));
      const keys = Array.from({ length: 20 }, (_, n) => `key${n}`);
      for (const [at, key] of keys.entries()) {
        for (const limiter of at % 2 ? [old, current] : [current, old]) {
          await limiter.acquire(key, { cost: 5 });
        }
      }
      let isOldBack = false;
      oldService.events.subscribe(({ type }) => (isOldBack ||= type === 'storeUp'));
      await server.restart();
      await Promise.all([recovered(), until(() => isOldBack)]);
      // Each key has one process's memory, of 5 or of 10, and never their sum.
      for (const key of keys) expect([90, 95]).toContain((await current.peek(key)).remaining);
    });
  },
);
