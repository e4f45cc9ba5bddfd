// Each throttler becomes a policy of the same name, with a count for each handler. The planner then asks, for
// each handler, which of those policies apply and what the handler's `@Throttle` changes of them.

import type { ContextFunction } from '../engine/policy/policy.js';
import { looksLikeRate } from '../limits/rate.js';
import type { RateLimiterOptions } from '../nest/module/options.js';
import type {
  PolicySource,
  SourceHandler,
  SourceHost,
  SourceUse,
} from '../nest/planning/policy-source.js';
import { readFields, SettingError, show, within } from '../options/setting.js';
import { keyOf, limitsAndBlockOf, mayReadUser, skipOf } from './counting.js';
import { isSkipped, overridesOf, throttledNames } from './decorators.js';
import {
  BINDING_READERS,
  readModuleOptions,
  throttlersOf,
  type FromThrottlerOptions,
  type Throttler,
  type ThrottlerModuleOptions,
  type ModuleOptions,
} from './options.js';
import { headersOf, throwerOf } from './responses.js';
import { hasGuard } from './throttler.guard.js';

/**
 * Takes what `ThrottlerModule.forRoot` takes, and gives options for `RateLimiterModule`. With them, the app's
 * `@Throttle` and `@SkipThrottle` keep their meaning, and clients get the throttler's headers and error.
 */
export function fromThrottler(
  options: ThrottlerModuleOptions = [],
  settings: FromThrottlerOptions = {},
): RateLimiterOptions {
  return within('fromThrottler', () => {
    const common = readModuleOptions(options);
    const binding = readFields(settings, BINDING_READERS);
    const throttlers = throttlersOf(common);
    return {
      ipv6Prefix: common.ipv6SubnetPrefix ?? 64,
      policySource: (host: SourceHost) => new Throttlers(throttlers, common, binding, host),
    };
  });
}

class Throttlers implements PolicySource {
  readonly policies: Record<string, unknown> = {};
  readonly isGlobal: boolean;
  private readonly byPolicy: Map<string, Throttler>;

  constructor(
    throttlers: readonly Throttler[],
    common: ModuleOptions,
    private readonly binding: FromThrottlerOptions,
    private readonly host: SourceHost,
  ) {
    if (throttlers.length === 0) {
      host.advise('fromThrottler has no throttlers, and limits nothing.');
    }
    this.isGlobal = binding.global !== false;
    this.byPolicy = new Map(throttlers.map((throttler) => [policyNameOf(throttler), throttler]));
    const headers = headersOf(this.byPolicy);
    for (const [policy, throttler] of this.byPolicy) {
      const place = `Throttler ${show(throttler.name)}`;
      this.policies[policy] = {
        ...within(place, () => limitsAndBlockOf(throttler, place, host)),
        key: keyOf(throttler, host),
        stage: this.isAfterAuth(throttler) ? 'afterAuth' : 'beforeAuth',
        skip: skipOf(throttler),
        perRoute: !throttler.generateKey,
        headers: throttler.setHeaders === false ? false : headers,
        onRejected: throwerOf(throttler, common, binding, host),
      };
    }
  }

  usesOf(handler: SourceHandler): SourceUse[] {
    const { type, method, isNested, label } = handler;
    const targets = [method ?? [], isNested ? [] : type].flat();
    const named = throttledNames(targets);
    // Sockets, microservices and nested fields are limited only where they have our guard.
    if (!hasGuard(targets) && !(handler.takesGlobal && this.isGlobal)) {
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
    const applied = [...this.byPolicy].flatMap(([policy, base]) => {
      if (isSkipped(base.name, targets)) return [];
      if (!handler.isLeftOut(policy)) return { policy, base, own: overridesOf(base.name, targets) };
      if (!method || !throttledNames([method]).includes(base.name)) return [];
      throw new SettingError(
        `The @Throttle on ${label} can have no effect, as @DisableRateLimiting or skipGlobal turns it ` +
          'off. Replace it with @EnableRateLimiting, or delete it.',
      );
    });
    // A handler's throttlers share a stage, so that a call which one of them rejects is charged to none.
    const beforeAuth = !applied.some(({ base, own }) => this.isAfterAuth(base, own, label));
    return applied.map(({ policy, base, own }) => ({
      policy,
      beforeAuth,
      ...this.changesOf(base, own, label),
    }));
  }

  /** What differs from a throttler's policy on a handler whose decorators give the options `own`. */
  private changesOf(base: Throttler, own: Partial<Throttler>, label: string) {
    const throttler = { ...base, ...own };
    const place = `@Throttle ${show(base.name)} on ${label}`;
    const hasOwnLimits = 'limit' in own || 'ttl' in own || 'blockDuration' in own;
    const options =
      hasOwnLimits && within(place, () => limitsAndBlockOf(throttler, place, this.host));
    const key = own.getTracker || own.generateKey ? keyOf(throttler, this.host) : undefined;
    return {
      // With no `blockFor` of its own, a handler would get its policy's.
      options: options ? { ...options, blockFor: options.blockFor ?? (() => undefined) } : {},
      key: key as ContextFunction | undefined,
      // A generated key has the handler in it only if its function puts it there.
      sharesCount: throttler.generateKey !== undefined,
    };
  }

  private isAfterAuth(base: Throttler, own: Partial<Throttler> = {}, label = ''): boolean {
    const { stage } = this.binding;
    if (stage || !mayReadUser({ ...base, ...own })) return stage === 'afterAuth';
    const subject = mayReadUser(base)
      ? `Throttler ${show(base.name)}`
      : `The @Throttle on ${label}`;
    this.host.advise(
      `${subject} has a function that may read the user, so it runs after the auth guards, and doesn't ` +
        "count a login that a guard refuses. If no function reads the user, give fromThrottler { stage: 'beforeAuth' } " +
        "as its second argument. Else give { stage: 'afterAuth' }.",
    );
    return true;
  }
}

/** A policy's name may not read as a rate, as a throttler's such as `10s` could. */
function policyNameOf({ name }: Throttler): string {
  return looksLikeRate(name) ? `throttler ${name}` : name;
}
