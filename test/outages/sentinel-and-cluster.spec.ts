import { jest } from '@jest/globals';
import { Cluster, Redis } from 'ioredis';
import { Cluster as Cluster5, Redis as Redis5 } from 'ioredis5';
import { concurrency, fixedWindow } from 'nestjs-sluice';
import { RedisStore } from 'nestjs-sluice/redis';
import {
  describeWithRedis,
  RedisServer,
  startCluster,
  startSentinel,
} from '../support/redis-server.js';
import { until } from '../support/until.js';
import {
  forThisTest,
  passes,
  remaining,
  startRelay,
  SHORT_TIMEOUT,
  startOn,
  traffic,
} from '../support/redis.js';

jest.setTimeout(60_000);

const LIMIT = 1_000_000;
const KEYS = Array.from({ length: 24 }, (_, n) => `key${n}`);
const policies = {
  // Refusing during the outage shows which calls Redis had confirmed.
  test: { limits: fixedWindow(`${LIMIT}/day`), onStoreFailure: 'reject' },
  permit: concurrency(1),
};

/** Starts an app that holds a permit and is under traffic. `check` is for after the failover. */
async function startUnderTraffic(client) {
  const prefix = `${client instanceof Redis || client instanceof Cluster ? 6 : 5}:`;
  const store = new RedisStore({ client, prefix, timeout: SHORT_TIMEOUT });
  const app = await startOn(store, policies);
  const permit = await app.limiter('permit').tryAcquire('key');
  const calls = traffic((n) => app.limiter().tryAcquire(KEYS[n % KEYS.length]));
  await calls.more(50);
  const eventsBefore = app.events.length;

  return async function check() {
    await until(() => app.events.length > eventsBefore);
    // Sentinel's announcement also cuts a connection that has already found the new master.
    await calls.more(20);
    await app.recovered();
    await calls.more(50);
    const leases = await calls.stop();
    const left = await Promise.all(KEYS.map((key) => remaining(app.limiter(), key)));
    const charged = left.reduce((sum, each) => sum + LIMIT - each, 0);

    expect(new Set(leases.map((lease) => lease.reason))).toEqual(new Set([undefined, 'storeDown']));
    expect(leases.slice(-KEYS.length).every((lease) => lease.acquired)).toBe(true);
    // Replication may lag, so a failover can lose charges. It can't make any up.
    expect(charged).toBeGreaterThan(75);
    expect(charged).toBeLessThanOrEqual(leases.filter((lease) => lease.acquired).length);
    expect(app.events.at(-1).type).toBe('storeUp');
    expect(await remaining(app.limiter('permit'))).toBe(0);
    permit.release();
    expect(await remaining(app.limiter('permit'))).toBe(1);
  };
}

/** Runs a scenario with a killed master and with a frozen one, side by side as both mostly wait. */
async function killedAndFrozen(scenario) {
  await Promise.all(['kill', 'freeze'].map(scenario));
}

describeWithRedis('a failover under traffic, on ioredis 5 and 6', () => {
  const viaSentinel = (options) =>
    Promise.all(
      [Redis, Redis5].map((Client) =>
        startUnderTraffic(new Client({ ...options, lazyConnect: true })),
      ),
    );

  it('follows Sentinel', () =>
    killedAndFrozen(async (fault) => {
      const { master, switched, options } = await forThisTest(startSentinel());
      const checks = await viaSentinel(options);
      await master[fault]();
      await switched();
      await Promise.all(checks.map((check) => check()));
    }));

  it('follows Sentinel while another is frozen, even from a client for replicas', async () => {
    const { master, sentinel, switched, options } = await forThisTest(
      startSentinel({ downAfterMs: 30_000 }),
    );
    const other = await forThisTest(
      RedisServer.start([`sentinel monitor main 127.0.0.1 ${master.port} 2`], ['--sentinel']),
    );
    const sentinels = [{ host: '127.0.0.1', port: other.port }, ...options.sentinels];
    const checks = await viaSentinel({ ...options, sentinels, role: 'slave' });
    other.freeze();
    await master.kill();
    // The announcement comes while the clients are still waiting for the frozen Sentinel.
    await sentinel.cli('sentinel', 'failover', 'main');
    await switched();
    await Promise.all(checks.map((check) => check()));
  });

  it('follows a Cluster', () =>
    killedAndFrozen(async (fault) => {
      const { servers, nodes } = await forThisTest(
        startCluster({ replicas: 1, nodeTimeoutMs: 1000 }),
      );
      const checks = await Promise.all(
        [Cluster, Cluster5].map((Client) =>
          startUnderTraffic(new Client(nodes, { lazyConnect: true })),
        ),
      );
      // Both apps have keys on every master.
      const roles = await Promise.all(servers.map((server) => server.isMaster()));
      await servers[roles.indexOf(true)][fault]();
      await Promise.all(checks.map((check) => check()));
    }));
});

describeWithRedis('a Cluster whose nodes are all replaced behind one address', () => {
  it('is found again, on ioredis 5 and 6', async () => {
    const [old, next] = await Promise.all(
      [1, 0].map((replicas) => forThisTest(startCluster({ replicas }))),
    );
    // ioredis 6 never connects to a replica, and so never learns that the replicas in its slot map are gone.
    const slotMap = () => old.servers[0].cli('cluster', 'slots');
    await until(async () => (await slotMap()).match(/127\.0\.0\.1/g).length === 6);
    const service = await startRelay(old.servers[0]);
    const apps = [];
    for (const Client of [Cluster, Cluster5]) {
      const client = new Client([service.url], { lazyConnect: true });
      const store = new RedisStore({ client, prefix: `${apps.length}:`, timeout: SHORT_TIMEOUT });
      apps.push(await startOn(store, { test: '5/day' }));
    }
    await Promise.all(old.servers.map((server) => server.kill()));
    await Promise.all(apps.map((app) => passes(app.limiter(), 1)));
    service.switchTo(next.servers[0]);

    for (const app of apps) {
      await app.recovered();
      expect(await app.limiter().peek('key')).toMatchObject({ remaining: 4, degraded: false });
    }
  });
});

describeWithRedis('a Cluster whose only seed has died', () => {
  it('is followed through a failover that takes longer than a silent client is kept', async () => {
    const { servers, nodes } = await forThisTest(
      startCluster({ replicas: 1, nodeTimeoutMs: 7000 }),
    );
    const client = new Cluster([nodes[0]], { lazyConnect: true });
    const app = await startOn(new RedisStore({ client, timeout: SHORT_TIMEOUT }), policies);
    await servers[0].kill();
    await Promise.all(KEYS.map((key) => app.limiter().tryAcquire(key)));
    expect(app.events).toMatchObject([{ type: 'storeDown' }]);
    await until(() => app.events.at(-1).type === 'storeUp', 40_000);
  });
});
