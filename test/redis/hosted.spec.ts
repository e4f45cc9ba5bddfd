import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:tls';
import { Controller, Get } from '@nestjs/common';
import { Cluster, Redis } from 'ioredis';
import { Cluster as Cluster5, Redis as Redis5 } from 'ioredis5';
import {
  concurrency,
  EnableRateLimiting,
  RateLimiterHealthIndicator,
  shared,
  slidingLog,
} from 'nestjs-sluice';
import { RedisStore } from 'nestjs-sluice/redis';
import { ManualClock } from 'nestjs-sluice/testing';
import { describeWithRedis, startCluster } from '../support/redis-server.js';
import { until } from '../support/until.js';
import {
  afterTest,
  exhaust,
  forThisTest,
  keysOf,
  passes,
  patientStore,
  remaining,
  scriptCalls,
  serveOn,
  SHORT_TIMEOUT,
  startOn,
  startRedis,
} from '../support/redis.js';

const strict = (limits) => ({ limits, onStoreFailure: 'reject' });
const CLIENTS = [
  ['ioredis 6', Redis, Cluster],
  ['ioredis 5', Redis5, Cluster5],
];

@Controller()
class Orders {
  @Get() @EnableRateLimiting(['all', 'test']) list() {}
}

async function startOneNodeCluster(config = []) {
  const server = await startRedis([
    'cluster-enabled yes',
    'cluster-announce-ip 127.0.0.1',
    ...config,
  ]);
  await server.cli('cluster', 'addslots', ...Array(16_384).keys());
  await until(async () => (await server.cli('cluster', 'info')).includes('cluster_state:ok'));
  return server;
}

describeWithRedis('one address that enforces slots', () => {
  it('decides callers at once, and policies together, whatever the prefix', async () => {
    const server = await startOneNodeCluster();
    for (const prefix of ['sluice:', '{shop}:', 'a{b:', 'é}:']) {
      const app = await serveOn(
        patientStore({ url: server.url, prefix }),
        {
          all: { key: shared(), ...strict('3/day') },
          test: strict([slidingLog('1/day'), concurrency(1)]),
        },
        { controllers: [Orders] },
      );
      const leases = await Promise.all([...'abcabc'].map((key) => app.limiter().tryAcquire(key)));
      expect(leases.map(({ reason }) => reason ?? 'ok').join()).toBe('ok,ok,ok,limit,limit,limit');
      expect(await app.statuses(2, '/')).toEqual([200, 429]);
      expect([await remaining(app.limiter('all')), app.events]).toEqual([2, []]);
    }
  });
});

