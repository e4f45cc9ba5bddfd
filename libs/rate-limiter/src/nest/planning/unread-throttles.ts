// A `@Throttle` that is left behind in a move would be ignored in silence, and its strict route would get
// the loose global limit. So an app without `fromThrottler` doesn't start until each of the throttler's
// decorators has a throttler guard to read it. The throttler is never imported: its metadata is read by key.

import type { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { SettingError } from '../../options/setting.js';
import { metadata, providedClasses } from '../internals.js';
import { methodOf, type Handler } from './handlers.js';

/** What the metadata keys of `@Throttle` and `@SkipThrottle` start with. */
export const THROTTLER = 'THROTTLER:';

export function hasThrottleMetadata(target: object): boolean {
  return Reflect.getMetadataKeys(target).some(
    (key) => typeof key === 'string' && key.startsWith(THROTTLER),
  );
}

export function refuseUnreadThrottles(
  handlers: readonly Handler[],
  container: ModulesContainer,
  config: ApplicationConfig,
): void {
  const unread = handlers.flatMap(({ component, name, label }) => {
    const [type, method] = [component.type, methodOf(component, name)];
    const place = hasThrottleMetadata(method)
      ? label
      : hasThrottleMetadata(type) && component.label;
    if (!place) return [];
    const guards = [type, method].flatMap((it) => metadata<object[]>('guards', it) ?? []);
    return guards.some(isThrottlerGuard) ? [] : place;
  });
  if (unread.length === 0) return;
  // A guard that is a provider is an APP_GUARD, or another guard may call it for any handler.
  if ([...config.getGlobalGuards(), ...providedClasses(container)].some(isThrottlerGuard)) return;
  throw new SettingError(
    `No ThrottlerGuard reads the @Throttle or @SkipThrottle on ${[...new Set(unread)].join(', ')}. ` +
      "Spread fromThrottler() of 'nestjs-sluice/throttler' into RateLimiterModule's options to keep " +
      'them, or replace them with @EnableRateLimiting and @DisableRateLimiting.',
  );
}

/** For a class or an instance, also of a subclass. Passport's guards have a `handleRequest` too. */
function isThrottlerGuard(guard: object): boolean {
  const members = typeof guard === 'function' ? (guard.prototype as object | undefined) : guard;
  return (
    !!members && ['getTracker', 'handleRequest', 'shouldSkip'].every((name) => name in members)
  );
}
