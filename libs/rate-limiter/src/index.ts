export { adaptive, type AdaptiveOptions } from './engine/policy/adaptive.js';
export { systemClock, type Clock } from './engine/clock.js';
export type { RateLimitRequest } from './engine/policy/context.js';
export type { Cost } from './engine/policy/cost.js';
export type { RateLimiterEvent } from './engine/report/events.js';
export { byIp, byUser, shared, type KeyRule } from './engine/policy/keys.js';
export type { Alert, CallQuota, Lease, Quota, RejectionReason } from './engine/admission/lease.js';
export type { Override, OverrideOptions } from './engine/overrides/override.js';
export type { PolicyNames } from './engine/policy/policy-names.js';
export type { Outcome, Statistics } from './engine/policy/policy.js';
export type {
  AcquireOptions,
  CallOptions,
  RateLimiter,
  Standing,
  Stored,
} from './engine/admission/rate-limiter.js';
export type {
  Adjusted,
  Alerted,
  Answer,
  Charged,
  Claim,
  Fits,
  Owner,
  Place,
  RateLimitStore,
  Reading,
  Refused,
  Stay,
} from './engine/store.js';
export { StoreFault } from './engine/store.js';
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
export { validateLimits } from './limits/validate-limits.js';
export type { Limit } from './limits/limit.js';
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
  RateLimitHeaders,
  RateLimitPolicy,
} from './nest/module/options.js';
export type { RateLimitMiddleware } from './nest/request/middleware.js';
export { RateLimiterModule } from './nest/module/rate-limiter.module.js';
export { RateLimiterService, type RouteInfo } from './nest/rate-limiter.service.js';
export { getRateLimiterToken } from './nest/module/tokens.js';
export { MemoryStore, type MemoryStoreOptions } from './stores/memory/memory-store.js';
export { RateLimitExceededException } from './transports/http/rate-limit-exceeded.exception.js';