describeWithRedis.each(CLIENTS)('with %s', (_, Client, ClusterClient) => {
  const changePassword = async (server) => {
    await server.cli('acl', 'setuser', 'app', 'resetpass', '>new');
    await server.cli('client', 'kill', 'user', 'app');
  };
  const USER = ['user app on >old ~* +@all'];
  const credentials = { username: 'app', password: 'old' };

  it('a new password on the app’s client is followed', async () => {
    const server = await startRedis(USER);
    const client = new Client({ port: server.port, ...credentials, lazyConnect: true });
    const app = await startOn(patientStore({ client }), { test: strict('2/day') });
    await passes(app.limiter(), 1);
    client.options.password = 'new';
    await changePassword(server);
    expect([await passes(app.limiter(), 2), app.events]).toEqual([[true, false], []]);
  });

  it('so is one on its Cluster', async () => {
    const server = await startOneNodeCluster(USER);
    const client = new ClusterClient([{ host: '127.0.0.1', port: server.port }], {
      redisOptions: { ...credentials },
      lazyConnect: true,
    });
    const app = await startOn(patientStore({ client }), { test: strict('2/day') });
    await passes(app.limiter(), 1);
    client.options.redisOptions.password = 'new';
    await changePassword(server);
    expect([await passes(app.limiter(), 2), app.events]).toEqual([[true, false], []]);
  });

  it('a password that has become wrong is logged as the cause', async () => {
    const server = await startRedis(USER);
    const client = new Client({ port: server.port, ...credentials, lazyConnect: true });
    const app = await startOn(new RedisStore({ client, timeout: SHORT_TIMEOUT }), {
      test: '2/day',
    });
    await changePassword(server);
    await passes(app.limiter(), 1);
    expect(app.storeLog()).toEqual([expect.stringContaining('WRONGPASS')]);
  });

  it('a Cluster is found again if a node closes while its host name is looked up', async () => {
    const { servers, nodes } = await forThisTest(startCluster());
    for (const server of servers) {
      await server.cli('cluster', 'delslots', 0);
      await until(async () => (await server.cli('cluster', 'info')).includes('state:fail'));
    }
    let lookups = 0;
    const client = new ClusterClient([{ host: 'cluster.test', port: nodes[0].port }], {
      lazyConnect: true,
      dnsLookup: (_, done) => setTimeout(done, lookups++ ? 500 : 0, null, '127.0.0.1'),
    });
    // The store's copy of the client drops the failed Cluster. Frozen, its one connected node is slow to close.
    const duplicate = client.duplicate.bind(client);
    client.duplicate = (...args) =>
      duplicate(...args).once('disconnecting', () => servers.forEach((server) => server.freeze()));
    const app = await startOn(new RedisStore({ client, timeout: SHORT_TIMEOUT }), {
      test: '2/day',
    });
    await until(() => lookups > 1);
    for (const server of servers) server.thaw();
    await servers[0].cli('cluster', 'addslots', 0);
    await app.recovered();
  });

  it('a database that can’t be selected is an outage, and nothing goes to database 0', async () => {
    const server = await startRedis(['databases 2']);
    const client = new Client({ port: server.port, db: 5, lazyConnect: true });
    const app = await startOn(patientStore({ client }), { test: '2/day' });
    await passes(app.limiter(), 1);
    expect(app.storeLog()).toEqual([expect.stringMatching(/out of range.*SELECT/)]);
    expect(await server.cli('dbsize')).toBe('0');
  });

  it('a migrating slot affects only its own keys, which are charged afterwards', async () => {
    const { servers, nodes } = await forThisTest(startCluster());
    const client = new ClusterClient(nodes, { lazyConnect: true });
    const app = await startOn(patientStore({ client, timeout: SHORT_TIMEOUT }), {
      test: [slidingLog('3/day'), concurrency(9)],
    });
    const [limiter, key] = [app.limiter(), '192.0.2.1'];
    (await limiter.tryAcquire(key)).release();
    await limiter.peek(key);
    const slot = await servers[0].cli('cluster', 'keyslot', `{test:ip:${key}}`);
    const counts = await Promise.all(
      servers.map((it) => it.cli('cluster', 'countkeysinslot', slot)),
    );
    const from = servers[counts.findIndex(Number)];
    const to = servers.find((server) => server !== from);
    const [fromId, toId] = await Promise.all([from, to].map((it) => it.cli('cluster', 'myid')));
    await to.cli('cluster', 'setslot', slot, 'importing', fromId);
    await from.cli('cluster', 'setslot', slot, 'migrating', toId);

    expect(await exhaust(limiter, key)).toBe(2);
    expect((await limiter.peek(key)).degraded).toBe(true);
    expect(await exhaust(limiter, 'other')).toBe(3);
    expect((await limiter.peek('other')).degraded).toBe(false);

    const keys = (await from.cli('cluster', 'getkeysinslot', slot, 100)).split('\n');
    await from.cli('migrate', '127.0.0.1', to.port, '', 0, 5000, 'keys', ...keys);
    for (const server of [to, from]) await server.cli('cluster', 'setslot', slot, 'node', toId);
    await until(async () => {
      const { degraded, quotas } = await limiter.peek(key);
      return !degraded && quotas.map((quota) => quota.remaining).join() === '0,7';
    });
    expect(app.events).toEqual([]);
    expect(app.logs.join()).not.toContain(key);
  });

  it('a Cluster node that has given slots away and restarts empty gets its keys back, and no other counts twice', async () => {
    const { servers, nodes } = await forThisTest(startCluster());
    const client = new ClusterClient(nodes, { lazyConnect: true });
    const app = await startOn(patientStore({ client, timeout: SHORT_TIMEOUT }), { test: '5/day' });
    const keys = [...'abcdefghijklmnop'];
    await Promise.all(keys.map((key) => passes(app.limiter(), 2, key)));
    const [from, to] = await Promise.all([1, 2].map((at) => servers[at].cli('cluster', 'myid')));
    const reshard = [
      '--cluster-from',
      from,
      '--cluster-to',
      to,
      '--cluster-slots',
      20,
      '--cluster-yes',
    ];
    await servers[0].cli('--cluster', 'reshard', `127.0.0.1:${servers[0].port}`, ...reshard);
    await servers[1].restart();
    await until(() => app.events.some(({ type }) => type === 'storeReset'));
    await app.recovered();
    const peeks = await Promise.all(keys.map((key) => app.limiter().peek(key)));
    for (const peek of peeks) expect(peek).toMatchObject({ remaining: 3, degraded: false });
  });
});

