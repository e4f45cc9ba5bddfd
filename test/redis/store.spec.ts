import { once } from 'node:events';
import { inspect } from 'node:util';
import { Controller, Get } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { Redis } from 'ioredis';
import { Redis as Redis5 } from 'ioredis5';
import {
  byUser,
  concurrency,
  EnableRateLimiting,
  fixedWindow,
  leakyBucket,
  RateLimiterModule,
  RateLimiterService,
  shared,
  slidingLog,
  slidingWindow,
  tokenBucket,
} from 'nestjs-sluice';
import { RedisStore } from 'nestjs-sluice/redis';
import { closeAfterTest } from '../support/app.js';
import { describeWithRedis, RedisServer } from '../support/redis-server.js';
import { until } from '../support/until.js';
import {
  keysOf,
  ownClient,
  passes,
  patientStore,
  remaining,
  scriptCalls,
  serveOn,
  startOn,
  startRedis,
} from '../support/redis.js';

const EVERY_ALGORITHM = [
  fixedWindow('2/day'),
  slidingWindow('2/day'),
  slidingLog('2/day'),
  tokenBucket('2/day'),
  leakyBucket('1/day', { capacity: 2 }),
  concurrency(2),
];

@Controller()
class Routes {
  @Get() @EnableRateLimiting(['user', 'token']) get() {}
}

describe('the options of RedisStore', () => {
  const url = 'redis://127.0.0.1';

  it.each([
    [{}, /url/],
    [{ url, client: {} }, /not both/],
    [{ client: url }, /from ioredis/],
    [{ url: 'http://:secret@127.0.0.1' }, /redis:\/\/host:port/],
    [{ url: 'redis://:secret@127.0.0.1/cache' }, /database number/],
    [{ url: 'redis://:secret%@127.0.0.1' }, /percent-encoded/],
    [{ url, timeout: 250 }, /timeout.*unit/],
    [{ url, timeout: '2m' }, /up to a minute/],
    [{ url, prefix: 'a{}' }, /prefix/],
    [{ client: new Redis({ keyPrefix: 'a{}', lazyConnect: true }) }, /keyPrefix/],
    [{ client: new Redis({ keyPrefix: '{', lazyConnect: true }), prefix: '}' }, /keyPrefix/],
    [{ url, ttl: '1s' }, /ttl/],
  ])('refuse mistake %#', (options, message) => {
    expect(() => new RedisStore(options)).toThrow(message);
    expect(() => new RedisStore(options)).not.toThrow(/secret/);
  });
});

