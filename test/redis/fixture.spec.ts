import { readFileSync } from 'node:fs';
import { Redis } from 'ioredis';
import { byIp, byUser, shared } from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';
import { states, watch } from '../support/calls.js';
import { describeWithRedis } from '../support/redis-server.js';
import { until } from '../support/until.js';
import { ownClient, patientStore, startOn, startRedis } from '../support/redis.js';

const RULES = { address: byIp, user: byUser, shared };

// Each fixture was written by scripts/dump-format.js from the release that it names. Never edit one.
describeWithRedis.each([
  ['format-1', '5c036a4'],
  ['format-1-with-boards', 'ea84125'],
])('%s, as commit %s stored it', (name) => {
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
    const alerts = [];
    const onAlert = ({ threshold }) => alerts.push(threshold);
    const built = Object.entries(policies).map(([policy, { key, limits }]) => [
      policy,
      { key: RULES[key](), limits, onAlert },
    ]);
    const app = await startOn(patientStore({ url: server.url, clock }), Object.fromEntries(built));
    return { ...app, clock, alerts };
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

  if (name === 'format-1') return;

  it('has its overrides, and not one that was ended', async () => {
    const { limiter } = await open();
    expect(await limiter('fixed').overrides()).toMatchObject([{ scale: 3, note: 'Import' }]);
    expect(await limiter('user').overrides()).toMatchObject([{ counts: { 'the plan': 9000 } }]);
    expect(await limiter('log').overrides()).toEqual([]);
  });

  it('runs no alert again', async () => {
    const { limiter, alerts } = await open();
    await limiter('alerting').acquire('alice', { cost: 50 });
    await until(() => alerts.length > 0);
    expect(alerts).toEqual([0.01]);
  });

  it('has a pause that calls wait out, and a block that they do not', async () => {
    const { limiter } = await open();
    const calls = ['192.0.2.1', '2001:db8::1'].map((key) => watch(limiter('leaky').acquire(key)));
    await calls[1].done;
    expect(states(calls)).toBe('waiting blocked');
  });
});
