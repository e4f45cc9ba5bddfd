import { Controller, Get, Query, Sse } from '@nestjs/common';
import { ApiBearerAuth } from '@nestjs/swagger';
import {
  CurrentLease,
  EnableRateLimiting,
  InjectRateLimiter,
  type Lease,
  type RateLimiter,
} from 'nestjs-sluice';
import { finalize, from, map, tap } from 'rxjs';
import type { User } from '../auth/accounts.js';
import { CurrentUser } from '../auth/auth.guard.js';
import { Model } from './model.js';

@ApiBearerAuth()
@Controller()
export class GenerationController {
  constructor(
    private readonly model: Model,
    @InjectRateLimiter('generation') private readonly limiter: RateLimiter,
  ) {}

  @Sse('generate')
  @EnableRateLimiting('generation')
  generate(@CurrentLease() lease: Lease, @Query('prompt') prompt: string = '') {
    let output = 0;
    return from(this.model.generate(prompt, lease.signal)).pipe(
      tap(() => output++),
      map((data) => ({ data })),
      finalize(() => void lease.settle({ output })),
    );
  }

  @Get('usage')
  usage(@CurrentUser() user: User) {
    return this.limiter.peek(user.id, { user });
  }
}
