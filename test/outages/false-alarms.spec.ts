import { Redis } from 'ioredis';
import { concurrency, RateLimiterHealthIndicator } from 'nestjs-sluice';
import { RedisStore } from 'nestjs-sluice/redis';
import { ManualClock } from 'nestjs-sluice/testing';
import { describeWithRedis } from '../support/redis-server.js';
import { until } from '../support/until.js';
import {
  keysOf,
  ownClient,
  passes,
  patientStore,
  remaining,
  SHORT_TIMEOUT,
  startOn,
  startRedis,
  startRelay,
} from '../support/redis.js';

describeWithRedis('it is no outage', () => {
  const strict = { test: { limits: '5/day', onStoreFailure: 'reject' } };

  it('when 100,000 calls come in one turn', async () => {
    const store = new RedisStore({ url: (await startRedis()).url, timeout: SHORT_TIMEOUT });
    const app = await startOn(store, { test: ['5/hour', '50/day', '500/month'] });
    const limiter = app.limiter();
    const calls = Array.from({ length: 100_000 }, (_, n) => limiter.tryAcquire(`key${n % 1000}`));
    const admitted = (await Promise.all(calls)).filter(({ acquired }) => acquired);
    expect([admitted.length, app.events]).toEqual([5000, []]);
  }, 90_000);

  it('when many permits are renewed, and a call does not wait for them all', async () => {
    const [server, clock] = [await startRedis(), new ManualClock()];
    const redis = ownClient(new Redis(server.url));
    const app = await startOn(patientStore({ url: server.url, clock }), { test: concurrency(1) });
    const limiter = app.limiter();
    await Promise.all(Array.from({ length: 10_000 }, (_, n) => limiter.tryAcquire(`key${n}`)));
    const writes = async () => Number(/zadd:calls=(\d+)/.exec(await redis.info('commandstats'))[1]);
    const before = await writes();

    await clock.advance('10s');
    await limiter.peek('key0');
    expect((await writes()) - before).toBeLessThan(5000);
    await until(async () => (await writes()) - before === 10_000);
    await clock.advance('25s');
    expect([await remaining(limiter, 'key9999'), app.events]).toEqual([0, []]);
  });

  it('when a health check is under way, as calls do not wait for it', async () => {
    const server = await startRedis();
    const relay = await startRelay(server);
    const app = await startOn(patientStore({ url: relay.url }), strict);
    relay.fail('slow');
    const health = app.app.get(RateLimiterHealthIndicator).check('it');
    const call = app.limiter().tryAcquire('key');
    await until(async () => (await keysOf(server)).length === 1);
    relay.mend();
    expect([(await call).acquired, (await health).it.store]).toEqual([true, 'up']);
  });

  it('when Redis closes an idle connection', async () => {
    const server = await startRedis();
    const app = await startOn(new RedisStore({ url: server.url, timeout: SHORT_TIMEOUT }), strict);
    for (let round = 0; round < 3; round++) {
      await server.cli('client', 'kill', 'type', 'normal');
      expect(await passes(app.limiter(), 1)).toEqual([true]);
    }
    expect([await remaining(app.limiter()), app.events]).toEqual([2, []]);
  });

  it('when a connection turns out to be gone, as after a freeze', async () => {
    const relay = await startRelay(await startRedis());
    const app = await startOn(new RedisStore({ url: relay.url, timeout: SHORT_TIMEOUT }), strict);
    for (let round = 0; round < 3; round++) {
      relay.forget();
      expect(await passes(app.limiter(), 1)).toEqual([true]);
    }
    relay.forget();
    const health = await app.app.get(RateLimiterHealthIndicator).check('it');
    expect([await remaining(app.limiter()), health.it.store, app.events]).toEqual([2, 'up', []]);
  });
});
