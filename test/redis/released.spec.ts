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
import { patientStore, serveOn, startRedis } from './support.js';

/** The release that brought format 1. It is taken from git, so a shallow clone won't do. */
const COMMIT = '5c036a4';
const FOLDER = `dist/releases/${COMMIT}`;
const KEY = '127.0.0.1';

describeWithRedis('a process of the first release, on one Redis with this one', () => {
  let released;
  beforeAll(async () => {
    mkdirSync(FOLDER, { recursive: true });
    execSync(`git archive ${COMMIT} libs/rate-limiter/src | tar -x -C ${FOLDER}`);
    const source = `../../${FOLDER}/libs/rate-limiter/src`;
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
    return { ...app, clock, old: old.policy('test'), current: app.limiter() };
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
    ['a shaped script', IN_THE_RECORD],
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
      const shown = ({ quotas }) => quotas.map((quota) => ({ ...quota, used: undefined }));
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

    expect((await old.tryAcquire(KEY)).remaining).toBe(2);
    await beforeReset.settle(0);
    expect((await old.peek(KEY)).remaining).toBe(2);
    work.open();
    await pending;
    await until(async () => (await old.peek(KEY)).remaining === 3);
  });
});
