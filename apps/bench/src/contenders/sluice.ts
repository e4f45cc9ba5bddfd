import {
  byIp,
  byUser,
  concurrency,
  leakyBucket,
  MemoryStore,
  RateLimiterModule,
  RateLimiterService,
  type Lease,
  type LimitDefinition,
  type Limits,
  type RateLimitStore,
} from 'nestjs-sluice';
import { RateLimiterDashboardModule } from 'nestjs-sluice/dashboard';
import { RedisStore } from 'nestjs-sluice/redis';
import { userId } from '../harness/addresses.js';
import { windowsOf, type Contender, type Setup } from './contender.js';
import { createContext } from './nest-app.js';
import { connect } from './redis-client.js';

export function limitsOf(setup: Setup): Limits {
  const { algorithm, limit } = setup;
  return windowsOf(setup).map((ms) => {
    const rate = `${limit}/${ms}ms`;
    if (algorithm === 'concurrency') return concurrency(limit);
    if (algorithm === 'leakyBucket') return leakyBucket(rate, { capacity: 10 });
    return algorithm ? { algorithm, rate } : rate;
  });
}

export async function storeOf({ redisPorts, byFunction }: Setup): Promise<RateLimitStore> {
  if (!redisPorts) return new MemoryStore();
  // It runs beside another of ours, with the same keys.
  const prefix = byFunction ? 'second:' : undefined;
  return new RedisStore({ client: await connect(redisPorts), prefix });
}

export function dashboardOf({ hasDashboard }: Pick<Setup, 'hasDashboard'>) {
  return hasDashboard
    ? [RateLimiterDashboardModule.forRoot({ path: 'limits', auth: () => false })]
    : [];
}

/** `tryAcquire` on a named policy, as a service would call it. */
export async function sluiceOn(
  store: RateLimitStore,
  setup: Setup,
): Promise<Contender<string, Lease>> {
  const limits = limitsOf(setup) as LimitDefinition[];
  const api = {
    key: setup.byUser ? byUser() : byIp(),
    // New definitions on each call, as a function that looks a plan up makes.
    limits: setup.byFunction ? () => limits.map((limit) => ({ ...limit })) : limits,
  };
  const module = RateLimiterModule.forRoot({ store, policies: { api } });
  const limiter = (await createContext({ imports: [module, ...dashboardOf(setup)] }))
    .get(RateLimiterService)
    .policy('api');
  for (let n = 0; n < (setup.overrides ?? 0); n++) {
    await limiter.override({ key: userId(n + (setup.firstOverridden ?? 0)), scale: 2, for: '1h' });
  }
  return {
    decide: (key) => limiter.tryAcquire(key),
    isAdmitted: (lease) => lease.acquired,
    release: setup.algorithm === 'concurrency' ? (lease) => lease.release() : undefined,
  };
}

export async function sluice(setup: Setup): Promise<Contender<string, Lease>> {
  const { ticks } = setup;
  if (ticks === undefined) return sluiceOn(await storeOf(setup), setup);

  let time = 0;
  const clock = { now: () => time, wallTime: () => time, schedule: () => () => {} };
  const contender = await sluiceOn(new MemoryStore({ clock }), setup);
  return {
    ...contender,
    decide(key) {
      if (time < ticks) time++;
      return contender.decide(key);
    },
  };
}
