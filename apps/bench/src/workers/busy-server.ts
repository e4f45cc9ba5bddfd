// Serves a CPU-bound route, with or without an adaptive limit.
import { Controller, Get } from '@nestjs/common';
import {
  adaptive,
  DisableRateLimiting,
  RateLimiterModule,
  shared,
  tokenBucket,
} from 'nestjs-sluice';
import { createApp, listen } from '../contenders/nest-app.js';
import { serve } from '../harness/child.js';

export interface Protection {
  perSecond: number;
  burst: number;
  floor: number;
}

function start(workMs: number, protection?: Protection): Promise<string> {
  @Controller()
  class BusyController {
    @Get()
    work() {
      const end = performance.now() + workMs;
      while (performance.now() < end);
      return 'done';
    }

    @Get('idle')
    @DisableRateLimiting()
    idle() {}
  }
  const imports = protection ? [limiterFor(protection)] : [];
  return createApp('Fastify', { controllers: [BusyController], imports }).then(listen);
}

function limiterFor({ perSecond, burst, floor }: Protection) {
  const limits = adaptive(tokenBucket(`${perSecond}/second`, { burst }), { floor });
  return RateLimiterModule.forRoot({ globalPolicy: { key: shared(), limits } });
}

const api = { start };
export type BusyServerApi = typeof api;
serve(api);
