import { Controller, Get } from '@nestjs/common';
import { Redis } from 'ioredis';
import {
  byUser,
  concurrency,
  EnableRateLimiting,
  fixedWindow,
  leakyBucket,
  shared,
  slidingLog,
  slidingWindow,
  tokenBucket,
} from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';
import { describeWithRedis } from '../support/redis-server.js';
import { keysOf, ownClient, patientStore, serveOn, startOn, startRedis } from '../support/redis.js';

// If one of these tests fails, running apps would lose their counts in an upgrade: see
// docs/contributors/redis-format.md before changing a value here.

const T = 1_800_000_000_000;
const RECORD = 'sluice:v1:{test:ip:192.0.2.1}';

const limits = [
  fixedWindow('10/minute'),
  slidingWindow('10/minute', { segments: 3 }),
  slidingLog('10/minute'),
  tokenBucket('10/minute'),
  leakyBucket('1/minute', { capacity: 9 }),
  concurrency(10),
];

/** MessagePack entries of the record, after 4 permits were taken at T and 3 at T + 25 s. */
const ENTRIES = {
  f60000: 'a666363030303092cf000001a3185d3a6007', // [T + 60000, 7]
  s60000x3: 'a8733630303030783397cf000001a3185d888007cf000001a3185c500001030400', // [T + 80000, 7, T, 1, 3, 4, 0]
  l60000: 'a66c363030303091cf000001a3185d9c08', // [T + 85000]
  t60000: 'a674363030303095cf000001a3185cf7f803cf000001a3185cb1a800cf000001a3185cb1a8', // [T + 43000, 3, T + 25000, 0, T + 25000]
  k60000: 'a66b363030303095cf000001a31862b8a007cf000001a3185cb1a8cd61a8cf000001a3185c5000', // [T + 420000, 7, T + 25000, 25000, T]
};
const LOG = [-7, 'sum', T + 60_000, `${T + 60_000}:4`, T + 85_000, `${T + 85_000}:3`];

const mapOf = (entries) =>
  Buffer.from((0x80 + entries.length).toString(16) + entries.join(''), 'hex');

@Controller()
class Orders {
  @Get() @EnableRateLimiting('route') list() {}
}

