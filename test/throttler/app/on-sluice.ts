import { MemoryStore, RateLimiterModule } from 'nestjs-sluice';
import { RedisStore } from 'nestjs-sluice/redis';
import { ManualClock } from 'nestjs-sluice/testing';
import { fromThrottler } from 'nestjs-sluice/throttler';
import { options, serve, setup } from './serve.js';

const clock = new ManualClock();
const { redisUrl: url } = setup;
const store = url ? new RedisStore({ url, clock, timeout: '20s' }) : new MemoryStore({ clock });

await serve({
  limiter: RateLimiterModule.forRootAsync({
    useFactory: () => ({ ...fromThrottler(options), store }),
  }),
  advance: (ms) => clock.advance(ms),
});
