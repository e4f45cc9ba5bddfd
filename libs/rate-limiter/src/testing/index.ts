export { storeConformance, type ConformanceTest } from './conformance.js';
export { ManualClock } from './manual-clock.js';
export { clearRateLimits, overrideRateLimiter } from './overrides.js';
export { createTestLimiter, type TestLimiterOptions } from './test-limiter.js';
