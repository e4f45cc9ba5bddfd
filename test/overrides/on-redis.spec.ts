import { readFileSync } from 'node:fs';
import { Cluster, Redis } from 'ioredis';
import { byUser, fixedWindow } from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';
import {
  exhaust,
  forThisTest,
  ownClient,
  patientStore,
  scriptCalls,
  SHORT_TIMEOUT,
  startFleet,
  startOn,
  startRedis,
  startRelay,
} from '../support/redis.js';
import { describeWithRedis, startCluster } from '../support/redis-server.js';
import { until } from '../support/until.js';

const POLICY = { key: byUser(), limits: fixedWindow('2/day') };
const BOARD = 'sluice:v1:{0}:board:overrides';

const raise = (limiter, count, key = 'key', time = '1h') =>
  limiter.override({ key, counts: { test: count }, for: time });
const limitOf = async (limiter, key = 'key') => (await limiter.peek(key)).quotas[0].limit;
const allReach = (limiters, count, key?) =>
  until(async () =>
    (await Promise.all(limiters.map((each) => limitOf(each, key)))).every((it) => it === count),
  );
const startOnUrl = async (url, options?) =>
  startOn(patientStore({ url, ...options }), { test: POLICY });

describeWithRedis('overrides on Redis', () => {
  it('hold from the first call of an app that starts later', async () => {
    const { limiters, apps, stranger, clock } = await startFleet(1, POLICY);
    await raise(limiters[0], 5);
    await apps[0].app.close();
    await clock.advance('59m');
    const later = await stranger();
    expect(await exhaust(later)).toBe(5);
    await clock.advance('1m');
    expect(await limitOf(later)).toBe(2);
  });

  it('cost a call no script of their own', async () => {
    const { limiters, server } = await startFleet(1, POLICY);
    await raise(limiters[0], 20, 'key', '2d');
    await limiters[0].overrides();
    const before = await scriptCalls(server);
    await exhaust(limiters[0]);
    expect((await scriptCalls(server)) - before).toBe(21);
  });

  it('are stored as documented, with no key and with an expiry', async () => {
    const { limiters, server } = await startFleet(1, POLICY);
    await limiters[0].override({ key: 'alice', scale: 2, note: 'Import', for: '1h' });
    const id = 'id:ClBQCyo0Nf50cod-si1I1H.221360';
    const entry = JSON.parse(await server.cli('zrange', `${BOARD}:entries`, '0', '-1'));
    const [now, end] = ['12', '13'].map((hour) => Date.parse(`2027-03-01T${hour}:00Z`));
    expect(entry).toEqual([
      now * 1000,
      end,
      end,
      `test:${id}`,
      { policy: 'test', key: id, scale: 2, note: 'Import' },
    ]);
    expect(await server.cli('get', BOARD)).toMatch(/^\d+:1$/);
    expect(await server.cli('zscore', `${BOARD}:serials`, `test:${id}`)).toBe('1');
    expect(await server.cli('zscore', `${BOARD}:ends`, `test:${id}`)).toBe(String(end));
    for (const suffix of ['', ':entries', ':serials', ':ends']) {
      expect(Number(await server.cli('pttl', BOARD + suffix))).toBeGreaterThan(3_000_000);
    }
  });

  it('hold through an outage, and end in it on time', async () => {
    const { limiters, outage, clock } = await startFleet(2, POLICY);
    await raise(limiters[0], 5);
    await allReach(limiters, 5);
    await outage(async () => {
      expect(await exhaust(limiters[1])).toBe(5);
      expect(await limiters[1].overrides()).toHaveLength(1);
      await clock.advance('1h');
      expect(await limitOf(limiters[1])).toBe(2);
    });
  });

  it('are made in an outage too, and the latest of the fleet wins afterwards', async () => {
    const { limiters, outage, clock, stranger } = await startFleet(3, POLICY);
    await raise(limiters[0], 9, 'old');
    await outage(async () => {
      expect(await raise(limiters[2], 5)).toEqual({ stored: false });
      await raise(limiters[1], 7, 'undone');
      expect(await limitOf(limiters[2])).toBe(5);
      await clock.advance('1s');
      await raise(limiters[1], 6);
      expect(await limiters[2].clearOverride('undone')).toEqual({ stored: false });
      await limiters[2].clearOverride('old');
      await clock.advance('30m');
    });
    for (const limiter of limiters) await limiter.overrides();
    const all = [...limiters, await stranger()];
    await Promise.all([allReach(all, 6), allReach(all, 2, 'undone'), allReach(all, 2, 'old')]);
    expect(await all[3].overrides()).toMatchObject([
      { expiresAt: new Date('2027-03-01T13:00:01Z') },
    ]);
  });

  it('keep their order when Redis runs a change that it never answered', async () => {
    const server = await startRedis();
    const { limiter } = await startOnUrl(server.url, { timeout: SHORT_TIMEOUT });
    await raise(limiter(), 3);
    server.freeze();
    expect(await raise(limiter(), 5)).toEqual({ stored: false });
    expect(await limiter().clearOverride('key')).toEqual({ stored: false });
    server.thaw();
    await until(
      async () => !(await server.cli('zrange', `${BOARD}:entries`, '0', '-1')).includes('counts'),
    );
    expect(await limiter().overrides()).toEqual([]);
  });

  it('are not raised again by a write that a frozen Redis runs after a later one was made', async () => {
    const server = await startRedis();
    const relay = await startRelay(server);
    const options = { timeout: SHORT_TIMEOUT };
    const first = (await startOnUrl(server.url, options)).limiter();
    const second = (await startOnUrl(relay.url, options)).limiter();
    await raise(first, 3, 'other');
    relay.fail('down');
    server.freeze();
    await raise(first, 5);
    await first.overrides();
    await second.clearOverride('key');
    server.thaw();
    await until(async () => (await server.cli('zcard', `${BOARD}:entries`)) === '2');
    relay.mend();
    await allReach([first, second], 2);
  });

  it.each([[true], [false]])(
    'of an app that was cut off lose to a later one that is over (with one before: %s)',
    async (hadOne) => {
      const server = await startRedis();
      const relay = await startRelay(server);
      const clock = new ManualClock();
      const near = (await startOnUrl(server.url, { clock })).limiter();
      const far = (await startOnUrl(relay.url, { clock, timeout: SHORT_TIMEOUT })).limiter();
      if (hadOne) await raise(near, 3, 'key', '1d');
      relay.fail('down');
      expect(await raise(far, 500, 'key', '1d')).toEqual({ stored: false });
      await clock.advance('2s');
      await raise(near, 5, 'key', '5s');
      await clock.advance('1m');
      relay.mend();
      await until(async () => (await far.overrides()).length === 0);
      expect(await near.overrides()).toEqual([]);
    },
  );

  it('hold in an app that starts while Redis is full', async () => {
    const { limiters, server, stranger } = await startFleet(1, POLICY);
    await raise(limiters[0], 5);
    await server.cli('config', 'set', 'maxmemory', '1');
    const later = await stranger();
    expect(await exhaust(later)).toBe(5);
    expect(await raise(later, 7)).toEqual({ stored: false });
  });

  it('stay replaced by one that came and went while Redis was away', async () => {
    const server = await startRedis();
    const relay = await startRelay(server);
    const clock = new ManualClock();
    const near = (await startOnUrl(server.url, { clock, timeout: SHORT_TIMEOUT })).limiter();
    const far = (await startOnUrl(relay.url, { clock })).limiter();
    await raise(near, 5, 'key', '1d');
    await allReach([far], 5);
    relay.fail('down');
    await server.kill();
    await raise(near, 6, 'key', '1s');
    await clock.advance('1m');
    await server.restart();
    await until(async () => (await server.cli('zcard', `${BOARD}:entries`)) === '1');
    await clock.advance('2h');
    await raise(near, 7, 'other');
    relay.mend();
    await until(async () => (await far.overrides())[0]?.counts.test === 7);
    expect(await near.overrides()).toHaveLength(1);
  });

  it('end everywhere after more have been ended than Redis keeps word of', async () => {
    const { limiters, server } = await startFleet(2, POLICY);
    await raise(limiters[0], 5, 'key', '1m');
    await allReach(limiters, 5);
    await Promise.all(Array.from({ length: 20_050 }, (_, n) => limiters[0].clearOverride(n)));
    await limiters[0].clearOverride('key');
    await allReach(limiters, 2);
    expect(await server.cli('zcard', `${BOARD}:entries`)).toBe('20000');
  });

  it('are not put back by a store that was closed during a flush', async () => {
    const server = await startRedis();
    const store = patientStore({ url: server.url });
    const first = await startOn(store, { test: POLICY });
    await raise(first.limiter(), 5);
    await server.cli('client', 'kill', 'type', 'normal');
    await exhaust(first.limiter());
    await first.limiter().overrides();
    await first.app.close();
    await server.cli('flushall');
    expect(await (await startOn(store, { test: POLICY })).limiter().overrides()).toEqual([]);
  });

  it('are put back when Redis restarts empty, but not one that was ended', async () => {
    const { limiters, restart, stranger, server } = await startFleet(2, POLICY);
    await raise(limiters[0], 5);
    await raise(limiters[0], 5, 'ended');
    await allReach(limiters, 5, 'ended');
    await restart(() => limiters[1].clearOverride('ended'));
    await until(async () => (await server.cli('zcard', `${BOARD}:entries`)) === '2');
    const all = [...limiters, await stranger()];
    await Promise.all([allReach(all, 5), allReach(all, 2, 'ended')]);
  });

  it('are put back over an older snapshot', async () => {
    const { limiters, stranger, server } = await startFleet(1, POLICY);
    await raise(limiters[0], 5);
    await raise(limiters[0], 5, 'ended');
    await server.cli('save');
    await raise(limiters[0], 8);
    await limiters[0].clearOverride('ended');
    await server.kill();
    await server.restart();
    const all = [...limiters, await stranger()];
    await Promise.all([allReach(all, 8), allReach(all, 2, 'ended')]);
  });

  it.each(['entries', 'entries serials ends'])(
    'are put back when Redis evicts their %s',
    async (sets) => {
      const { limiters, stranger, server } = await startFleet(1, POLICY);
      await raise(limiters[0], 5);
      await server.cli('del', ...sets.split(' ').map((set) => `${BOARD}:${set}`));
      await allReach([await stranger(), ...limiters], 5);
    },
  );

  it('end with a flush, also if another is made at once', async () => {
    const { limiters, server } = await startFleet(2, POLICY);
    await raise(limiters[0], 5);
    await allReach(limiters, 5);
    await server.cli('flushall');
    await raise(limiters[0], 7, 'new');
    await Promise.all([allReach(limiters, 2), allReach(limiters, 7, 'new')]);
  });

  it('are not brought back by an app that was cut off while a shorter one came and went', async () => {
    const server = await startRedis();
    const relay = await startRelay(server);
    const clock = new ManualClock();
    const near = (await startOnUrl(server.url, { clock })).limiter();
    const far = (await startOnUrl(relay.url, { clock })).limiter();
    await raise(near, 5, 'key', '30d');
    await allReach([far], 5);
    relay.fail('down');
    await raise(near, 6, 'key', '1m');
    await clock.advance('2h');
    await raise(near, 7, 'other');
    relay.mend();
    await until(async () => (await far.overrides())[0]?.counts.test === 7);
    expect(await far.overrides()).toHaveLength(1);
    expect(await near.overrides()).toHaveLength(1);
  });

  it('reach an idle app whose connection has gone silent, with no outage', async () => {
    const server = await startRedis();
    const relay = await startRelay(server);
    const idle = await startOnUrl(relay.url, { timeout: SHORT_TIMEOUT });
    relay.silence();
    await raise((await startOnUrl(server.url)).limiter(), 5);
    await until(async () => (await idle.limiter().overrides()).length === 1);
    expect(idle.events).toEqual([]);
  });

  it('pass over entries that make no sense', async () => {
    const { limiters, server, stranger } = await startFleet(1, POLICY);
    await raise(limiters[0], 5);
    const entry = (id, value) => JSON.stringify([1, 9e12, 9e12, id, value]);
    const junk = [
      'junk',
      '[]',
      entry('a', 7),
      entry('test:*', { policy: 'test', scale: 'x' }),
      entry('b', { policy: 'test', key: '?', scale: 9 }),
    ];
    for (const text of junk) await server.cli('zadd', `${BOARD}:entries`, '0.5', text);
    const later = await stranger();
    expect(await later.overrides()).toHaveLength(1);
    expect([await limitOf(later), await limitOf(later, 'other')]).toEqual([5, 2]);
  });

  it('need no more than the documented rights', async () => {
    const server = await startRedis();
    const line = /^ACL SETUSER .*/m.exec(readFileSync('docs/production/redis.md', 'utf8'))[0];
    await server.cli(...line.split(' '));
    const url = server.url.replace('//', '//sluice:password@');
    const [one, other] = [(await startOnUrl(url)).limiter(), (await startOnUrl(url)).limiter()];
    for (const count of [4, 5]) expect(await raise(one, count)).toEqual({ stored: true });
    await allReach([other], 5);
    expect(await other.clearOverride('key')).toEqual({ stored: true });
    await allReach([one], 2);
  });

  it("work on a Cluster, and under a client's keyPrefix", async () => {
    const [cluster, server] = await Promise.all([forThisTest(startCluster()), startRedis()]);
    const options = { lazyConnect: true, keyPrefix: 'shop:' };
    for (const client of [new Cluster(cluster.nodes, options), new Redis(server.url, options)].map(
      ownClient,
    )) {
      const start = async () =>
        (await startOn(patientStore({ client }), { test: POLICY })).limiter();
      const limiters = [await start(), await start()];
      expect(await raise(limiters[0], 5)).toEqual({ stored: true });
      await allReach(limiters, 5);
    }
  });
});
