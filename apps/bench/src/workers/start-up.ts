// Imports a limiter and starts an app of many routes, once: a second time, all would be cached.
import { Controller, Get } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import type { Guard } from '../contenders/guards.js';
import { createApp, listen, type AppParts } from '../contenders/nest-app.js';
import { serve } from '../harness/child.js';

const ROUTES_PER_CONTROLLER = 10;

/** A global limit on every route, and a tighter one on one route of each controller. */
interface Limits {
  parts: AppParts;
  tighten: MethodDecorator;
}

async function importLimits(guard: Guard): Promise<Limits> {
  if (guard === 'none') return { parts: {}, tighten: () => {} };
  if (guard === 'nestjs-sluice') {
    const { EnableRateLimiting, RateLimiterModule } = await import('nestjs-sluice');
    const imports = [RateLimiterModule.forRoot({ globalPolicy: '100/minute' })];
    return { parts: { imports }, tighten: EnableRateLimiting('5/minute') };
  }
  const { Throttle, ThrottlerGuard, ThrottlerModule } = await import('@nestjs/throttler');
  return {
    parts: {
      imports: [ThrottlerModule.forRoot([{ ttl: 60_000, limit: 100 }])],
      providers: [{ provide: APP_GUARD, useClass: ThrottlerGuard }],
    },
    tighten: Throttle({ default: { limit: 5 } }),
  };
}

function createController(number: number, tighten: MethodDecorator) {
  const type = Object.defineProperty(class {}, 'name', { value: `Controller${number}` });
  for (let route = 0; route < ROUTES_PER_CONTROLLER; route++) {
    const [name, descriptor] = [`route${route}`, { value: () => 'done', writable: true }];
    Object.defineProperty(type.prototype, name, descriptor);
    Get(`${name}/:id`)(type.prototype, name, descriptor);
    if (route === 0) tighten(type.prototype, name, descriptor);
  }
  Controller(`things${number}`)(type);
  return type;
}

const api = {
  /** `startMs` runs from decorating the controllers until the app listens. */
  async start(guard: Guard, routes: number) {
    const began = performance.now();
    const { parts, tighten } = await importLimits(guard);
    const imported = performance.now();
    const controllers = Array.from({ length: routes / ROUTES_PER_CONTROLLER }, (_, number) =>
      createController(number, tighten),
    );
    await listen(await createApp('Express', { ...parts, controllers }));
    return { importMs: imported - began, startMs: performance.now() - imported };
  },
};
export type StartUpApi = typeof api;
serve(api);
