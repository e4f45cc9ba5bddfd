import { setTimeout } from 'node:timers/promises';
import { Redis } from 'ioredis';
import {
  byUser,
  concurrency,
  fixedWindow,
  shared,
  slidingLog,
  slidingWindow,
  tokenBucket,
} from 'nestjs-sluice';
import { RedisStore } from 'nestjs-sluice/redis';
import { ManualClock } from 'nestjs-sluice/testing';
import { describeWithRedis, startSentinel } from '../support/redis-server.js';
import { gate, until } from '../support/until.js';
import {
  exhaust,
  forThisTest,
  ownClient,
  passes,
  patientStore,
  SHORT_TIMEOUT,
  startFleet,
  startOn,
  startRedis,
  startRelay,
} from '../support/redis.js';

const MONTHLY = fixedWindow('100000/month', { align: 'calendar' });
const PLAN = { key: byUser(), limits: MONTHLY, reserve: 4096 };

const usedOf = async (limiter, key = 'key') =>
  (await limiter.peek(key)).quotas.map(({ used }) => used);
const types = ({ events }) => events.map(({ type }) => type);

/** Apps on one clock, each behind a relay of its own, as behind a hosted address. */
async function startHosted(count, policy, timeout = '20s') {
  const clock = new ManualClock('2027-03-01T12:00:00Z');
  let server = await startRedis();
  let replica;
  const start = (url) => startOn(new RedisStore({ url, clock, timeout }), { test: policy });
  const apps = [];
  while (apps.length < count) {
    const relay = await startRelay(server);
    apps.push({ ...(await start(relay.url)), relay });
  }
  /** Waits until each app has been to the server, and has sent it all that it owes. */
  const settle = async () => {
    for (const { limiter, events } of [...apps, ...apps]) {
      await until(async () => !(await limiter().peek('idle')).degraded);
      await until(() => events.length === 0 || events.at(-1).type === 'storeUp');
    }
  };
  return {
    apps,
    clock,
    settle,
    server: () => server,
    limiters: apps.map((app) => app.limiter()),
    stranger: async () => (await start(server.url)).limiter(),
    /** From now on, the replica gets nothing. */
    async lag() {
      await settle();
      replica = await forThisTest(server.laggingReplica());
    },
    async failOver(meanwhile?) {
      await settle();
      server = replica;
      for (const { relay } of apps) relay.switchTo(server);
      await meanwhile?.();
      await settle();
    },
    async evict(pattern) {
      await server.cli('del', ...(await server.cli('keys', pattern)).split('\n'));
    },
  };
}

