// Imitates the headers and the error of @nestjs/throttler.

import { HttpException } from '@nestjs/common';
import type { Lease } from '../engine/admission/lease.js';
import type { RateLimitContext, RateLimitHeaders } from '../nest/module/options.js';
import type { SourceHost } from '../nest/planning/policy-source.js';
import { isOurFault, retryAfterOf } from '../transports/rejection.js';
import { trackerOf } from './counting.js';
import { overridesOf } from './decorators.js';
import type {
  FromThrottlerOptions,
  Throttler,
  ThrottlerLimitDetail,
  ModuleOptions,
} from './options.js';

const MESSAGE = 'ThrottlerException: Too Many Requests';

class ThrottlerException extends HttpException {
  constructor(message: string) {
    super(message, 429);
  }
}

/** `byPolicy` has the throttlers in the order in which @nestjs/throttler asks them. */
export function headersOf(byPolicy: ReadonlyMap<string, Throttler>): RateLimitHeaders {
  return (quotas, _context, rejection) => {
    const headers: Record<string, number | undefined> = {};
    for (const [policy, { name }] of byPolicy) {
      const suffix = name === 'default' ? '' : `-${name}`;
      const quota = quotas.find((each) => each.policy === policy && !each.shadow);
      if (policy === rejection?.policy) {
        if (quota) headers[`Retry-After${suffix}`] = retryAfterOf(rejection);
        // Its guard stops at a rejection, and sends no headers for the throttlers after it.
        break;
      }
      if (!quota) continue;
      headers[`X-RateLimit-Limit${suffix}`] = quota.limit;
      headers[`X-RateLimit-Remaining${suffix}`] = quota.remaining;
      headers[`X-RateLimit-Reset${suffix}`] = Math.ceil((quota.resetMs || quota.windowMs) / 1000);
    }
    return headers;
  };
}

/** A policy's `onRejected`. A socket's or a microservice's client keeps our rejection, which it can read. */
export function throwerOf(
  throttler: Throttler,
  { errorMessage }: ModuleOptions,
  { exception = ThrottlerException }: FromThrottlerOptions,
  host: SourceHost,
) {
  return async (lease: Lease, context: RateLimitContext): Promise<void> => {
    const call = context.executionContext;
    if (!call || isOurFault(lease) || context.type === 'ws' || context.type === 'rpc') return;
    if (typeof errorMessage !== 'function') throw new exception(errorMessage || MESSAGE);
    const own = overridesOf(throttler.name, [call.getHandler(), call.getClass()]);
    const tracker = String(await trackerOf({ ...throttler, ...own }, context, host));
    const message = await errorMessage(call, detailOf(lease, context.key, tracker));
    throw new exception(message || MESSAGE);
  };
}

function detailOf(lease: Lease, key: string, tracker: string): ThrottlerLimitDetail {
  const { limit = 0, windowMs: ttl = 0, used = 0, resetMs = 0 } = lease.quotas[0] ?? {};
  const timeToExpire = Math.ceil(resetMs / 1000);
  const timeToBlockExpire = retryAfterOf(lease) ?? Math.ceil(ttl / 1000);
  return {
    limit,
    ttl,
    key,
    tracker,
    totalHits: used + 1,
    isBlocked: true,
    timeToExpire,
    timeToBlockExpire,
  };
}