describeWithRedis('RedisStore', () => {
  let server;
  beforeAll(async () => (server = await RedisServer.start()));
  beforeEach(() => server.cli('flushall'));
  afterAll(() => server.stop());

  const start = (policy) => startOn(patientStore({ url: server.url }), { test: policy });
  const connections = async () => (await server.cli('client', 'list')).split('\n').length - 1;

  it('counts the very first call in Redis, and does not notice SCRIPT FLUSH', async () => {
    const app = await start('3/day');
    await passes(app.limiter(), 1);
    expect(await keysOf(server)).toHaveLength(1);
    await server.cli('script', 'flush');
    expect(await passes(app.limiter(), 3)).toEqual([true, true, false]);
    expect(app.storeLog()).toEqual([]);
  });

  it('sends the decisions of one turn as one script call, with the results of one by one', async () => {
    const limiter = (await start(['3/day', '100/week'])).limiter();
    const before = await scriptCalls(server);
    const leases = await Promise.all([...'aaaaabcdefghij'].map((key) => limiter.tryAcquire(key)));
    expect((await scriptCalls(server)) - before).toBe(1);
    expect(leases.map((lease) => (lease.acquired ? lease.remaining : '-')).join('')).toBe(
      '210--222222222',
    );
  });

  it('serves a waiter when another app releases', async () => {
    const policy = { key: shared(), limits: concurrency(1), queue: { limit: 1 } };
    const [holder, waiter] = [(await start(policy)).limiter(), (await start(policy)).limiter()];
    const held = await holder.acquire();
    const waiting = waiter.acquire();
    await until(() => waiter.statistics().queued === 1);
    held.release();
    expect((await waiting).acquired).toBe(true);
    expect(await remaining(holder)).toBe(0);
  });

  it('gives every key an expiry', async () => {
    const limiter = (await start({ limits: EVERY_ALGORITHM, blockFor: '1h' })).limiter();
    await (await limiter.tryAcquire('settled')).settle(5);
    await (await limiter.tryAcquire('refunded')).settle(0);
    (await limiter.tryAcquire('released')).release();
    await passes(limiter, 2, 'rejected');
    await passes(limiter, 1, 'reset');
    await limiter.reset('reset');
    await limiter.block('blocked', '1h');

    const [, keys, expires] = /keys=(\d+),expires=(\d+)/.exec(await server.cli('info', 'keyspace'));
    expect(Number(keys)).toBeGreaterThan(10);
    expect(expires).toBe(keys);
  });

  it('lets a policy change its algorithm or window under the same name', async () => {
    const changed = [
      fixedWindow('2/week'),
      slidingWindow('2/day', { segments: 3 }),
      slidingLog('2/week'),
    ];
    for (const limit of [...EVERY_ALGORITHM, ...changed]) {
      const app = await start({ ...limit, name: 'same' });
      const outcome =
        limit.algorithm === 'leakyBucket' ? [true, false, false] : [true, true, false];
      expect(await passes(app.limiter(), 3)).toEqual(outcome);
      expect(app.storeLog()).toEqual([]);
    }
  });

  it('never sends a user id or a key function’s value in the clear', async () => {
    const monitor = ownClient(
      await ownClient(new Redis(server.url, { lazyConnect: true })).monitor(),
    );
    let heard = '';
    monitor.on('monitor', (_time, args) => (heard += args.join(' ')));
    const limits = [slidingLog('1/day'), concurrency(1)];
    const app = await serveOn(
      patientStore({ url: server.url }),
      {
        user: { key: byUser(), limits },
        token: { key: (ctx) => ctx.request.headers.token, stage: 'afterAuth', limits },
      },
      {
        controllers: [Routes],
        configure: (nest) =>
          nest.use((request, _response, next) => {
            request.user = { id: 'secret-user' };
            next();
          }),
      },
    );
    expect(await app.statuses(2, '/', { headers: { token: 'secret-token' } })).toEqual([200, 429]);
    await app.limiter('token').block(['secret', 'pair'], '1h');
    await app.limiter('token').block('192.0.2.1', '1h');
    await server.cli('echo', 'the end');
    await until(() => heard.includes('the end'));

    expect(heard).toMatch(/\{user:id:.*\{token:id:/s);
    expect(heard).not.toMatch(/secret|192\.0\.2\.1/);
  });

  describe('among corrupt values', () => {
    const limits = [fixedWindow('2/day'), slidingLog('2/day'), concurrency(2)];
    const CORRUPTIONS = {
      'a junk string': (key) => ['set', key, 'junk'],
      'an empty string': (key) => ['set', key, ''],
      'MessagePack cut short': (key) => ['set', key, Buffer.from('83a166', 'hex')],
      'MessagePack of another shape': (key) => [
        'set',
        key,
        Buffer.from('82a5626c6f636b91a178a16101', 'hex'),
      ],
      'a list': (key) => ['rpush', key, 'junk'],
      'a hash': (key) => ['hset', key, 'sum', 'junk'],
      'a junk ledger': (key) => ['zadd', key, 1, 'junk', 9e12, 'more:junk'],
      'a ledger with a wrong sum': (key) => ['zadd', key, 7, 'sum', 1, 'junk:x'],
    };

    it('a ledger with an infinite sum fails nobody', async () => {
      const app = await start(concurrency(2));
      const key = 'sluice:v1:{test:ip:192.0.2.1}:c0u';
      await server.cli('zadd', key, '-inf', 'sum', 1, `a:${'9'.repeat(400)}`);
      await passes(app.limiter(), 1, '192.0.2.1');
      expect(app.storeLog()).toEqual([]);
    });

    describe.each([
      ['a record', /\}$/],
      ['a log’s ledger', /\}:l/],
      ['a concurrency ledger', /\}:c/],
    ])('in place of %s', (_, pattern) => {
      it.each(Object.keys(CORRUPTIONS))('%s fails nobody', async (name) => {
        const redis = ownClient(new Redis(server.url));
        const app = await start(limits);
        const limiter = app.limiter();
        const held = await limiter.tryAcquire('192.0.2.1');
        const key = (await keysOf(server)).find((each) => pattern.test(each));
        await redis.del(key);
        await redis.call(...CORRUPTIONS[name](key));

        const [before, corrupt, after] = await Promise.all([
          limiter.tryAcquire('before'),
          limiter.tryAcquire('192.0.2.1'),
          limiter.tryAcquire('after'),
          held.settle(0),
          held.release(),
        ]);

        expect(app.storeLog()).toEqual([]);
        expect([before.remaining, corrupt.acquired, after.remaining]).toEqual([1, true, 1]);
        expect(await remaining(limiter, 'before')).toBe(1);
      });
    });
  });

  describe.each([
    ['ioredis 6', Redis],
    ['ioredis 5', Redis5],
  ])('with the app’s own %s client', (_, Client) => {
    it('uses its database and its keyPrefix, once, and leaves it open', async () => {
      const client = ownClient(
        new Client(server.url, { keyPrefix: 'app:', db: 2, stringNumbers: true }),
      );
      await once(client, 'ready');
      const app = await startOn(patientStore({ client, prefix: 'rl:' }), {
        test: [slidingLog('2/day'), concurrency(5)],
      });
      expect(await passes(app.limiter(), 3, '192.0.2.1')).toEqual([true, true, false]);
      expect(await keysOf(server, '-n', 2)).toEqual([
        'app:rl:v1:{test:ip:192.0.2.1}',
        'app:rl:v1:{test:ip:192.0.2.1}:c0u',
        'app:rl:v1:{test:ip:192.0.2.1}:l86400000',
      ]);

      await app.app.close();
      expect(await client.ping()).toBe('PONG');
      await until(async () => (await connections()) === 1);
    });
  });

  describe('used by several apps', () => {
    const policies = { test: '5/day' };

    it('serves them one after another, and disconnects in between', async () => {
      const store = patientStore({ url: server.url });
      for (const left of [4, 3, 2]) {
        const app = await startOn(store, policies);
        expect((await app.limiter().tryAcquire('key')).remaining).toBe(left);
        await app.app.close();
        await until(async () => (await connections()) === 0);
      }
    });

    it('stays open for one when another closes twice, or without having started', async () => {
      const store = patientStore({ url: server.url });
      const [staying, leaving] = [await startOn(store, policies), await startOn(store, policies)];
      await leaving.app.close();
      await leaving.app.close();
      const imports = [RateLimiterModule.forRoot({ store, policies })];
      await (await Test.createTestingModule({ imports }).compile()).close();
      await passes(staying.limiter(), 1);
      expect(staying.events).toEqual([]);
    });

    it('serves a testing module that is never initialised', async () => {
      const store = patientStore({ url: server.url });
      await (await startOn(store, policies)).app.close();
      const imports = [RateLimiterModule.forRoot({ store, policies })];
      const module = closeAfterTest(await Test.createTestingModule({ imports }).compile());
      await passes(module.get(RateLimiterService).policy('test'), 1);
      expect(await keysOf(server)).toHaveLength(1);
    });
  });

  it('gives back a permit that is granted as the app closes', async () => {
    const app = await start(concurrency(1));
    await Promise.all([app.limiter().tryAcquire('key'), app.app.close()]);
    expect(await keysOf(server)).toEqual([]);
  });

  it('logs a wrong password as the cause, and never the password', async () => {
    const guarded = await startRedis(['requirepass right']);
    const store = patientStore({ url: `redis://:secret@127.0.0.1:${guarded.port}` });
    const app = await startOn(store, { test: '5/day' });
    expect(app.storeLog()).toEqual([expect.stringContaining('WRONGPASS')]);
    expect(inspect([store, app.logs], { depth: null })).not.toContain('secret');

    await guarded.cli('-a', 'right', 'config', 'set', 'requirepass', 'secret');
    await app.recovered();
  });
});
