export { fromThrottler, ThrottlerGuard } from './from-throttler.js';
export type {
  FromThrottlerOptions,
  ThrottledRequest,
  ThrottlerLimitDetail,
  ThrottlerModuleOptions,
  ThrottlerOptions,
} from './options.js';
