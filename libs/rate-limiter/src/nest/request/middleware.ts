import type { AppliedPolicy } from '../../engine/policy/applied-policy.js';
import type { RateLimitRequest } from '../../engine/policy/context.js';
import type { Limiter } from '../../engine/admission/limiter.js';
import { andThen, orElse } from '../../engine/maybe-promise.js';
import { isKeyedBy } from '../../engine/policy/policy.js';
import { SettingError } from '../../options/setting.js';
import { RateLimitExceededException } from '../../transports/http/rate-limit-exceeded.exception.js';
import { transportFor } from '../../transports/index.js';
import { payloadOf } from '../../transports/rejection.js';
import type { AppState } from '../module/app-state.js';
import type { RoutePlan } from '../planning/route-plan.js';
import { enter } from './enter.js';

/** Middleware for `app.use`, on Express or Fastify. */
export type RateLimitMiddleware = (
  request: Pick<RateLimitRequest, 'headers' | 'method'>,
  response: unknown,
  next: (error?: unknown) => void,
) => void;

export function useBeforeRouting(limiter: Limiter, plans: readonly RoutePlan[]): AppliedPolicy {
  const { policy } = limiter;
  if (policy.stage === 'afterAuth' && !isKeyedBy(policy, 'shared')) {
    throw new SettingError(
      `${policy.place} runs after auth, and middleware runs before. Use a policy by ` +
        "address, a shared one, or one with stage: 'beforeAuth'.",
    );
  }
  const mayBeWithdrawn = plans.some(({ uses }) =>
    uses.some((use) => use.policy === policy && use.hasOwnLimits),
  );
  return limiter.applyTo(undefined, { beforeAuth: true, mayBeWithdrawn });
}

export function createMiddleware(
  app: AppState,
  uses: readonly AppliedPolicy[],
): RateLimitMiddleware {
  const http = transportFor('http')!;
  const { adapter } = app;
  adapter.watchCors();
  return (request, response, next) => {
    if (uses.length === 0 || isPreflight(request) || isUnlimited(app, request)) return next();
    const call = enter(app, http, [request, response]);
    // Passed on as an error, a rejection reaches the app's exception filters.
    const outcome = orElse<unknown>(
      () => call.beforeAuth(uses),
      (error) => error ?? new Error('A rate limit policy failed.'),
    );
    void andThen(outcome, (result) => {
      if (result !== true) {
        return adapter.addCorsHeaders(request, response, () => next(legible(result)));
      }
      for (const ticket of call.tickets) ticket.isPrepaid = true;
      next();
    });
  };
}

/** Mercurius handles its route's errors itself, and answers 200 to one that lacks these. */
function legible(error: unknown): unknown {
  if (!(error instanceof RateLimitExceededException)) return error;
  return Object.assign(error, {
    statusCode: error.getStatus(),
    extensions: payloadOf(error.lease),
  });
}

function isUnlimited({ unlimitedUrls, adapter }: AppState, request: object): boolean {
  return unlimitedUrls.some((isOurs) => isOurs(adapter.urlOf(request)));
}

function isPreflight({ method, headers }: RateLimitRequest): boolean {
  return method === 'OPTIONS' && 'access-control-request-method' in headers;
}