describeWithRedis('a failover to a replica that lags', () => {
  it('leaves the usage that the replica has, whatever a process remembers', async () => {
    const { limiters, lag, failOver, stranger, apps } = await startHosted(2, PLAN);
    const [one, other] = limiters;
    const leases = [];
    while (leases.length < 20) leases.push(await other.acquire('key'));
    await (await one.acquire('key')).settle(100);
    for (const lease of leases) await lease.settle(100);
    await lag();
    await failOver();
    expect(await usedOf(await stranger())).toEqual([2100]);
    expect(apps.flatMap(types)).toEqual([]);
  });

  it('brings back no ban that was lifted', async () => {
    const { limiters, lag, failOver, stranger } = await startHosted(2, '1000/minute');
    await limiters[0].block('key', '30d');
    await limiters[1].unblock('key');
    await lag();
    await Promise.all(Array.from({ length: 40 }, (_, n) => limiters[0].tryAcquire(`other${n}`)));
    await failOver();
    expect((await (await stranger()).peek('key')).blockedMs).toBe(0);
  });

  describe.each([
    ['a reservation', PLAN, undefined],
    ['a cost', { limits: MONTHLY }, { cost: 4096 }],
  ])('with %s of 4,096 that is settled at 100', (_, policy, options) => {
    it.each([
      ['nothing', 3, 500 + 100],
      ['the settlement', 2, 500 + 100],
      ['the charge and the settlement', 1, 500],
    ])('bills what is left if it loses %s', async (_, stepsKept, billed) => {
      const { limiters, lag, failOver, stranger } = await startHosted(1, policy);
      let lease;
      const steps = [
        () => limiters[0].record('key', 500),
        async () => (lease = await limiters[0].acquire('key', options)),
        () => lease.settle(100),
      ];
      await steps
        .toSpliced(stepsKept, 0, lag)
        .reduce((done, step) => done.then(step), Promise.resolve());
      await failOver();
      expect(await usedOf(await stranger())).toEqual([billed]);
    });

    it('takes nothing off other usage for a settlement that is made as it reconnects', async () => {
      const { limiters, lag, failOver } = await startHosted(1, policy);
      await limiters[0].acquire('key', { cost: 5000 });
      await lag();
      const lease = await limiters[0].acquire('key', options);
      await failOver(() => lease.settle(100));
      expect(await usedOf(limiters[0])).toEqual([5000]);
    });

    it('takes nothing off other usage if it loses the charge while the call runs', async () => {
      const { limiters, lag, failOver } = await startHosted(1, policy);
      await limiters[0].acquire('key', { cost: 5000 });
      await lag();
      const lease = await limiters[0].acquire('key', options);
      await failOver();
      await lease.settle(100);
      expect(await usedOf(limiters[0])).toEqual([5000]);
    });
  });

  it('frees the permits that were released, and keeps those that are held', async () => {
    const { limiters, lag, failOver, stranger } = await startHosted(1, concurrency(4));
    const released = await limiters[0].acquire('released');
    await lag();
    released.release();
    await limiters[0].acquire('held');
    await failOver();
    const other = await stranger();
    expect([await usedOf(other, 'released'), await usedOf(other, 'held')]).toEqual([[0], [1]]);
  });

  it('counts nothing twice though the epoch has been evicted', async () => {
    const { limiters, lag, failOver, evict, stranger } = await startHosted(2, MONTHLY);
    for (const limiter of limiters) await limiter.acquire('key', { cost: 300 });
    await evict('*:marker');
    await lag();
    await failOver();
    expect(await usedOf(await stranger())).toEqual([600]);
  });
});

describeWithRedis('a planned Sentinel failover under load', () => {
  it('bills nobody more than they used, and leaves no permit taken', async () => {
    const { sentinel, switched, options } = await forThisTest(startSentinel());
    const policies = { test: PLAN, pool: { key: shared(), limits: concurrency(4) } };
    const start = () =>
      startOn(new RedisStore({ client: new Redis({ ...options, lazyConnect: true }) }), policies);
    const apps = [await start(), await start(), await start()];
    let [customers, isOver] = [0, false];
    const call = async (key, n) => {
      const lease = await apps[n % 3].limiter().acquire(key);
      await setTimeout(10 + 10 * n);
      await lease.settle(100);
    };
    const serve = async () => {
      const key = `customer${customers++}`;
      await Promise.all([0, 1, 2, 3, 4, 5].map((n) => call(key, n)));
    };
    const work = () =>
      apps[0]
        .limiter('pool')
        .run('', () => setTimeout(30))
        .catch(() => setTimeout(30));
    const load = [serve, serve, serve, work, work, work, work].map(async (step) => {
      while (!isOver) await step();
    });
    await until(() => customers > 10);
    await sentinel.cli('sentinel', 'failover', 'main');
    await switched();
    const atSwitch = customers;
    await until(() => customers > atSwitch + 30);
    isOver = true;
    await Promise.all(load);

    const auditor = await start();
    const keys = Array.from({ length: customers }, (_, n) => `customer${n}`);
    const bills = async () =>
      (await Promise.all(keys.map((key) => usedOf(auditor.limiter(), key)))).flat();
    await until(async () => Math.max(...(await bills())) === 600, 5000);
    await until(async () => (await usedOf(auditor.limiter('pool')))[0] === 0, 5000);
    expect((await bills()).slice(0, 5)).toEqual([600, 600, 600, 600, 600]);
  });
});

