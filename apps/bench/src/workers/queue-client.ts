// One process of a fleet that offers calls to a shared policy, at random moments.
import { Agent } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  adaptive,
  concurrency,
  leakyBucket,
  RateLimiterModule,
  RateLimiterService,
  RateLimitExceededException,
  shared,
  type RateLimitContext,
  type RateLimiter,
} from 'nestjs-sluice';
import { RedisStore } from 'nestjs-sluice/redis';
import { createContext } from '../contenders/nest-app.js';
import { serve } from '../harness/child.js';
import { request } from '../harness/open-loop.js';

/** Times are on the system's clock, which all processes share. A rejected call has only the first. */
export interface Call {
  isSmall: boolean;
  dueAt: number;
  startedAt?: number;
  endedAt?: number;
}

export interface Load {
  /** Calls a second from this process: of one flooding tenant, and of ten small ones together. */
  flood: number;
  small: number;
  seconds: number;
  /** A call waits this long, or else for the answer from this URL. */
  work: number | string;
}

const tenantOf = ({ data }: RateLimitContext) => data as string;
const pool = { key: shared(), limits: concurrency(10) };
const queue = { limit: 50, maxWait: '2s' };

const policies = {
  plain: { ...pool, queue },
  fair: { ...pool, queue: { ...queue, fairBy: tenantOf } },
  ranked: {
    ...pool,
    queue: { ...queue, priority: (ctx: RateLimitContext) => (tenantOf(ctx) === 'flood' ? 0 : 1) },
  },
  paced: { key: shared(), limits: leakyBucket('200/second', { capacity: 50 }) },
  byLoad: { key: shared(), limits: adaptive(concurrency(200)) },
  byLatency: { key: shared(), limits: adaptive(concurrency(200), { latency: '500ms' }) },
};
export type PolicyName = keyof typeof policies;

const agent = new Agent({ keepAlive: true });
const now = () => performance.timeOrigin + performance.now();
let service: RateLimiterService;

async function start(port: number): Promise<void> {
  const store = new RedisStore({ url: `redis://127.0.0.1:${port}` });
  const app = await createContext({ imports: [RateLimiterModule.forRoot({ store, policies })] });
  service = app.get(RateLimiterService);
}

async function offer(policy: PolicyName, { flood, small, seconds, work }: Load): Promise<Call[]> {
  const calls: Promise<Call>[] = [];
  const end = now() + seconds * 1000;
  const gapMs = () => (-1000 * Math.log(1 - Math.random())) / (flood + small);
  for (let dueAt = now() + gapMs(); dueAt < end; dueAt += gapMs()) {
    if (dueAt > now()) await sleep(dueAt - now());
    const isSmall = Math.random() * (flood + small) < small;
    calls.push(makeCall(service.policy(policy), { isSmall, dueAt }, work));
  }
  return Promise.all(calls);
}

async function makeCall(limiter: RateLimiter, call: Call, work: Load['work']): Promise<Call> {
  const data = call.isSmall ? `small${Math.floor(Math.random() * 10)}` : 'flood';
  async function run() {
    call.startedAt = now();
    await (typeof work === 'number' ? sleep(work) : request(work, { agent }));
    call.endedAt = now();
  }
  await limiter.run('', run, { data }).catch((error) => {
    if (!(error instanceof RateLimitExceededException)) throw error;
  });
  return call;
}

const api = { start, offer };
export type QueueClientApi = typeof api;
serve(api);
