import { Controller, Get, HttpException, type ExecutionContext } from '@nestjs/common';
import { APP_GUARD, ApplicationConfig } from '@nestjs/core';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import { ThrottlerGuard, ThrottlerModule } from '@nestjs/throttler';
import assert from 'node:assert/strict';
import { EnableRateLimiting, RateLimiterModule } from 'nestjs-sluice';
import { windowsOf, type Contender, type Setup } from './contender.js';
import { createApp, type AppParts } from './nest-app.js';
import { throttlerStorage } from './peers.js';
import { dashboardOf, limitsOf, storeOf } from './sluice.js';

export type Guard = 'none' | 'nestjs-sluice' | '@nestjs/throttler';

@Controller()
class TrivialController {
  @Get()
  hello(this: void) {
    return { hello: 'world' };
  }
}

@Controller()
@EnableRateLimiting('route')
class LimitedController extends TrivialController {}

const controllerOf = (setup: Setup) =>
  setup.hasRoutePolicy ? LimitedController : TrivialController;

/** An app of one trivial route, limited globally as each library's docs show. */
export async function trivialApp(guard: Guard, setup: Setup): Promise<AppParts> {
  const controllers = [controllerOf(setup)];
  if (guard === 'none') return { controllers };
  if (guard === 'nestjs-sluice') {
    const options = {
      globalPolicy: limitsOf(setup),
      ...(setup.hasRoutePolicy && { policies: { route: limitsOf(setup) } }),
      store: await storeOf(setup),
      trustedProxies: setup.forwardedFor && 'loopback',
    };
    return { controllers, imports: [RateLimiterModule.forRoot(options), ...dashboardOf(setup)] };
  }
  const throttlers = windowsOf(setup).map((ttl) => ({ ttl, limit: setup.limit }));
  return {
    controllers,
    imports: [ThrottlerModule.forRoot({ throttlers, storage: await throttlerStorage(setup) })],
    providers: [{ provide: APP_GUARD, useClass: ThrottlerGuard }],
  };
}

/** The app's global guard, given a fresh context for each call. */
export async function wholeGuard(name: Guard, setup: Setup): Promise<Contender<ExecutionContext>> {
  const app = await createApp('Fastify', await trivialApp(name, setup));
  const [guard, ...others] = app.get(ApplicationConfig).getGlobalGuards();
  assert(guard && others.length === 0, `${name} should have one global guard`);
  return {
    prepare: (ip) => contextFor(ip, controllerOf(setup)),
    decide: (context) => guard.canActivate(context),
    isAdmitted: (answer) => answer === true,
    isRejection: (thrown) => thrown instanceof HttpException && thrown.getStatus() === 429,
  };
}

/** What the guards use of Fastify's reply. */
class Reply {
  readonly raw = {};
  readonly headers: Record<string, unknown> = {};

  header(name: string, value: unknown): void {
    this.headers[name] = value;
  }
}

function contextFor(ip: string, controller: typeof TrivialController): ExecutionContext {
  const request = { ip, headers: {}, socket: { remoteAddress: ip }, raw: {} };
  const { hello } = TrivialController.prototype;
  return new ExecutionContextHost([request, new Reply()], controller, hello);
}
