import { Controller, Get, Module } from '@nestjs/common';
import type { Request } from 'express';
import {
  CurrentLease,
  EnableRateLimiting,
  fixedWindow,
  InjectRateLimiter,
  RateLimiterModule,
  type Lease,
  type RateLimiter,
} from 'nestjs-sluice';
import { RateLimiterDashboardModule } from 'nestjs-sluice/dashboard';

@Controller()
export class AppController {
  constructor(@InjectRateLimiter('api') private readonly limiter: RateLimiter) {}

  @Get()
  @EnableRateLimiting(['api', '9/minute'])
  get(@CurrentLease() lease: Lease) {
    return { remaining: lease.remaining, acquired: this.limiter.statistics().acquired };
  }
}

@Module({
  imports: [
    RateLimiterModule.forRoot({ policies: { api: fixedWindow('2/hour') } }),
    RateLimiterDashboardModule.forRoot({
      path: 'limits',
      auth: (request: Request) => request.get('x-operator') ?? false,
    }),
  ],
  controllers: [AppController],
})
export class AppModule {}

// @ts-expect-error The types are real ones, and know the options.
export const misspelt = () => RateLimiterModule.forRoot({ polices: {} });
