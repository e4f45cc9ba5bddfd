import { Redis } from 'ioredis';
import { RateLimiterService } from 'nestjs-sluice';
import { RedisStore } from 'nestjs-sluice/redis';
import { afterTest, start } from './start';

const url = process.env.TEST_REDIS_URL;

(url ? test : test.skip)('two apps share a count through ioredis 5', async () => {
  const client = new Redis(url!);
  afterTest(() => client.disconnect());
  const policies = { sms: '2/hour' };
  const remaining: number[] = [];
  for (const source of [{ url: url! }, { client }]) {
    const store = new RedisStore({ ...source, timeout: '10s' });
    const { app } = await start({ store, policies }, {});
    const lease = await app.get(RateLimiterService).policy('sms').acquire('192.0.2.1');
    remaining.push(lease.remaining);
  }
  expect(remaining).toEqual([1, 0]);
});
