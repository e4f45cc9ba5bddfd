// Writes the fixture of a stored format: what a release leaves in Redis, and how it reads that later.
//   node scripts/dump-format.js <a built checkout of the release> <url of an empty Redis> > fixture.json
import { createRequire } from 'node:module';
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';

const [checkout, url] = process.argv.slice(2);
const inRelease = createRequire(resolve(checkout, 'package.json'));
const load = (path) => import(pathToFileURL(resolve(checkout, 'dist/esm', path)));
const need = (name) => import(pathToFileURL(inRelease.resolve(name)));
const [{ NestFactory }, { Redis }] = [await need('@nestjs/core'), await need('ioredis')];
const { RateLimiterModule, RateLimiterService, byUser, shared } = await load('index.js');
const { RedisStore } = await load('stores/redis/index.js');
const { ManualClock } = await load('testing/index.js');

const limits = {
  fixed: { algorithm: 'fixedWindow', rate: '100/hour' },
  month: { algorithm: 'fixedWindow', rate: '5000/month', align: 'calendar', name: 'the plan' },
  sliding: { algorithm: 'slidingWindow', rate: '100/hour' },
  log: { algorithm: 'slidingLog', rate: '100/hour' },
  bucket: { algorithm: 'tokenBucket', rate: '7/hour', burst: 100 },
  stepped: { algorithm: 'tokenBucket', rate: '10/20m', burst: 100, refill: 'stepped' },
  leaky: { algorithm: 'leakyBucket', rate: '6/hour', capacity: 40 },
  permits: { algorithm: 'concurrency', count: 9 },
  calls: { algorithm: 'slidingWindow', rate: '50/day', segments: 24, weighted: false },
};
const policies = Object.fromEntries([
  ...Object.entries(limits).map(([name, limit]) => [name, { key: 'address', limits: [limit] }]),
  ['user', { key: 'user', limits: Object.values(limits).filter((it) => it !== limits.leaky) }],
  ['alerting', { key: 'user', limits: [{ ...limits.month, alertAt: [0.001, 0.01] }] }],
  ['everyone', { key: 'shared', limits: [limits.log, limits.permits] }],
]);
const KEYS = {
  address: ['192.0.2.1', '2001:db8::1'],
  user: ['alice', ['shop', 7]],
  shared: ['all'],
};
const RULES = { user: { key: byUser() }, shared: { key: shared() } };

const clock = new ManualClock('2027-03-31T22:00:00.123Z');
const store = new RedisStore({ url, clock, leaseTtl: '30m', timeout: '20s' });
const built = Object.entries(policies).map(([name, it]) => [
  name,
  { limits: it.limits, onAlert() {}, ...RULES[it.key] },
]);
const module = RateLimiterModule.forRoot({ store, policies: Object.fromEntries(built) });
const app = await NestFactory.createApplicationContext(module, { logger: false });
const callers = Object.entries(policies).flatMap(([policy, { key }]) =>
  KEYS[key].map((each) => ({
    policy,
    key: each,
    limiter: app.get(RateLimiterService).policy(policy),
  })),
);

for (const cost of [3, 11, 6]) {
  await clock.advance('13m');
  for (const { limiter, key } of callers) {
    await (await limiter.tryAcquire(key, { cost })).settle(2 * cost - 4);
  }
}
const banned = callers.filter(({ key }) => key === KEYS.address[1] || key === KEYS.user[1]);
for (const { limiter, key } of banned) await limiter.block(key, '50m');
const limiterOf = (policy) => app.get(RateLimiterService).policy(policy);
await limiterOf('leaky').pause(KEYS.address[0], '10m');
await limiterOf('fixed').override({ key: KEYS.address[0], scale: 3, for: '20m', note: 'Import' });
await limiterOf('user').override({ counts: { 'the plan': 9000 }, for: '1h' });
await limiterOf('log').override({ scale: 2, for: '1h' });
await limiterOf('log').clearOverride();

const redis = new Redis(url);
const stored = {};
for (const name of (await redis.keys('*')).sort().filter((it) => !it.includes(':reply:'))) {
  stored[name] =
    (await redis.type(name)) === 'string'
      ? (await redis.getBuffer(name)).toString('hex')
      : (await redis.zrange(name, 0, -1, 'WITHSCORES')).flat();
}

// From here on the release is a process that has died, and renews nothing.
const later = new ManualClock(clock.now());
const reader = await NestFactory.createApplicationContext(
  RateLimiterModule.forRoot({
    store: new RedisStore({ url, clock: later, timeout: '20s' }),
    policies: Object.fromEntries(built),
  }),
  { logger: false },
);
const readings = [];
for (const minutes of [0, 15, 20, 20, 30]) {
  await later.advance(minutes * 60_000);
  for (const { policy, key } of callers) {
    const { quotas } = await reader.get(RateLimiterService).policy(policy).peek(key);
    const left = quotas.map(({ remaining, resetMs }) => `${remaining} for ${resetMs}`).join(', ');
    readings.push([later.now(), policy, key, left]);
  }
}
process.stdout.write(JSON.stringify({ policies, stored, readings }), () => process.exit());
