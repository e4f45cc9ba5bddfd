import { Controller, Get } from '@nestjs/common';
import { Redis } from 'ioredis';
import { EnableRateLimiting, fixedWindow, slidingWindow, tokenBucket } from 'nestjs-sluice';
import { describeWithRedis } from '../support/redis-server.js';
import {
  ownClient,
  passes,
  patientStore,
  remaining,
  serveOn,
  startOn,
  startRedis,
} from '../support/redis.js';

@Controller()
class Orders {
  @Get() @EnableRateLimiting(['first', 'second', 'third']) list() {}
}

describeWithRedis('the scripts', () => {
  it('run each call once while the cache is flushed', async () => {
    const server = await startRedis();
    const redis = ownClient(new Redis(server.url));
    const start = () => startOn(patientStore({ url: server.url }), { test: fixedWindow('9/day') });
    const [app, other] = [await start(), await start()];
    const keys = Array.from({ length: 64 }, (_, n) => `key${n}`);
    const each = (call) => keys.map((key) => call(app.limiter(), key));
    for (let round = 0; round < 5; round++) {
      await redis.script('FLUSH');
      // Redis has the general script again, but not the plain one.
      await other.limiter().peek('other');
      const answers = [
        ...(await Promise.all(each((limiter, key) => limiter.tryAcquire(key)))),
        ...(await Promise.all(each((limiter, key) => limiter.peek(key)))),
      ];
      expect(new Set(answers.map((answer) => answer.remaining))).toEqual(new Set([8 - round]));
    }
    expect(app.events).toEqual([]);
  });

  it('decide a batch of several shapes, with a blocked key among them', async () => {
    const app = await startOn(patientStore({ url: (await startRedis()).url }), {
      fixed: fixedWindow('2/day'),
      both: [
        tokenBucket('3/day'),
        slidingWindow('9/day', { name: 'a name of more than thirty-one bytes' }),
      ],
    });
    await app.limiter('both').block('b', '1h');
    const calls = [...'aabaaba'].flatMap((key) =>
      ['fixed', 'both'].map((name) => app.limiter(name).tryAcquire(key)),
    );
    const left = (await Promise.all(calls)).map((lease) =>
      lease.acquired ? lease.remaining : '-',
    );
    expect(left.join('')).toBe('12011--0--0---');
  });

  it.each([[[4, 3]], [[4, 1, 1, 1]], [[1, 1, 1, 1, 1, 1, 1]], [[4, 3, 2]], [[4, 4, 4, 4]]])(
    'decide a batch of the longest records, with %j limits in its policies',
    async (sizes) => {
      const limitsOf = (size, at) =>
        ['minute', 'hour', 'day', 'week']
          .slice(0, size)
          .map((window) => slidingWindow(`9/${window}`, { segments: 11 - at }));
      const policies = Object.fromEntries(sizes.map((size, at) => [`p${at}`, limitsOf(size, at)]));
      const app = await startOn(patientStore({ url: (await startRedis()).url }), policies);
      const leases = await Promise.all(
        Object.keys(policies).map((name) => app.limiter(name).tryAcquire('a')),
      );
      expect([leases.map((lease) => lease.remaining), app.events]).toEqual([
        sizes.map(() => 8),
        [],
      ]);
    },
  );

  describe.each(['first', 'second', 'third'])("charge none of a call's policies", (tight) => {
    const names = ['first', 'second', 'third'];
    async function start() {
      const rate = (name) => (name === tight ? '2/day' : '9/day');
      const policies = {
        first: fixedWindow(rate('first')),
        second: [slidingWindow('9/week'), tokenBucket(rate('second'))],
        third: fixedWindow(rate('third')),
      };
      const store = patientStore({ url: (await startRedis()).url });
      const app = await serveOn(store, policies, { controllers: [Orders] });
      const left = () =>
        Promise.all(names.map((name) => remaining(app.limiter(name), '127.0.0.1')));
      return { app, left };
    }

    it(`if the ${tight} is spent`, async () => {
      const { app, left } = await start();
      expect(await app.statuses(4, '/')).toEqual([200, 200, 429, 429]);
      expect(await left()).toEqual(names.map((name) => (name === tight ? 0 : 7)));
    });

    it(`if the ${tight} is blocked, and each once after that`, async () => {
      const { app, left } = await start();
      await app.limiter(tight).block('127.0.0.1', '1h');
      expect(await app.statuses(1, '/')).toEqual([429]);
      await app.limiter(tight).unblock('127.0.0.1');
      expect(await app.statuses(1, '/')).toEqual([200]);
      expect(await left()).toEqual(names.map((name) => (name === tight ? 1 : 8)));
    });
  });

  it('stay few, whatever limits a function makes up', async () => {
    const server = await startRedis();
    const limits = ({ key }) => [
      slidingWindow('2/day', { segments: 1 + (key % 10), name: `tenant ${key}` }),
      slidingWindow('9/week', { segments: 1 + Math.floor(key / 10) }),
    ];
    const app = await startOn(patientStore({ url: server.url }), { test: { limits } });
    for (let key = 0; key < 100; key++) await passes(app.limiter(), 1, `${key}`);
    const [, scripts] = /number_of_cached_scripts:(\d+)/.exec(await server.cli('info', 'memory'));
    expect(Number(scripts)).toBeLessThan(40);
    expect(await remaining(app.limiter(), '99')).toBe(1);
  });
});