describeWithRedis('the stored format, version 1', () => {
  async function start(policy, at) {
    const server = await startRedis();
    const clock = new ManualClock(at);
    const app = await startOn(patientStore({ url: server.url, clock }), { test: policy });
    return { clock, limiter: app.limiter(), redis: ownClient(new Redis(server.url)) };
  }

  it('opens whole', async () => {
    const { limiter, redis, clock } = await start(limits, T + 26_000);
    await redis.set(RECORD, mapOf(Object.values(ENTRIES)));
    await redis.zadd(`${RECORD}:l60000`, ...LOG);
    await redis.zadd(`${RECORD}:c0u`, -2, 'sum', T + 30_000, 'p.0:1', T + 55_000, 'p.1:1');
    const read = async () =>
      (await limiter.peek('192.0.2.1')).quotas.map((quota) => [quota.remaining, quota.resetMs]);

    expect(await read()).toEqual([
      [3, 34_000],
      [3, 34_000],
      [3, 34_000],
      [7, 5000],
      [3, 34_000],
      [8, 0],
    ]);
    await clock.advance(35_000);
    expect(await read()).toEqual([
      [10, 0],
      [7, 19_000],
      [7, 24_000],
      [10, 0],
      [4, 59_000],
      [10, 0],
    ]);
  });

  it('opens a block', async () => {
    const { limiter, redis } = await start('1/day', T);
    await redis.set(RECORD, mapOf(['a5626c6f636b91cf000001a3185daf90'])); // block: [T + 90000]
    expect(await limiter.tryAcquire('192.0.2.1')).toMatchObject({
      reason: 'blocked',
      retryAfterMs: 90_000,
    });
  });

  it('is what gets written', async () => {
    const { limiter, redis, clock } = await start(limits, T);
    const lease = await limiter.tryAcquire('192.0.2.1', { cost: 4 });
    await clock.advance(25_000);
    await lease.settle(7);

    // A map's entries come in no fixed order.
    const record = await redis.getBuffer(RECORD);
    for (const entry of Object.values(ENTRIES)) expect(record.toString('hex')).toContain(entry);
    expect(record).toHaveLength(mapOf(Object.values(ENTRIES)).length);
    const scoresAndMembers = async (key) => {
      const flat = (await redis.zrange(key, 0, -1, 'WITHSCORES')).flat();
      return flat.map((_, at) => (at % 2 ? flat[at - 1] : Number(flat[at + 1])));
    };
    expect(await scoresAndMembers(`${RECORD}:l60000`)).toEqual(LOG);
    expect(await scoresAndMembers(`${RECORD}:c0u`)).toEqual([
      -1,
      'sum',
      expect.any(Number),
      expect.stringMatching(/^[\w-]{12}\.0:1$/),
    ]);
  });

  it('has every number in its widest form, where a plain call wrote it', async () => {
    const { limiter, redis } = await start(limits[0], T);
    await limiter.tryAcquire('192.0.2.1', { cost: 7 });
    expect(await redis.getBuffer(RECORD)).toEqual(
      mapOf(['a666363030303092cf000001a3185d3a60cf0000000000000007']),
    );
  });

  it('names limits by their shape', async () => {
    const { limiter, redis } = await start(
      [
        fixedWindow('5/month', { align: 'calendar' }),
        fixedWindow('5/day', { align: 'calendar', weighted: false }),
        tokenBucket('5/second', { name: 'a b' }),
      ],
      T,
    );
    await limiter.tryAcquire('192.0.2.1');
    const record = (await redis.getBuffer(RECORD)).toString('latin1');
    for (const id of ['f1moa', 'f86400000au', 't1000:a%20b']) {
      expect(record).toContain(String.fromCharCode(0xa0 + id.length) + id);
    }
  });

  it('has a unit in its id, no anchor or zone, and its alerts beside it', async () => {
    const options = { unit: 'a b', name: 'plan', anchor: '2027-01-31', timeZone: 'Asia/Tokyo' };
    const limits = fixedWindow('5/month', { ...options, align: 'calendar', alertAt: 0.2 });
    const { limiter, redis } = await start({ limits, onAlert() {} }, T);
    await limiter.record('192.0.2.1', 1);
    const end = Date.parse('2027-01-31T00:00+09:00').toString(16).padStart(16, '0');
    const text = (id) => Buffer.from([0xa0 + id.length, ...Buffer.from(id)]).toString('hex');
    const record = (await redis.getBuffer(RECORD)).toString('hex');
    expect(record).toContain(`${text('f1moa+a%20b:plan')}92cf${end}01`);
    expect(record).toContain(`${text('alert:f1moa+a%20b:plan')}92cf${end}ce00030d40`);
  });

  it('names keys by policy, route, kind and key', async () => {
    const server = await startRedis();
    const app = await serveOn(
      patientStore({ url: server.url }),
      {
        address: '1/day',
        'log in': { key: byUser(), limits: slidingLog('1/day', { name: 'tries' }) },
        all: { key: shared(), limits: concurrency(1) },
        route: { limits: '1/day', perRoute: true },
      },
      { controllers: [Orders] },
    );
    await app.limiter('address').tryAcquire('192.0.2.1');
    await app.limiter('address').tryAcquire('2001:db8:1:2ff::1');
    await app.limiter('log in').tryAcquire('alice');
    await app.limiter('log in').block(['alice', 7], '1h');
    await app.limiter('all').tryAcquire();
    await app.send('/');

    expect(await keysOf(server)).toEqual([
      'sluice:v1:{address:ip:192.0.2.1}',
      'sluice:v1:{address:ip:2001:db8:1:200::}',
      'sluice:v1:{all:all:}:c0u',
      'sluice:v1:{log%20in:id:50a3YACymMZcwKfMHgpN7F}',
      'sluice:v1:{log%20in:id:ClBQCyo0Nf50cod-si1I1H}',
      'sluice:v1:{log%20in:id:ClBQCyo0Nf50cod-si1I1H}:l86400000:tries',
      'sluice:v1:{route/Orders.list:ip:127.0.0.1}',
    ]);
  });
});
