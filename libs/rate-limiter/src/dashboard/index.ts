export { RateLimiterDashboardModule } from './dashboard.module.js';
export type {
  DashboardAuth,
  RateLimiterDashboardAsyncOptions,
  RateLimiterDashboardOptions,
} from './options.js';
export type { TopKey } from './api/views.js';
