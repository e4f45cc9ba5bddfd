import { Module } from '@nestjs/common';
import { byUser, concurrency, RateLimiterModule, shared } from 'nestjs-sluice';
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
      },
    }),
  ],
  controllers: [ReportsController],
})
export class ReportsModule {}
