// Serves a route that takes some CPU to signed-in users, who are each limited on Redis.
import { Controller, Get, type ExecutionContext } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { ThrottlerGuard, ThrottlerModule } from '@nestjs/throttler';
import { byUser, RateLimiterModule } from 'nestjs-sluice';
import { HOUR, type Setup } from '../contenders/contender.js';
import type { Guard } from '../contenders/guards.js';
import { createApp, listen, type AppParts } from '../contenders/nest-app.js';
import { throttlerStorage } from '../contenders/peers.js';
import { limitsOf, storeOf } from '../contenders/sluice.js';
import { serve } from '../harness/child.js';

interface SignedIn {
  headers: Record<string, string>;
  user: { id?: string };
}

const signIn = {
  provide: APP_GUARD,
  useValue: {
    canActivate(context: ExecutionContext) {
      const request = context.switchToHttp().getRequest<SignedIn>();
      request.user = { id: request.headers['x-user'] };
      return true;
    },
  },
};

async function limitedByUser(guard: Guard, setup: Setup): Promise<AppParts> {
  if (guard === 'none') return { providers: [signIn] };
  if (guard === 'nestjs-sluice') {
    const globalPolicy = { key: byUser(), limits: limitsOf(setup) };
    const limiter = RateLimiterModule.forRoot({ globalPolicy, store: await storeOf(setup) });
    return { imports: [limiter], providers: [signIn] };
  }
  const throttler = ThrottlerModule.forRoot({
    throttlers: [{ ttl: HOUR, limit: setup.limit }],
    storage: await throttlerStorage(setup),
    getTracker: (request) => (request as SignedIn).user.id!,
  });
  return {
    imports: [throttler],
    providers: [signIn, { provide: APP_GUARD, useClass: ThrottlerGuard }],
  };
}

const api = {
  async start(guard: Guard, setup: Setup, workMs: number): Promise<string> {
    @Controller()
    class WorkingController {
      @Get()
      work() {
        const end = performance.now() + workMs;
        while (performance.now() < end);
        return { hello: 'world' };
      }
    }
    const parts = await limitedByUser(guard, setup);
    return listen(await createApp('Fastify', { ...parts, controllers: [WorkingController] }));
  },
};
export type WorkingServerApi = typeof api;
serve(api);
