import { Module } from '@nestjs/common';
import {
  byUser,
  concurrency,
  RateLimiterModule,
  shared,
  type RateLimitContext,
} from 'nestjs-sluice';
import type { User } from '../auth/accounts.js';
import { ReportsController } from './reports.controller.js';

@Module({
  imports: [
    RateLimiterModule.forFeature({
      policies: {
        'tenant-exports': {
          key: byUser((user: User) => user.tenant),
          limits: concurrency(1),
          queue: { limit: 2, maxWait: '10s' },
        },
        'all-exports': {
          key: shared(),
          limits: concurrency(4),
          queue: { limit: 8, maxWait: '10s' },
        },
        // One chart is drawn at a time. Paying users go first, and tenants take turns.
        charts: {
          key: shared(),
          limits: concurrency(1),
          queue: {
            limit: 10,
            priority: ({ user }: RateLimitContext<User>) => (user?.plan === 'pro' ? 1 : 0),
            fairBy: ({ user }: RateLimitContext<User>) => user?.tenant,
          },
        },
      },
    }),
  ],
  controllers: [ReportsController],
})
export class ReportsModule {}
