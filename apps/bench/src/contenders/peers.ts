import { createRequire } from 'node:module';
import { ThrottlerStorageRedisService } from '@nest-lab/throttler-storage-redis';
import { ThrottlerStorageService, type ThrottlerStorage } from '@nestjs/throttler';
import type { FastifyRateLimitStore } from '@fastify/rate-limit';
import { MemoryStore, rateLimit, type IncrementResponse, type Store } from 'express-rate-limit';
import type { Redis } from 'ioredis';
import { RedisStore, type RedisReply } from 'rate-limit-redis';
import { RateLimiterMemory, RateLimiterRedis, RateLimiterUnion } from 'rate-limiter-flexible';
import { windowsOf, type Contender, type Setup } from './contender.js';
import { connect } from './redis-client.js';

export async function rateLimiterFlexible(setup: Setup): Promise<Contender<string>> {
  const storeClient = setup.redisPorts && (await connect(setup.redisPorts));
  const limiters = windowsOf(setup).map((ms, at) => {
    const options = { points: setup.limit, duration: ms / 1000 };
    return storeClient
      ? new RateLimiterRedis({ ...options, storeClient, keyPrefix: `rlf${at}` })
      : new RateLimiterMemory(options);
  });
  const limiter = limiters.length > 1 ? new RateLimiterUnion(...limiters) : limiters[0]!;
  return {
    decide: (key) => limiter.consume(key),
    isAdmitted: () => true,
    isRejection: (thrown) => !(thrown instanceof Error),
  };
}

export async function throttlerStorage({ redisPorts }: Setup): Promise<ThrottlerStorage> {
  if (!redisPorts) return new ThrottlerStorageService();
  return new ThrottlerStorageRedisService((await connect(redisPorts)) as Redis);
}

/** Its store alone, asked for one limit after another as its guard does, but with no hashing. */
export async function throttler(setup: Setup): Promise<Contender<string, { isBlocked: boolean }>> {
  const storage = await throttlerStorage(setup);
  const [first, ...others] = windowsOf(setup).map((ms, at) => {
    const name = `limit${at}`;
    return (key: string) => storage.increment(key, ms, setup.limit, ms, name);
  });
  const askEach = async (key: string) => {
    let record = await first!(key);
    for (const ask of others) if (!record.isBlocked) record = await ask(key);
    return record;
  };
  return {
    decide: others.length > 0 ? askEach : first!,
    isAdmitted: ({ isBlocked }) => !isBlocked,
  };
}

export async function expressRateLimit(
  setup: Setup,
): Promise<Contender<string, IncrementResponse>> {
  const client = setup.redisPorts && (await connect(setup.redisPorts));
  const store: Store = client
    ? new RedisStore({
        sendCommand: (command: string, ...args: string[]) =>
          client.call(command, ...args) as Promise<RedisReply>,
      })
    : new MemoryStore();
  // Making the middleware is what initialises the store.
  rateLimit({ store, limit: setup.limit, windowMs: windowsOf(setup)[0] });
  return {
    decide: (key) => store.increment(key),
    isAdmitted: ({ totalHits }) => totalHits <= setup.limit,
  };
}

type FastifyStore = new (
  continueExceeding: boolean,
  exponentialBackoff: boolean,
  backing: unknown,
) => FastifyRateLimitStore;

/** In memory its callback is synchronous, so it is spared the promise that its plugin adds. */
export async function fastifyRateLimit(setup: Setup): Promise<Contender<string, number>> {
  const { limit, redisPorts } = setup;
  const windowMs = windowsOf(setup)[0]!;
  const load = (name: string) =>
    createRequire(import.meta.url)(`@fastify/rate-limit/store/${name}.js`) as FastifyStore;
  const isAdmitted = (hits: number) => hits <= limit;

  if (redisPorts) {
    const store = new (load('RedisStore'))(false, false, await connect(redisPorts));
    const decide = (key: string) =>
      new Promise<number>((resolve, reject) => {
        store.incr(
          key,
          (error, hit) => (error ? reject(error) : resolve(hit!.current)),
          windowMs,
          limit,
        );
      });
    return { decide, isAdmitted };
  }

  // Its `cache` is raised to our cap: the default of 5,000 would forget most keys.
  const store = new (load('LocalStore'))(false, false, 1_000_000);
  let hits = 0;
  const record = (_: unknown, hit?: { current: number }) => (hits = hit!.current);
  const decide = (key: string) => {
    store.incr(key, record, windowMs, limit);
    return hits;
  };
  return { decide, isAdmitted };
}
