// One of the app's processes.
import { setTimeout as sleep } from 'node:timers/promises';
import { BadRequestException, Controller, Get } from '@nestjs/common';
import {
  concurrency,
  CurrentLease,
  EnableRateLimiting,
  fixedWindow,
  leakyBucket,
  RateLimiterModule,
  RateLimiterService,
  shared,
  slidingLog,
  slidingWindow,
  tokenBucket,
  type Lease,
  type Limits,
  type RateLimitPolicy,
} from 'nestjs-sluice';
import { RedisStore } from 'nestjs-sluice/redis';
import { createApp, listen, type Platform } from '../contenders/nest-app.js';
import { dashboardOf } from '../contenders/sluice.js';
import { notify, serve } from '../harness/child.js';
import { liveBytes } from '../harness/heap.js';
import { LEASE_TTL_MS, METER, PERMITS, PLAN, QUOTA, type Notice } from './plan.js';

const perTenant = (limits: Limits): RateLimitPolicy => ({
  key: ({ request }) => request?.headers['x-tenant'],
  stage: 'beforeAuth',
  limits,
});

const policies: Record<string, RateLimitPolicy> = {
  window: perTenant(slidingWindow(`${QUOTA}/day`)),
  bucket: perTenant(tokenBucket(`${QUOTA}/day`)),
  log: perTenant(slidingLog(`${QUOTA}/day`)),
  plan: perTenant([fixedWindow(`${PLAN}/day`), fixedWindow(`${METER}/week`)]),
  job: { key: shared(), limits: concurrency(PERMITS), queue: { limit: 10, maxWait: '1s' } },
  paced: { key: shared(), limits: leakyBucket('50/second', { capacity: 10 }) },
  metered: {
    key: shared(),
    limits: [tokenBucket('500/second'), concurrency(PERMITS)],
    cost: 10,
    queue: { limit: 5, order: 'newestFirst', maxWait: '500ms' },
    refundIf: ({ ok }) => !ok,
  },
};

@Controller()
class SoakController {
  @Get('window')
  @EnableRateLimiting('window')
  window() {}

  @Get('bucket')
  @EnableRateLimiting('bucket')
  bucket() {}

  @Get('log')
  @EnableRateLimiting('log')
  log() {}

  @Get('plan')
  @EnableRateLimiting('plan')
  plan() {}

  @Get('paced')
  @EnableRateLimiting('paced')
  paced() {}

  @Get('job')
  @EnableRateLimiting('job')
  async job() {
    const from = Date.now();
    await sleep(20 + 120 * Math.random());
    notify<Notice>({ type: 'job', span: { from, to: Date.now() } });
  }

  @Get('metered')
  @EnableRateLimiting('metered')
  async metered(@CurrentLease('metered') lease: Lease) {
    await sleep(50 * Math.random());
    if (Math.random() < 0.2) throw new BadRequestException();
    await lease.settle(Math.floor(20 * Math.random()));
  }
}

const logger = {
  log() {},
  warn() {},
  error(error: unknown) {
    const message = String(error);
    if (!message.startsWith('The store is down')) notify<Notice>({ type: 'error', message });
  },
};

let service: RateLimiterService;

const api = {
  async start(platform: Platform, redisPort: number): Promise<string> {
    const url = `redis://127.0.0.1:${redisPort}`;
    const store = new RedisStore({ url, leaseTtl: `${LEASE_TTL_MS}ms` });
    const imports = [
      RateLimiterModule.forRoot({ store, policies }),
      ...dashboardOf({ hasDashboard: true }),
    ];
    const app = await createApp(platform, { imports, controllers: [SoakController] }, logger);
    service = app.get(RateLimiterService);
    service.events.subscribe(({ type }) => {
      if (type === 'storeDown' || type === 'storeUp') notify<Notice>({ type, at: Date.now() });
    });
    return listen(app);
  },

  /** Permits and waiters in this process, and permits that the store counts as taken. */
  async leftovers() {
    const left = { held: 0, queued: 0, taken: 0 };
    for (const name of Object.keys(policies)) {
      const { held, queued } = service.policy(name).statistics();
      left.held += held;
      left.queued += queued;
    }
    for (const name of ['job', 'metered']) {
      left.taken += PERMITS - (await service.policy(name).peek()).quotas.at(-1)!.remaining;
    }
    return left;
  },

  async charged(tenant: string): Promise<number> {
    return METER - (await service.policy('plan').peek(tenant)).quotas[1]!.remaining;
  },

  liveBytes,
};
export type WorkerApi = typeof api;
serve(api);
