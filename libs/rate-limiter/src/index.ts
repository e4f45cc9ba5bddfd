export { adaptive, type AdaptiveOptions } from './engine/adaptive.js';
export { systemClock, type Clock } from './engine/clock.js';
export type { RateLimitRequest } from './engine/context.js';
export type { RateLimiterEvent } from './engine/events.js';
export { byIp, byUser, shared, type KeyRule } from './engine/keys.js';
export type { Lease, Quota, RejectionReason } from './engine/lease.js';
export type { Outcome, Statistics } from './engine/policy.js';
export type { AcquireOptions, RateLimiter } from './engine/rate-limiter.js';
export type { Claim, Owner, RateLimitStore, Reading, Verdict } from './engine/store.js';
export {
  concurrency,
  fixedWindow,
  leakyBucket,
  slidingLog,
  slidingWindow,
  tokenBucket,
  type LimitDefinition,
  type Limits,
} from './limits/factories.js';
export {
  CurrentLease,
  DisableRateLimiting,
  EnableRateLimiting,
  InjectRateLimiter,
} from './nest/decorators.js';
export { RateLimiterHealthIndicator, type RateLimiterHealth } from './nest/health-indicator.js';
export type {
  RateLimitContext,
  RateLimiterAsyncOptions,
  RateLimiterOptions,
  RateLimiterOptionsFactory,
  RateLimitPolicy,
} from './nest/options.js';
export type { RateLimitMiddleware } from './nest/middleware.js';
export { RateLimiterModule } from './nest/rate-limiter.module.js';
export { RateLimiterService, type RouteInfo } from './nest/rate-limiter.service.js';
export { getRateLimiterToken } from './nest/tokens.js';
export { MemoryStore, type MemoryStoreOptions } from './stores/memory/memory-store.js';
export { RateLimitExceededException } from './transports/http/rate-limit-exceeded.exception.js';
