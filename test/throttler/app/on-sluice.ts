import {
  byUser,
  DisableRateLimiting,
  EnableRateLimiting,
  MemoryStore,
  RateLimiterModule,
} from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';
import { serve, setup } from './serve.js';
// The test copies it out of the guide.
import { likeThrottler, throttle } from './throttling.js';

const clock = new ManualClock();
const common = {
  perRoute: true,
  key: setup.byUser ? byUser((user) => user.id) : undefined,
  skip: (ctx) => /googlebot/i.test(ctx.header('user-agent') ?? ''),
};
const ifNamed = (...some) => (setup.isNamed ? some : []);

await serve({
  limiter: RateLimiterModule.forRoot({
    ...likeThrottler,
    store: new MemoryStore({ clock }),
    globalPolicy: ['default', ...ifNamed('short')],
    policies: {
      default: { ...throttle(3, 60_000), ...common },
      short: { ...throttle(5, 2000), ...common },
    },
  }),
  marks: {
    tight: [EnableRateLimiting('default', throttle(1, 10_000))],
    both: [
      EnableRateLimiting('default', throttle(9, 30_000)),
      ...ifNamed(EnableRateLimiting('short', throttle(2, 5000))),
    ],
    longBlock: [EnableRateLimiting('default', throttle(1, 10_000, 90_000))],
    noBlock: [EnableRateLimiting('default', throttle(1, 10_000, 0))],
    shortBlock: [EnableRateLimiting('default', throttle(1, 10_000, 1000))],
    skipDefault: [EnableRateLimiting([], { skipGlobal: ['default'] })],
    skipShort: ifNamed(EnableRateLimiting([], { skipGlobal: ['short'] })),
    skipAll: [DisableRateLimiting()],
    unskip: [EnableRateLimiting('default')],
  },
  advance: (ms) => clock.advance(ms),
});
