import { setImmediate, setTimeout } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { Redis as Redis5 } from 'ioredis5';
import { concurrency, fixedWindow } from 'nestjs-sluice';
import { RedisStore } from 'nestjs-sluice/redis';
import { PERSISTENT, describeWithRedis } from '../support/redis-server.js';
import { until } from '../support/until.js';
import { FAULTS } from './faults.js';
import {
  isImmediate,
  keysOf,
  ownClient,
  passes,
  patientStore,
  remaining,
  scriptCalls,
  SHORT_TIMEOUT,
  startOn,
  startRedis,
  startRelay,
} from '../support/redis.js';

const SOURCES = {
  'a URL': (url) => ({ url }),
  'a default client': (url) => ({ client: ownClient(new Redis(url)) }),
  'a default ioredis 5 client': (url) => ({ client: ownClient(new Redis5(url)) }),
};

async function start(policy, { config, timeout = SHORT_TIMEOUT } = {}) {
  const server = await startRedis(config);
  const app = await startOn(new RedisStore({ url: server.url, timeout }), { test: policy });
  return { server, app, limiter: app.limiter() };
}

async function killAndNotice(server, limiter) {
  await server.kill();
  await limiter.peek('other');
}

describeWithRedis('an outage', () => {
  describe.each(Object.keys(SOURCES))('with %s', (source) => {
    it.each(Object.keys(FAULTS))('is survived when Redis is %s', async (name) => {
      const fault = FAULTS[name];
      const server = await startRedis(PERSISTENT);
      const store = new RedisStore({ ...SOURCES[source](server.url), timeout: SHORT_TIMEOUT });
      const app = await startOn(store, { test: [fixedWindow('5/day'), fixedWindow('9/week')] });
      const limiter = app.limiter();
      await passes(limiter, 2);

      await fault.begin(server);
      expect(await passes(limiter, 1)).toEqual([true]);
      const during = passes(limiter, 4);
      expect(await isImmediate(during)).toBe(true);
      expect(await during).toEqual([true, true, false, false]);
      await fault.end(server);
      await app.recovered();

      // A frozen server still runs the one call that it had been sent, which counts once.
      expect((await limiter.peek('key')).quotas.map((quota) => quota.remaining)).toEqual([0, 4]);
      expect(app.storeLog()).toEqual([
        expect.stringMatching(fault.cause),
        expect.stringMatching(/^log: The store is back after \d+ ms/),
      ]);
      expect(app.events).toEqual([
        { type: 'storeDown', error: expect.objectContaining({ message: expect.any(String) }) },
        { type: 'storeUp', downMs: expect.any(Number) },
      ]);
    });

    it('does not begin when a reply is lost, and the call is charged once', async () => {
      const relay = await startRelay(await startRedis());
      const app = await startOn(patientStore(SOURCES[source](relay.url)), {
        test: [fixedWindow('5/day'), concurrency(1)],
      });
      await passes(app.limiter(), 1, 'other');

      relay.loseNextReply();
      expect(await passes(app.limiter(), 1)).toEqual([true]);

      const { quotas } = await app.limiter().peek('key');
      expect(quotas.map((quota) => quota.remaining)).toEqual([4, 0]);
      expect(app.events).toEqual([]);
    });

    // A server that is being killed can still take a connection, and so can a proxy in front of a dead one.
    it('ends although a connection is cut during its handshake', async () => {
      const relay = await startRelay(await startRedis());
      const app = await startOn(patientStore(SOURCES[source](relay.url)), { test: '5/day' });
      await passes(app.limiter(), 1);
      relay.loseNextReply('down');
      await passes(app.limiter(), 1);
      expect(app.events).toMatchObject([{ type: 'storeDown' }]);

      relay.mend();
      relay.loseNextReply();
      await app.recovered();

      expect(await app.limiter().peek('key')).toMatchObject({ remaining: 3, degraded: false });
    });
  });

  it('is logged once each time, however many calls and probes fail', async () => {
    const { server, app, limiter } = await start('1000/day');
    for (let outage = 0; outage < 2; outage++) {
      await FAULTS['out of memory'].begin(server);
      await Promise.all(Array.from({ length: 200 }, (_, n) => limiter.tryAcquire(`key${n}`)));
      const calls = await scriptCalls(server);
      await until(async () => (await scriptCalls(server)) >= calls + 2);
      await FAULTS['out of memory'].end(server);
      await app.recovered();
    }
    expect(app.logs.map((line) => line.split(':')[0])).toEqual(['error', 'log', 'error', 'log']);
  });

  it('makes ever fewer connections to a server that is read-only', async () => {
    const { server, limiter } = await start('5/day');
    await FAULTS['read-only'].begin(server);
    await passes(limiter, 1);
    await setTimeout(1000);
    const [, connections] = /total_connections_received:(\d+)/.exec(
      await server.cli('info', 'stats'),
    );
    expect(Number(connections)).toBeLessThan(60);
  });

  it('lasts while Redis takes plain writes but refuses scripts', async () => {
    const { server, app, limiter } = await start('5/day');
    await server.cli('acl', 'setuser', 'default', '-@scripting');
    await passes(limiter, 1);
    await until(
      async () => /NOPERM:count=[3-9]/.test(await server.cli('info', 'errorstats')),
      5000,
    );
    expect(app.storeLog()).toEqual([expect.stringContaining('NOPERM')]);

    await server.cli('acl', 'setuser', 'default', '+@all');
    await app.recovered();
  });

  it('ends by a new connection when the old one falls silent, and only then', async () => {
    const server = await startRedis();
    const [silent, cut] = [await startRelay(server), await startRelay(server)];
    const options = { timeout: SHORT_TIMEOUT };
    const policies = { test: '5/day' };
    const client = new Redis5(cut.url, { lazyConnect: true, connectionName: 'sound' });
    const sound = await startOn(new RedisStore({ client, prefix: 'sound:', ...options }), policies);
    const app = await startOn(new RedisStore({ url: silent.url, ...options }), policies);
    const soundConnection = async () =>
      /^id=\d+(?=.*name=sound)/m.exec(await server.cli('client', 'list'))[0];
    cut.loseNextReply();
    await passes(sound.limiter(), 1);
    const before = await soundConnection();

    await passes(app.limiter(), 1);
    silent.silence();
    await passes(app.limiter(), 1);
    await app.recovered();

    expect(await remaining(app.limiter())).toBe(3);
    expect(await soundConnection()).toBe(before);
  });

  it('is not what a blocked event loop is taken for', async () => {
    const { server, app, limiter } = await start('5/day');
    server.freeze();
    const pending = limiter.tryAcquire('key');
    await setImmediate();
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1200);
    await setTimeout(1);
    server.thaw();

    await pending;
    expect(await remaining(limiter)).toBe(4);
    expect(app.storeLog()).toEqual([]);
  });

  describe('at start-up', () => {
    it('lets the app start, and charges Redis once that is up', async () => {
      const server = await startRedis();
      await server.kill();
      const app = await startOn(patientStore({ url: server.url }), { test: '2/day' });
      expect(app.storeLog()).toEqual([expect.stringContaining('ECONNREFUSED')]);
      expect(await passes(app.limiter(), 3)).toEqual([true, true, false]);

      await server.restart();
      await app.recovered();
      expect(await app.limiter().peek('key')).toMatchObject({ remaining: 0, degraded: false });
      expect(await keysOf(server)).toHaveLength(1);
    });

    it('lets the app start while Redis is frozen', async () => {
      const server = await startRedis();
      server.freeze();
      const store = new RedisStore({ url: server.url, timeout: SHORT_TIMEOUT });
      const app = await startOn(store, { test: '2/day' });
      expect(await isImmediate(app.limiter().tryAcquire('key'))).toBe(true);
      server.thaw();
      await app.recovered();
      expect(await remaining(app.limiter())).toBe(1);
    });
  });

  describe('and concurrency permits', () => {
    it('holds one permit for a call that was granted one too late', async () => {
      const { server, app, limiter } = await start(concurrency(1));
      server.freeze();
      const local = await limiter.tryAcquire('key');
      server.thaw();
      await app.recovered();
      expect([local.acquired, await remaining(limiter)]).toEqual([true, 0]);
      local.release();
      expect(await remaining(limiter)).toBe(1);
    });

    it('counts a permit for as long as it is held, whoever granted it', async () => {
      const { server, app, limiter } = await start(concurrency(1), { config: PERSISTENT });
      const fromRedis = await limiter.tryAcquire('key');
      await killAndNotice(server, limiter);
      expect(await passes(limiter, 1)).toEqual([false]);
      fromRedis.release();
      const local = await limiter.tryAcquire('key');
      expect([local.acquired, await remaining(limiter)]).toEqual([true, 0]);

      await server.restart();
      await app.recovered();
      expect(await passes(limiter, 1)).toEqual([false]);
      local.release();
      expect(await remaining(limiter)).toBe(1);

      await killAndNotice(server, limiter);
      expect(await remaining(limiter)).toBe(1);
    });

    async function expectReleaseToOutlive(fault) {
      const { server, app, limiter } = await start([concurrency(1), '5/day']);
      const lease = await limiter.tryAcquire('key');
      await fault.begin(server);
      lease.release();
      await remaining(limiter, 'other');
      await passes(limiter, 1, 'other');
      await fault.end(server);
      await app.recovered();
      expect(await remaining(limiter)).toBe(1);
    }

    it('gives back a permit whose release finds Redis full', () =>
      expectReleaseToOutlive(FAULTS['out of memory']));

    it('gives back a permit whose release finds Redis read-only', () =>
      expectReleaseToOutlive(FAULTS['read-only']));

    it('puts held permits back into a Redis that lost them', async () => {
      const { server, app, limiter } = await start(concurrency(2));
      const lease = await limiter.tryAcquire('key');
      await killAndNotice(server, limiter);
      await server.restart();
      await app.recovered();
      expect(await remaining(limiter)).toBe(1);
      lease.release();
      expect(await remaining(limiter)).toBe(2);
    });
  });

  describe('and corrections', () => {
    const budget = fixedWindow('1000/day');

    it.each(['frozen', 'out of memory', 'read-only'])(
      'makes a settlement once if it is the call that finds Redis %s',
      async (name) => {
        const { server, app, limiter } = await start(budget);
        const lease = await limiter.tryAcquire('key', { cost: 100 });
        await FAULTS[name].begin(server);
        await lease.settle(250);
        await FAULTS[name].end(server);
        await app.recovered();
        expect(await remaining(limiter)).toBe(750);
      },
    );

    it('does not repeat a settlement whose reply was lost', async () => {
      const relay = await startRelay(await startRedis());
      const app = await startOn(patientStore({ url: relay.url }), { test: budget });
      const lease = await app.limiter().tryAcquire('key', { cost: 100 });
      relay.loseNextReply();
      await lease.settle(250);
      expect(await remaining(app.limiter())).toBe(750);
    });

    it('makes settlements, resets and blocks afterwards, in order', async () => {
      const { server, app, limiter } = await start(budget, { config: PERSISTENT });
      const take = (key) => limiter.tryAcquire(key, { cost: 100 });
      const [more, less, wiped] = await Promise.all(['more', 'less', 'wiped'].map(take));
      await killAndNotice(server, limiter);

      await more.settle(300);
      await less.settle(10);
      await wiped.settle(500);
      await limiter.block('wiped', '1h');
      await limiter.reset('wiped');
      await limiter.reset('blocked');
      await limiter.block('blocked', '1h');
      await limiter.block('briefly', '1ms');
      await (await take('local')).settle(400);
      expect((await take('blocked')).reason).toBe('blocked');
      expect(await remaining(limiter, 'local')).toBe(600);
      await server.restart();
      await app.recovered();

      const other = await startOn(patientStore({ url: server.url }), { test: budget });
      const keys = ['more', 'less', 'wiped', 'blocked', 'briefly', 'local'];
      const left = await Promise.all(keys.map((key) => remaining(other.limiter(), key)));
      expect(left).toEqual([700, 990, 1000, 0, 1000, 600]);
      expect((await other.limiter().tryAcquire('blocked')).retryAfterMs).toBeLessThan(3_600_000);
    });

    it('keeps any number of them for one key', async () => {
      const { server, app, limiter } = await start(fixedWindow('100000/day'), { timeout: '20s' });
      const leases = await Promise.all(
        Array.from({ length: 10_005 }, () => limiter.tryAcquire('key')),
      );
      await FAULTS['out of memory'].begin(server);
      await passes(limiter, 1, 'other');
      await Promise.all(leases.map((lease) => lease.settle(2)));
      await FAULTS['out of memory'].end(server);
      await app.recovered();

      expect(await remaining(limiter)).toBe(100_000 - 2 * 10_005);
    });

    it('says for how many keys they are lost if the app closes first', async () => {
      const { server, app, limiter } = await start(budget);
      await killAndNotice(server, limiter);
      await limiter.reset('a');
      await limiter.block('b', '1h');
      await app.app.close();
      expect(app.logs.at(-1)).toMatch(/^warn: .*lost: 2/);
    });
  });
});