describeWithRedis('a hosted server', () => {
  it('works without INFO, CLIENT, CONFIG and SCRIPT', async () => {
    const server = await startRedis(
      ['INFO', 'CLIENT', 'CONFIG', 'SCRIPT'].map((name) => `rename-command ${name} ""`),
    );
    const app = await startOn(patientStore({ url: server.url }), { test: strict('2/day') });
    expect([await passes(app.limiter(), 3), app.events]).toEqual([[true, true, false], []]);
    await server.restart();
    await app.recovered();
    expect(await remaining(app.limiter())).toBe(0);
  });

  it.each(['EVALSHA', 'TIME', 'ZINCRBY', 'ZSCORE'])(
    'that lacks %s is named with it, and no key',
    async (name) => {
      const server = await startRedis([`rename-command ${name} ""`]);
      const app = await startOn(patientStore({ url: server.url }), { test: slidingLog('2/day') });
      await passes(app.limiter(), 2, '192.0.2.1');
      expect(app.storeLog()[0]).toMatch(new RegExp(name, 'i'));
      expect(JSON.stringify([app.logs, app.events])).not.toContain('192.0.2.1');
      expect((await app.app.get(RateLimiterHealthIndicator).check('it')).it.store).toBe('down');
    },
  );

  it('that refuses one command is down once, until it allows it', async () => {
    const server = await startRedis(['user default on nopass ~* +@all -zadd']);
    const app = await startOn(patientStore({ url: server.url }), { test: concurrency(1) });
    (await app.limiter().tryAcquire('key')).release();
    const calls = await scriptCalls(server);
    await until(async () => (await scriptCalls(server)) > calls + 16);
    expect(app.events).toHaveLength(1);
    await server.cli('acl', 'setuser', 'default', '+zadd');
    await app.recovered();
  });

  it('is sent its name by SNI', async () => {
    const server = createServer({ SNICallback: (name, done) => done(new Error(name)) });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    afterTest(() => server.close());
    const refused = once(server, 'tlsClientError');
    const url = `rediss://localhost:${server.address().port}`;
    await startOn(patientStore({ url }), { test: '2/day' });
    expect((await refused)[0].message).toBe('localhost');
  });

  it('that is full takes no new log, even behind a release', async () => {
    const server = await startRedis();
    const app = await startOn(patientStore({ url: server.url }), {
      test: strict(slidingLog('5/day')),
      permit: concurrency(1),
    });
    const permit = await app.limiter('permit').tryAcquire('key');
    await server.cli('config', 'set', 'maxmemory', 1);
    permit.release();
    expect((await app.limiter().tryAcquire('key')).reason).toBe('storeDown');
    expect((await keysOf(server)).join()).not.toContain('{test:');
  });

  it('needs each right of the documented ACL, and no other', async () => {
    const [, rule] = /^ACL SETUSER (.*)$/m.exec(readFileSync('docs/production/redis.md', 'utf8'));
    const [user, ...rights] = rule.split(' ').filter((word) => !word.startsWith('>'));
    const server = await startRedis([`user ${user} >word ${rights.join(' ')}`]);
    const url = `redis://${user}:word@127.0.0.1:${server.port}/2`;
    const clock = new ManualClock();
    const start = (count) =>
      startOn(patientStore({ url, clock }), {
        test: strict([slidingLog(`${count}/hour`), concurrency(1)]),
      });
    const [app, lowered] = [await start(900), await start(450)];
    for (let n = 0; n < 70; n++) {
      (await app.limiter().tryAcquire('key', { cost: 12 })).release();
      await app.limiter().peek('key');
      await clock.advance('1m');
    }
    await passes(lowered.limiter(), 1);
    await passes((await start(440)).limiter(), 1);
    expect([app.events, lowered.events]).toEqual([[], []]);

    const used = await server.cli('info', 'commandstats');
    const unused = rights.filter(
      (it) => it[0] === '+' && !used.includes(`cmdstat_${it.slice(1)}:`),
    );
    expect(unused).toEqual([]);
    expect(rights.filter((it) => it.includes('@'))).toEqual([]);
  });
});