describeWithRedis('a restart from a backup', () => {
  it('keeps what the backup has, and adds only what was used in the outage', async () => {
    const { server, apps, limiters, restart, stranger } = await startFleet(2, MONTHLY);
    await limiters[0].record('key', 100);
    await server.cli('save');
    await limiters[1].record('key', 300);
    await restart(() => limiters[0].record('key', 20));
    expect(await usedOf(await stranger())).toEqual([120]);
    for (const app of apps) expect(types(app)).toEqual(['storeDown', 'storeUp']);
  });

  it('repeats no refund of a charge that the backup lacks, though its reply keys have expired', async () => {
    const { server, limiters, restart } = await startFleet(1, PLAN);
    await limiters[0].record('key', 50_000);
    await server.cli('del', ...(await server.cli('keys', '*:reply:*')).split('\n'));
    await server.cli('save');
    for (let n = 0; n < 5; n++) await (await limiters[0].acquire('key')).settle(100);
    await restart();
    expect(await usedOf(limiters[0])).toEqual([50_000]);
  });

  it('counts nothing twice if the backup has no epoch', async () => {
    const { server, limiters, restart, stranger } = await startFleet(2, MONTHLY);
    for (const limiter of limiters) await limiter.acquire('key', { cost: 300 });
    await server.cli('del', 'sluice:v1:{0}:marker');
    await server.cli('save');
    await restart();
    expect(await usedOf(await stranger())).toEqual([600]);
  });
});

describeWithRedis.each([
  ['the stale process first', [0, 1]],
  ['the stale process last', [1, 0]],
])('a recovery with %s', (_, order) => {
  const limits = [fixedWindow('50/day'), slidingWindow('50/day'), slidingLog('50/day')];

  /** Cuts both apps off, and lets them come back one after the other. */
  async function recoverInTurn({ apps }, steps) {
    for (const { relay, limiter } of apps) {
      await Promise.all([relay.fail('down'), limiter().peek('idle')]);
    }
    await steps();
    for (const at of order) await Promise.all([apps[at].relay.mend(), apps[at].recovered()]);
  }

  it.each(['reset', 'unblock'])(
    "keeps an empty server from getting back what another's %s ended",
    async (tool) => {
      const fleet = await startHosted(2, limits, SHORT_TIMEOUT);
      const [stale, fresh] = fleet.limiters;
      await stale.acquire('key', { cost: 9 });
      await stale.block('key', '30d');
      await fresh.peek('key');
      await fresh[tool]('key');
      await fleet.clock.advance('2h');
      await recoverInTurn(fleet, () => fleet.server().restart());
      const { blockedMs, quotas } = await (await fleet.stranger()).peek('key');
      const used = tool === 'reset' ? 0 : 9;
      expect([blockedMs, quotas.map((quota) => quota.used)]).toEqual([0, [used, used, used]]);
    },
  );

  it("gives an empty server the newest count, and what was used since, and a ban that one process doesn't know", async () => {
    const fleet = await startHosted(2, limits, SHORT_TIMEOUT);
    const [stale, fresh] = fleet.limiters;
    await stale.acquire('key', { cost: 9 });
    await fresh.acquire('key', { cost: 5 });
    await fresh.block('banned', '1d');
    await recoverInTurn(fleet, async () => {
      await fleet.server().restart();
      await Promise.all([
        stale.record('key', 1),
        fresh.record('key', 2),
        stale.record('banned', 1),
      ]);
    });
    const other = await fleet.stranger();
    expect(await usedOf(other)).toEqual([17, 17, 17]);
    expect((await other.peek('banned')).blockedMs).toBe(86_400_000);
  });

  it('leaves no lock-out that a stale count started on an empty server', async () => {
    const fleet = await startHosted(2, { limits: '2/hour', blockFor: '1d' }, SHORT_TIMEOUT);
    const [stale, fresh] = fleet.limiters;
    await passes(stale, 2);
    await fresh.reset('key');
    for (const { relay } of fleet.apps) relay.fail('down');
    await fleet.server().restart();
    for (const at of order) {
      await Promise.all([fleet.apps[at].relay.mend(), fleet.apps[at].recovered()]);
      if (at === 0) await stale.tryAcquire('key');
    }
    expect((await fresh.peek('key')).blockedMs).toBe(0);
  });

  it('keeps a ban that is made meanwhile, behind a longer one that a newer memory lifts', async () => {
    const fleet = await startHosted(2, '2/hour', SHORT_TIMEOUT);
    const [stale, fresh] = fleet.limiters;
    await stale.block('key', '1h');
    await fresh.reset('key');
    await fleet.clock.advance('1s');
    await recoverInTurn(fleet, () =>
      fleet
        .server()
        .restart()
        .then(() => stale.block('key', '30m')),
    );
    expect((await fresh.peek('key')).blockedMs).toBe(1_800_000);
  });

  it('keeps a lock-out that new calls have earned, whatever old memory comes after it', async () => {
    const fleet = await startHosted(2, { limits: '2/minute', blockFor: '1h' }, SHORT_TIMEOUT);
    await passes(fleet.limiters[order[1]], 1);
    await fleet.clock.advance('2m');
    for (const { relay } of fleet.apps) relay.fail('down');
    await fleet.server().restart();
    for (const at of order) {
      await Promise.all([fleet.apps[at].relay.mend(), fleet.apps[at].recovered()]);
      if (at === order[0]) await passes(fleet.limiters[at], 3);
    }
    expect((await fleet.limiters[0].peek('key')).blockedMs).toBe(3_600_000);
  });

  it('gives an empty server no log from before a reset, though its process has the newest record', async () => {
    const fleet = await startHosted(2, slidingLog('5/day'), SHORT_TIMEOUT);
    const [stale, fresh] = fleet.limiters;
    await passes(stale, 5);
    await fleet.clock.advance('1s');
    await fresh.reset('key').then(() => fresh.acquire('key'));
    await stale.unblock('key');
    await recoverInTurn(fleet, () => fleet.server().restart());
    expect((await usedOf(await fleet.stranger()))[0]).toBeLessThanOrEqual(1);
  });

  it('gives an empty server no estimate that a newer, empty memory lacks', async () => {
    const fleet = await startHosted(
      2,
      { limits: tokenBucket('9000/day'), reserve: 4096 },
      SHORT_TIMEOUT,
    );
    const [stale, fresh] = fleet.limiters;
    const lease = await fresh.acquire('key');
    await stale.peek('key');
    await lease.settle(0);
    await recoverInTurn(fleet, () => fleet.server().restart());
    expect(await usedOf(await fleet.stranger())).toEqual([0]);
  });

  /** Redis comes back empty, and a limiter that is still cut off from it records some use. */
  const recordAfterRestart = (fleet, limiter, cost) =>
    recoverInTurn(fleet, async () => {
      await fleet.server().restart();
      await limiter.record('key', cost);
    });

  it('keeps what was written back after a reset, of which only the other process knows', async () => {
    const fleet = await startHosted(2, MONTHLY, SHORT_TIMEOUT);
    const [stale, fresh] = fleet.limiters;
    await stale.record('key', 5);
    await fresh.reset('key');
    await fleet.clock.advance('1s');
    await recordAfterRestart(fleet, stale, 50);
    expect(await usedOf(await fleet.stranger())).toEqual([50]);
  });

  it("keeps what was written back, though the newest memory doesn't know the key's limits", async () => {
    const fleet = await startHosted(2, MONTHLY, SHORT_TIMEOUT);
    const [stale, fresh] = fleet.limiters;
    await stale.record('key', 5);
    await fresh.unblock('key');
    await recordAfterRestart(fleet, stale, 50);
    expect(await usedOf(await fleet.stranger())).toEqual([55]);
  });

  it('lets the later of a lock-out and a reset win', async () => {
    const fleet = await startHosted(2, { limits: '2/hour', blockFor: '1d' }, SHORT_TIMEOUT);
    const [stale, fresh] = fleet.limiters;
    await recoverInTurn(fleet, async () => {
      await passes(stale, 3);
      await fleet.clock.advance('3m');
      await fresh.reset('key');
    });
    expect(await (await fleet.stranger()).peek('key')).toMatchObject({
      remaining: 2,
      blockedMs: 0,
    });
  });
});

