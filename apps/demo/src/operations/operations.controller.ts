import type { IncomingMessage, ServerResponse } from 'node:http';
import { Controller, Get, Req, Res } from '@nestjs/common';
import { HealthCheck, HealthCheckService } from '@nestjs/terminus';
import { DisableRateLimiting, RateLimiterHealthIndicator } from 'nestjs-sluice';
import { Public } from '../auth/auth.guard.js';
import { exporter } from './prometheus.js';

@Public()
@Controller()
@DisableRateLimiting()
export class OperationsController {
  constructor(
    private readonly checks: HealthCheckService,
    private readonly rateLimiter: RateLimiterHealthIndicator,
  ) {}

  @Get('health')
  @HealthCheck()
  health() {
    return this.checks.check([() => this.rateLimiter.check('rateLimiter')]);
  }

  @Get('metrics')
  metrics(@Req() request: IncomingMessage, @Res() response: ServerResponse): void {
    exporter.getMetricsRequestHandler(request, response);
  }
}
