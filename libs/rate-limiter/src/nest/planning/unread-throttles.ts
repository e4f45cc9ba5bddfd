// A `@Throttle` that is left behind in a move would be ignored in silence, and its strict route would get
// the loose global limit. So an app without `fromThrottler` doesn't start until each of the throttler's
// decorators has a throttler guard to read it. The throttler is never imported: its metadata is read by key.

import type { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import type { Reporter } from '../../engine/report/reporter.js';
import { SettingError } from '../../options/setting.js';
import { globalGuardsOf, metadata, providedClasses } from '../internals.js';
import { methodOf, type Handler } from './handlers.js';

/** What the metadata keys of `@Throttle` and `@SkipThrottle` start with. */
export const THROTTLER = 'THROTTLER:';

export function refuseUnreadThrottles(
  handlers: readonly Handler[],
  container: ModulesContainer,
  config: ApplicationConfig,
): void {
  const unguarded = handlers.filter((handler) => !guardsOf(handler).some(isThrottlerGuard));
  // Where the throttler still guards some routes, a `@SkipThrottle` on another route is merely true.
  const start = unguarded.length < handlers.length ? `${THROTTLER}LIMIT` : THROTTLER;
  const unread = unguarded.flatMap((handler) => {
    const { component, name, label } = handler;
    // The stand-in guard of `nestjs-sluice/throttler` is marked too, as only `fromThrottler` reads it.
    if (guardsOf(handler).some((guard) => isMarked(guard, THROTTLER))) return label;
    if (isMarked(methodOf(component, name), start)) return label;
    return isMarked(component.type, start) ? component.label : [];
  });
  if (unread.length === 0 || hasGlobalGuard(container, config)) return;
  throw new SettingError(
    `Nothing reads the @Throttle, @SkipThrottle or ThrottlerGuard on ${[...new Set(unread)].join(', ')}. ` +
      "Spread fromThrottler() of 'nestjs-sluice/throttler' into RateLimiterModule's options to keep " +
      'them, or replace them with @EnableRateLimiting and @DisableRateLimiting.',
  );
}

/** For an app that no throttlers limit globally. Our stand-in guard decides nothing, so as a global guard it would limit no route. */
export function refuseGlobalStandIn(config: ApplicationConfig): void {
  if (!globalGuardsOf(config).some((guard) => isMarked(guard, THROTTLER))) return;
  throw new SettingError(
    "Our ThrottlerGuard limits nothing as a global guard. Delete that binding. To limit every route, spread fromThrottler() into RateLimiterModule's " +
      'options, without { global: false }.',
  );
}

/** For an app with `fromThrottler`. It may keep the old guard on purpose, so this doesn't stop it. */
export function adviseOnOldGuard(
  handlers: readonly Handler[],
  container: ModulesContainer,
  config: ApplicationConfig,
  reporter: Reporter,
): void {
  const guarded = handlers.find((handler) => guardsOf(handler).some(isThrottlerGuard));
  if (!guarded && !hasGlobalGuard(container, config)) return;
  reporter.advise(
    `The guard of @nestjs/throttler is still bound ${guarded ? `on ${guarded.label}` : 'globally'}, ` +
      'and limits calls by its own counts. With fromThrottler, remove that guard and ThrottlerModule.',
  );
}

/** What follows `start` in the target's metadata keys: `short`, if it has `THROTTLER:LIMITshort`. */
export function keysAfter(start: string, target: object): string[] {
  return Reflect.getMetadataKeys(target).flatMap((key: unknown) =>
    typeof key === 'string' && key.startsWith(start) ? key.slice(start.length) : [],
  );
}

function isMarked(target: object, start: string): boolean {
  return keysAfter(start, target).length > 0;
}

/** The guards that `@UseGuards` puts on any of these classes and methods. */
export function guardsOn(targets: readonly object[]): object[] {
  return targets.flatMap((target) => metadata<object[]>('guards', target) ?? []);
}

function guardsOf({ component, name }: Handler): object[] {
  return guardsOn([component.type, methodOf(component, name)]);
}

/** A guard that is a provider is an APP_GUARD, or another guard may call it for any handler. */
function hasGlobalGuard(container: ModulesContainer, config: ApplicationConfig): boolean {
  return [...config.getGlobalGuards(), ...providedClasses(container)].some(isThrottlerGuard);
}

/** For a class or an instance, also of a subclass. Passport's guards have a `handleRequest` too. */
function isThrottlerGuard(guard: object): boolean {
  const members = typeof guard === 'function' ? (guard.prototype as object | undefined) : guard;
  return (
    !!members && ['getTracker', 'handleRequest', 'shouldSkip'].every((name) => name in members)
  );
}