describeWithRedis('a process that is cut off alone', () => {
  it.each([
    ['a lock-out', (limiter) => passes(limiter, 3)],
    [
      'a ban after its own reset',
      (limiter) => limiter.reset('key').then(() => limiter.block('key', '1d')),
    ],
  ])('writes back no %s that another has reset since', async (_, ban) => {
    const { apps, limiters, clock } = await startHosted(
      2,
      { limits: '2/hour', blockFor: '1d' },
      SHORT_TIMEOUT,
    );
    apps[0].relay.fail('down');
    await limiters[0].peek('idle');
    await ban(limiters[0]);
    await clock.advance('3m');
    await limiters[1].reset('key');
    await clock.advance('5m');
    apps[0].relay.mend();
    await apps[0].recovered();
    expect(await limiters[1].peek('key')).toMatchObject({ remaining: 2, blockedMs: 0 });
  });

  it('keeps the ban that follows a reset which a frozen server ran late', async () => {
    const server = await startRedis();
    const app = await startOn(new RedisStore({ url: server.url, timeout: SHORT_TIMEOUT }), {
      test: '2/hour',
    });
    server.freeze();
    await app.limiter().reset('key');
    await app.limiter().block('key', '1d');
    server.thaw();
    await app.recovered();
    expect((await app.limiter().tryAcquire('key')).reason).toBe('blocked');
  });
});

