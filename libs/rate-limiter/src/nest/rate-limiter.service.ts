import { Injectable } from '@nestjs/common';
import { ApplicationConfig } from '@nestjs/core';
import type { Observable } from 'rxjs';
import type { RateLimitRequest } from '../engine/policy/context.js';
import type { PolicyName } from '../engine/policy/policy-names.js';
import type { RateLimiterEvent } from '../engine/report/events.js';
import type { RateLimiter } from '../engine/admission/rate-limiter.js';
import { within } from '../options/setting.js';
import { eventStream } from './event-stream.js';
import { Installer } from './module/installer.js';
import { outerInterceptor } from './request/interceptor.js';
import {
  createMiddleware,
  useBeforeRouting,
  type RateLimitMiddleware,
} from './request/middleware.js';
import { AppState } from './module/app-state.js';

/** A handler, and the names of the policies that apply to it. */
export interface RouteInfo {
  /** Such as `OrdersController.list`. */
  handler: string;
  method?: string;
  /** The route's pattern, without the global prefix or version. */
  path?: string;
  policies: string[];
}

/** The app's policies, routes and events. */
@Injectable()
export class RateLimiterService {
  /** What the limiter does, as it happens. It costs nothing while nobody subscribes. */
  readonly events: Observable<RateLimiterEvent>;

  constructor(
    private readonly state: AppState,
    private readonly installer: Installer,
    private readonly config: ApplicationConfig,
  ) {
    this.events = eventStream(state.reporter);
  }

  /** The limiter of a named policy: the same object that `@InjectRateLimiter` gives. */
  policy(name: PolicyName): RateLimiter {
    return within('RateLimiterService', () => this.state.registry.get(name));
  }

  /** Every handler of the app, those with no policy too, once for each of its paths. */
  routes(): RouteInfo[] {
    return this.installer.plans.flatMap(
      ({ handler: { label: handler, http }, uses }): RouteInfo[] => {
        const policies = (path?: string) =>
          uses
            .filter(({ only }) => !only || only.some(({ paths }) => paths.includes(path!)))
            .map(({ policy }) => policy.name);
        return (
          http?.paths.map((path) => ({
            handler,
            method: http.method,
            path,
            policies: policies(path),
          })) ?? [{ handler, policies: policies() }]
        );
      },
    );
  }

  /**
   * Applies a named policy before routing and body parsing, so unknown paths count too. Pass it to
   * `app.use`. Preflights are free, and a route that names the policy too is charged once, at its cost.
   */
  middleware(policy: PolicyName): RateLimitMiddleware {
    const { registry, settings } = this.state;
    const use = within('RateLimiterService.middleware', () =>
      useBeforeRouting(registry.get(policy), this.installer.plans),
    );
    if (!settings.enabled) return createMiddleware(this.state, []);
    this.installer.addMiddleware(use.policy);
    this.state.reservesBeforeRouting ||= use.reserves;
    // Any handler may now run under a permit or a reservation, and has to keep it if its client leaves.
    const isIntercepted = this.config.getGlobalInterceptors().includes(outerInterceptor);
    if ((use.mayTakePermits || use.reserves) && !isIntercepted) {
      this.config.addGlobalInterceptor(outerInterceptor);
    }
    return createMiddleware(this.state, [use]);
  }

  /** The address that a request or a socket's handshake is from, behind any trusted proxies. */
  addressOf(request: Pick<RateLimitRequest, 'headers'>): string | undefined {
    return this.state.addresses.of(request, 128);
  }
}
