import { Injectable } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { options, serve, setup } from './serve.js';

// These are CommonJS, and can require Nest only once that has loaded.
const { ThrottlerGuard, ThrottlerModule } = await import('@nestjs/throttler');
const { ThrottlerStorageRedisService } = await import('@nest-lab/throttler-storage-redis');

const HOUR = 3_600_000;
let now = Date.now();
Date.now = () => now;

@Injectable()
class Guard extends ThrottlerGuard {
  getRequestResponse(context) {
    const isField = context.getType() === 'graphql';
    return isField ? context.getArgByIndex(2) : super.getRequestResponse(context);
  }
}

/** The real storage keeps time by Redis's expiry. So each key's is set from the test's clock just before a call. */
class Storage extends ThrottlerStorageRedisService {
  ends = new Map();

  async increment(key, ttl, limit, blockDuration, name) {
    const lives = { [`{${key}:${name}}:hits`]: ttl, [`{${key}:${name}}:blocked`]: blockDuration };
    for (const each of Object.keys(lives)) {
      await this.redis.pexpire(each, Math.max(0, (this.ends.get(each) ?? 0) - now));
    }
    const record = await super.increment(key, ttl, limit, blockDuration, name);
    for (const [each, ms] of Object.entries(lives)) {
      const exists = await this.redis.pexpire(each, HOUR);
      if (exists && !(this.ends.get(each) > now)) this.ends.set(each, now + ms);
    }
    return record;
  }
}

const storage = setup.redisUrl && new Storage(setup.redisUrl);
await serve({
  limiter: ThrottlerModule.forRoot(
    Array.isArray(options) && !storage
      ? options
      : { ...(Array.isArray(options) ? { throttlers: options } : options), storage },
  ),
  guards: [{ provide: APP_GUARD, useClass: Guard }],
  advance: (ms) => (now += ms),
});
