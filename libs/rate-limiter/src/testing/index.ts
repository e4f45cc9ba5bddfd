export { storeConformance, type ConformanceTest } from './conformance.js';
export { ManualClock } from './manual-clock.js';
export { clearRateLimits, overrideRateLimiter } from './overrides.js';
