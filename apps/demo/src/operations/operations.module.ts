import { Module } from '@nestjs/common';
import { ConfigService } from '@nestjs/config';
import { TerminusModule } from '@nestjs/terminus';
import { RateLimiterDashboardModule } from 'nestjs-sluice/dashboard';
import { RateLimiterMetricsModule } from 'nestjs-sluice/otel';
import { DASHBOARD_PATH, dashboardSignIn } from './dashboard.js';
import { OperationsController } from './operations.controller.js';
import { meterProvider } from './prometheus.js';

@Module({
  imports: [
    TerminusModule,
    RateLimiterMetricsModule.forRoot({ meterProvider }),
    RateLimiterDashboardModule.forRootAsync({
      inject: [ConfigService],
      useFactory: (config: ConfigService) => ({
        path: DASHBOARD_PATH,
        auth: dashboardSignIn(config),
      }),
    }),
  ],
  controllers: [OperationsController],
})
export class OperationsModule {}
