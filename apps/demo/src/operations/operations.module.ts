import { Module } from '@nestjs/common';
import { TerminusModule } from '@nestjs/terminus';
import { RateLimiterMetricsModule } from 'nestjs-sluice/otel';
import { OperationsController } from './operations.controller.js';
import { meterProvider } from './prometheus.js';

@Module({
  imports: [TerminusModule, RateLimiterMetricsModule.forRoot({ meterProvider })],
  controllers: [OperationsController],
})
export class OperationsModule {}