describeWithRedis('in an outage', () => {
  it('remembered usage refuses a call, but locks nobody out', async () => {
    const policy = { limits: fixedWindow('5/15m'), blockFor: '1h' };
    const { limiters, outage } = await startFleet(2, policy);
    const [stale, fresh] = limiters;
    await passes(stale, 5);
    await fresh.reset('key');
    expect(await outage(() => passes(stale, 2))).toEqual([false, false]);
    expect(await stale.peek('key')).toMatchObject({ remaining: 5, blockedMs: 0 });
  });

  it("a spent log stays spent after a call under another of its policy's limits", async () => {
    const { limiters, outage } = await startFleet(1, '5/day');
    const [sms, mail] = ['sms', 'mail'].map((name) => ({ limits: slidingLog('5/day', { name }) }));
    await exhaust(limiters[0], 'key', sms);
    await limiters[0].acquire('key', mail);
    expect(await outage(() => exhaust(limiters[0], 'key', sms))).toBe(0);
  });

  it('work that outlasts an app which closed in it settles once Redis is back', async () => {
    const { server, apps, limiters, stranger } = await startFleet(1, PLAN);
    const work = gate();
    const running = limiters[0].run('key', (lease) => work.pass().then(() => lease.settle(100)));
    await until(() => work.entered);
    await server.cli('config', 'set', 'maxmemory', 1);
    await limiters[0].peek('idle');
    await apps[0].app.close();
    await server.cli('config', 'set', 'maxmemory', 0);
    await Promise.all([work.open(), running]);
    expect(await usedOf(await stranger())).toEqual([100]);
  });

  it('a process that a deploy has just brought gets all that its predecessor left', async () => {
    const { server, apps, limiters, stranger } = await startFleet(1, fixedWindow('1000/day'));
    await passes(limiters[0], 400);
    await apps[0].app.close();
    const successor = await stranger();
    await successor.acquire('key');
    await server.cli('config', 'set', 'maxmemory', 1);
    expect(await exhaust(successor)).toBe(599);
  });
});

describeWithRedis('a batch whose reply is gone', () => {
  it.each([
    ['had run', (relay) => relay.loseNextReply('down'), 5000 + 100],
    ['had not run', (relay) => relay.fail('deaf'), 5000 + 100 - 4096],
  ])('counts as run, which favours its caller if it %s', async (_, fail, billed) => {
    const { apps, limiters, evict, settle } = await startHosted(1, PLAN, SHORT_TIMEOUT);
    await limiters[0].record('key', 5000);
    fail(apps[0].relay);
    await (await limiters[0].acquire('key')).settle(100);
    await evict('*:reply:*');
    apps[0].relay.mend();
    await settle();
    expect(await usedOf(limiters[0])).toEqual([billed]);
  });

  it('is one that is over a minute old', async () => {
    const { server, limiters } = await startFleet(1, '5/day');
    await Promise.all(Array.from({ length: 200 }, (_, n) => limiters[0].tryAcquire(`key${n}`)));
    const redis = ownClient(new Redis(server.url));
    const lives = await Promise.all((await redis.keys('*:reply:*')).map((key) => redis.pttl(key)));
    expect(lives.length).toBeGreaterThan(1);
    expect(Math.max(...lives)).toBeLessThanOrEqual(60_000);
  });
});

describeWithRedis('a Redis that evicts keys', () => {
  it.each([
    [['maxmemory-policy volatile-lru'], 1],
    [['maxmemory-policy noeviction'], 0],
    [['maxmemory-policy volatile-lru', 'user default on nopass ~* +@all -info'], 0],
  ])('is named in the log once, if it says so: %j', async (config, lines) => {
    const server = await startRedis(config);
    const app = await startOn(patientStore({ url: server.url }), { test: '5/day' });
    await server.cli('client', 'kill', 'type', 'normal');
    await passes(app.limiter(), 1);
    expect(app.logs).toEqual(
      Array(lines).fill(expect.stringMatching(/^warn: .*volatile-lru.*resets quotas/)),
    );
  });
});
