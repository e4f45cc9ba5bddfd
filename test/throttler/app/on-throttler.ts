import { Injectable } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { serve, setup } from './serve.js';

// It is CommonJS, and can require Nest only once that has loaded.
const { SkipThrottle, Throttle, ThrottlerGuard, ThrottlerModule } =
  await import('@nestjs/throttler');

let now = Date.now();
Date.now = () => now;

@Injectable()
class Guard extends ThrottlerGuard {
  getRequestResponse(context) {
    const isField = context.getType() === 'graphql';
    return isField ? context.getArgByIndex(2) : super.getRequestResponse(context);
  }
}

const short = { name: 'short', limit: 5, ttl: 2000 };

await serve({
  limiter: ThrottlerModule.forRoot({
    throttlers: [{ limit: 3, ttl: 60_000 }, ...(setup.isNamed ? [short] : [])],
    getTracker: setup.byUser ? (request) => request.user.id : undefined,
    ignoreUserAgents: [/googlebot/i],
  }),
  guards: [{ provide: APP_GUARD, useClass: Guard }],
  marks: {
    tight: [Throttle({ default: { limit: 1, ttl: 10_000 } })],
    both: [Throttle({ default: { limit: 9, ttl: 30_000 }, short: { limit: 2, ttl: 5000 } })],
    longBlock: [Throttle({ default: { limit: 1, ttl: 10_000, blockDuration: 90_000 } })],
    noBlock: [Throttle({ default: { limit: 1, ttl: 10_000, blockDuration: 0 } })],
    shortBlock: [Throttle({ default: { limit: 1, ttl: 10_000, blockDuration: 1000 } })],
    skipDefault: [SkipThrottle()],
    skipShort: [SkipThrottle({ short: true })],
    skipAll: [SkipThrottle({ default: true, short: true })],
    unskip: [SkipThrottle({ default: false })],
  },
  advance: (ms) => (now += ms),
});
