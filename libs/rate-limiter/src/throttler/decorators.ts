// Reads `@Throttle` and `@SkipThrottle` as the throttler's guard does. Each value is under a metadata key of
// its own that ends in the throttler's name, such as `THROTTLER:LIMITshort`. A handler's value wins over its
// class's, one by one: a handler that gives only a `limit` keeps its class's `ttl`.

import { keysAfter, THROTTLER } from '../nest/planning/unread-throttles.js';
import type { Throttler } from './options.js';

const KEYS = {
  limit: 'LIMIT',
  ttl: 'TTL',
  blockDuration: 'BLOCK_DURATION',
  getTracker: 'TRACKER',
  generateKey: 'KEY_GENERATOR',
};

/** The options that `@Throttle` gives a throttler. `targets` are a handler and then its class. */
export function overridesOf(name: string, targets: readonly object[]): Partial<Throttler> {
  const given = Object.entries(KEYS).map(([option, key]) => [option, valueOf(key + name, targets)]);
  return Object.fromEntries(given.filter(([, value]) => value != null)) as Partial<Throttler>;
}

export function isSkipped(name: string, targets: readonly object[]): boolean {
  return Boolean(valueOf(`SKIP${name}`, targets));
}

/** The throttlers that a `@Throttle` on these targets names, even with no value. */
export function throttledNames(targets: readonly object[]): string[] {
  return targets.flatMap((target) => keysAfter(THROTTLER + KEYS.limit, target));
}

function valueOf(key: string, targets: readonly object[]): unknown {
  const values = targets.map((target) => Reflect.getMetadata(THROTTLER + key, target) as unknown);
  return values.find((value) => value !== undefined);
}
