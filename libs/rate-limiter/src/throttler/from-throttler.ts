// Each throttler becomes a policy of the same name, with a count for each handler. The planner then asks, for
// each handler, which of those policies apply and what the handler's `@Throttle` changes of them.

import type { CanActivate } from '@nestjs/common';
import type { ContextFunction } from '../engine/policy/policy.js';
import { looksLikeRate } from '../limits/rate.js';
import { metadata } from '../nest/internals.js';
import type { RateLimiterOptions } from '../nest/module/options.js';
import type { PolicySource, SourceHandler, SourceUse } from '../nest/planning/policy-source.js';
import { SettingError, show, within } from '../options/setting.js';
import { keyOf, limitsAndBlockOf, mayReadUser, skipOf, type Host } from './counting.js';
import { isSkipped, overridesOf, throttledNames } from './decorators.js';
import {
  readModuleOptions,
  readOwnOptions,
  throttlersOf,
  type FromThrottlerOptions,
  type Throttler,
  type ThrottlerModuleOptions,
  type WholeOptions,
} from './options.js';
import { headersOf, throwerOf } from './responses.js';

/**
 * Takes what `ThrottlerModule.forRoot` takes, and gives options for `RateLimiterModule`. With them, the app's
 * `@Throttle` and `@SkipThrottle` keep their meaning, and clients get the throttler's headers and error.
 */
export function fromThrottler(
  options: ThrottlerModuleOptions = [],
  binding: FromThrottlerOptions = {},
): RateLimiterOptions {
  return within('fromThrottler', () => {
    const [whole, own] = [readModuleOptions(options), readOwnOptions(binding)];
    const throttlers = throttlersOf(whole);
    return {
      ipv6Prefix: whole.ipv6SubnetPrefix ?? 64,
      policySource: (host: Host) => new Throttlers(throttlers, whole, own, host),
    };
  });
}

/**
 * Takes the place of the throttler's guard in `@UseGuards`, and marks a class or handler as throttled.
 * It decides nothing itself.
 */
export class ThrottlerGuard implements CanActivate {
  canActivate(): boolean {
    return true;
  }
}

class Throttlers implements PolicySource {
  readonly policies: Record<string, unknown> = {};
  private readonly byPolicy: Map<string, Throttler>;

  constructor(
    throttlers: readonly Throttler[],
    whole: WholeOptions,
    private readonly binding: FromThrottlerOptions,
    private readonly host: Host,
  ) {
    if (throttlers.length === 0) {
      host.advise('fromThrottler has no throttlers, and limits nothing.');
    }
    this.byPolicy = new Map(throttlers.map((throttler) => [policyNameOf(throttler), throttler]));
    const headers = headersOf(this.byPolicy);
    for (const [policy, throttler] of this.byPolicy) {
      const place = `Throttler ${show(throttler.name)}`;
      this.policies[policy] = {
        ...within(place, () => limitsAndBlockOf(throttler, place, host)),
        key: keyOf(throttler),
        stage: this.isAfterAuth(throttler) ? 'afterAuth' : 'beforeAuth',
        skip: skipOf(throttler),
        perRoute: !throttler.generateKey,
        headers: throttler.setHeaders === false ? false : headers,
        onRejected: throwerOf(throttler, whole, binding),
      };
    }
  }

  usesOf(handler: SourceHandler): SourceUse[] {
    const { type, method, isNested, label } = handler;
    const targets = [method ?? [], isNested ? [] : type].flat();
    const named = throttledNames(targets);
    // The throttler's guard needed a subclass for other transports, which an app bound where it throttled.
    const isBound = handler.takesGlobal ? this.binding.global !== false : named.length > 0;
    if (!hasGuard(targets) && !isBound) {
      if (named.length > 0) {
        this.host.advise(`The @Throttle on ${label} has no effect: it has no ThrottlerGuard.`);
      }
      return [];
    }
    const known = [...this.byPolicy.values()].map(({ name }) => name);
    for (const name of named.filter((each) => !known.includes(each))) {
      this.host.advise(
        `The @Throttle on ${label} has no effect for ${show(name)}: no throttler has that name.`,
      );
    }
    return [...this.byPolicy].flatMap(([policy, throttler]) =>
      isSkipped(throttler.name, targets)
        ? []
        : { policy, ...this.useOf(throttler, overridesOf(throttler.name, targets), label) },
    );
  }

  private useOf(
    base: Throttler,
    own: Partial<Throttler>,
    label: string,
  ): Omit<SourceUse, 'policy'> {
    const throttler = { ...base, ...own };
    const place = `@Throttle ${show(base.name)} on ${label}`;
    const hasOwnLimits = 'limit' in own || 'ttl' in own || 'blockDuration' in own;
    const options =
      hasOwnLimits && within(place, () => limitsAndBlockOf(throttler, place, this.host));
    const key =
      own.getTracker || own.generateKey ? (keyOf(throttler) as ContextFunction) : undefined;
    return {
      // With no `blockFor` of its own, a handler would get its policy's.
      options: options ? { ...options, blockFor: options.blockFor ?? (() => undefined) } : {},
      key,
      // A generated key has the handler in it only if its function puts it there.
      sharesCount: throttler.generateKey !== undefined,
      isAfterAuth: this.isAfterAuth(throttler),
    };
  }

  private isAfterAuth(throttler: Throttler): boolean {
    const { stage } = this.binding;
    if (stage || !mayReadUser(throttler)) return stage === 'afterAuth';
    this.host.advise(
      `Throttler ${show(throttler.name)} has a function that may read the user, so it runs after the auth ` +
        "guards, and doesn't count a login that a guard refuses. If none reads the user, give " +
        "fromThrottler { stage: 'beforeAuth' } as its second argument. Else give { stage: 'afterAuth' }.",
    );
    return true;
  }
}

/** A policy's name may not read as a rate, as a throttler's such as `10s` could. */
function policyNameOf({ name }: Throttler): string {
  return looksLikeRate(name) ? `throttler ${name}` : name;
}

function hasGuard(targets: readonly object[]): boolean {
  const guards = targets.flatMap(
    (target) => metadata<{ name?: string; prototype?: object }[]>('guards', target) ?? [],
  );
  const subclass = guards.find(({ prototype }) => prototype instanceof ThrottlerGuard);
  if (!subclass) return guards.includes(ThrottlerGuard);
  throw new SettingError(
    `${subclass.name} extends our ThrottlerGuard, which calls none of its methods. Move them into ` +
      'the options of fromThrottler, such as getTracker, and use ThrottlerGuard itself.',
  );
}
