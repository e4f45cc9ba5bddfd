export { fromThrottler } from './from-throttler.js';
export { ThrottlerGuard } from './throttler.guard.js';
export type {
  FromThrottlerOptions,
  ThrottledRequest,
  ThrottlerLimitDetail,
  ThrottlerModuleOptions,
  ThrottlerOptions,
} from './options.js';
