import { readFileSync } from 'node:fs';
import { Redis } from 'ioredis';
import { byIp, byUser, shared } from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';
import { describeWithRedis } from '../support/redis-server.js';
import { ownClient, patientStore, startOn, startRedis } from './support.js';

const RULES = { address: byIp, user: byUser, shared };

// Each fixture was written by scripts/dump-format.js from the release that it names. Never edit one.
describeWithRedis.each([['format-1', '5c036a4']])('%s, as commit %s stored it', (name) => {
  const { policies, stored, readings } = JSON.parse(
    readFileSync(`test/redis/fixtures/${name}.json`, 'utf8'),
  );

  async function open() {
    const server = await startRedis();
    const redis = ownClient(new Redis(server.url));
    for (const [key, value] of Object.entries(stored)) {
      if (typeof value === 'string') await redis.set(key, Buffer.from(value, 'hex'));
      else await redis.zadd(key, ...value.toReversed());
    }
    const clock = new ManualClock(readings[0][0]);
    const built = Object.entries(policies).map(([policy, { key, limits }]) => [
      policy,
      { key: RULES[key](), limits },
    ]);
    const app = await startOn(patientStore({ url: server.url, clock }), Object.fromEntries(built));
    return { ...app, clock };
  }

  it('opens whole: every count, block and permit reads as it did, as time goes on', async () => {
    const { limiter, clock } = await open();
    const read = [];
    for (const [time, policy, key] of readings) {
      await clock.advance(time - clock.now());
      const { quotas } = await limiter(policy).peek(key);
      const left = quotas.map(({ remaining, resetMs }) => `${remaining} for ${resetMs}`).join(', ');
      read.push([time, policy, key, left]);
    }
    expect(read).toEqual(readings);
  });

  it('is counted on from', async () => {
    const { limiter } = await open();
    expect((await limiter('month').tryAcquire('192.0.2.1', { cost: 10 })).remaining).toBe(4962);
    expect((await limiter('user').tryAcquire(['shop', 7])).reason).toBe('blocked');
  });
});
