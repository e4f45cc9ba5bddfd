export { RateLimiterMetricsModule, type RateLimiterMetricsOptions } from './metrics.module.js';
