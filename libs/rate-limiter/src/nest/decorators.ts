import { createParamDecorator, Inject, type ExecutionContext } from '@nestjs/common';
import { STAYING_CALLER } from '../engine/admission/caller.js';
import type { Lease } from '../engine/admission/lease.js';
import { TicketLease } from '../engine/admission/ticket-lease.js';
import type { PolicyName } from '../engine/policy/policy-names.js';
import { SettingError } from '../options/setting.js';
import { transportFor } from '../transports/index.js';
import { findCall } from './request/call.js';
import { addDecoration, type Decoration } from './planning/decorator-metadata.js';
import type { PolicyReference, RateLimitPolicy } from './module/options.js';
import { getRateLimiterToken } from './module/tokens.js';

/** Options of `@EnableRateLimiting`. */
export interface EnableOptions {
  /** Replaces the cost of this decorator's policies. */
  cost?: RateLimitPolicy['cost'];
  /** In place of `cost`: an estimate, which is pending until it is settled. */
  reserve?: RateLimitPolicy['reserve'];
  /** Replaces their limits, and gives each handler a count of its own. Their other options stay. */
  limits?: RateLimitPolicy['limits'];
  /** Replaces their `blockFor`. */
  blockFor?: RateLimitPolicy['blockFor'];
  /** Leaves out all global policies, or those named. The policy may then be `[]`, for none. */
  skipGlobal?: boolean | readonly PolicyName[];
}

/**
 * Limits a handler, or all handlers of a class, by named or inline policies. Stacked decorators add
 * up; a handler's replace its class's. The global policy applies as well.
 */
export function EnableRateLimiting(
  policy: PolicyReference,
  options?: EnableOptions,
): ClassDecorator & MethodDecorator {
  return decorating({ kind: 'enable', policy, options });
}

/** Turns off every policy for a handler or class, the global policy and rules included. */
export function DisableRateLimiting(): ClassDecorator & MethodDecorator {
  return decorating({ kind: 'disable' });
}

/**
 * Injects this call's `Lease` under a policy, by default the handler's first. The lease is a
 * harmless one if the policy skipped the call or limiting is off.
 */
export function CurrentLease(policy?: PolicyName): ParameterDecorator {
  return (target, method, index) => {
    addDecoration({ kind: 'lease', policy }, target, method);
    leaseParameter(policy)(target, method, index);
  };
}

/** Injects the `RateLimiter` of a named policy. */
export function InjectRateLimiter(policy: PolicyName): PropertyDecorator & ParameterDecorator {
  return Inject(getRateLimiterToken(policy));
}

function decorating(decoration: Decoration): ClassDecorator & MethodDecorator {
  return (target: object, method?: string | symbol, descriptor?: PropertyDescriptor) => {
    if (
      method !== undefined &&
      (typeof target === 'function' || typeof descriptor?.value !== 'function')
    ) {
      throw new SettingError(
        `A rate limiting decorator can have no effect on ${String(method)}. Put it on a handler method or its class.`,
      );
    }
    addDecoration(decoration, target, method);
  };
}

const leaseParameter = createParamDecorator(
  (policy: string | undefined, context: ExecutionContext): Lease => {
    const call = findCall(context);
    if (call) return call.leaseFor(policy);
    return new TicketLease(policy ?? '', {
      tickets: [],
      get caller() {
        return transportFor(context.getType())?.caller(context.getArgs()) ?? STAYING_CALLER;
      },
    });
  },
);
