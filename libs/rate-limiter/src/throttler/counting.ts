// Turns a throttler's numbers and functions into the options of a policy.

import type { ExecutionContext } from '@nestjs/common';
import { fixedWindow, slidingLog, type Limits } from '../limits/factories.js';
import type { RateLimitContext } from '../nest/module/options.js';
import type { PolicySourceFactory } from '../nest/planning/policy-source.js';
import { MAX_DURATION } from '../options/duration.js';
import { expected, isBlank, MAX_COUNT, SettingError, within } from '../options/setting.js';
import type { Resolvable, ThrottledRequest, Throttler } from './options.js';

export type Host = Parameters<PolicySourceFactory>[0];

/** Source text with no parameter: `() => …`, `function () {…}` or `name() {…}`. */
const TAKES_NOTHING = /^(async\s*)?[\w\s]*\(\s*\)(?!.*\b(arguments|native code)\b)/s;

/** The throttler's `limits` and `blockFor`. `place` names it in messages. */
export function limitsAndBlockOf(throttler: Throttler, place: string, host: Host) {
  const { limit, ttl, blockDuration = ttl } = throttler;
  // The throttler's memory storage keeps a log of hits, and its Redis storage a fixed window.
  const algorithm = host.hasSharedStore ? fixedWindow : slidingLog;
  const limitsOf = (count: number, ms: number): Limits => {
    if (count > MAX_COUNT || ms <= 0) return [];
    if (ms < 1000) {
      host.advise(
        `${place} has a ttl under a second. It is in milliseconds: for a minute, write 60000.`,
      );
    }
    return algorithm({ limit: Math.max(0, Math.floor(count)), window: durationOf(ms) });
  };
  return {
    limits: resolving({ limit, ttl }, limitsOf),
    blockFor: resolving({ blockDuration }, (ms) => (ms > 0 ? durationOf(ms) : undefined)),
  };
}

/** Undefined if the throttler counts by address. */
export function keyOf(throttler: Throttler) {
  const { getTracker, generateKey, name } = throttler;
  if (!getTracker && !generateKey) return undefined;
  return async (context: RateLimitContext) => {
    const tracker = await trackerOf(throttler, context);
    return generateKey ? generateKey(callOf(context), tracker as string, name) : tracker;
  };
}

export function trackerOf({ getTracker }: Throttler, context: RateLimitContext): unknown {
  if (!getTracker) return context.ip;
  const call = callOf(context);
  const request = context.request ?? call.switchToHttp().getRequest<unknown>();
  return getTracker(request as ThrottledRequest, call);
}

export function skipOf({ skipIf, ignoreUserAgents }: Throttler) {
  if (!skipIf && !ignoreUserAgents) return undefined;
  return async (context: RateLimitContext) => {
    const call = context.executionContext;
    if (call && (typeof skipIf === 'function' ? await skipIf(call) : skipIf)) return true;
    const agent = context.header('user-agent');
    // Unlike `test`, `search` keeps no position between calls for a pattern with the `g` flag.
    return agent !== undefined && !!ignoreUserAgents?.some((pattern) => agent.search(pattern) >= 0);
  };
}

/** Whether any function is given the request. One such as `() => isTest` can't read the user from it. */
export function mayReadUser(throttler: Throttler): boolean {
  const { limit, ttl, blockDuration, skipIf, getTracker, generateKey } = throttler;
  return [limit, ttl, blockDuration, skipIf, getTracker, generateKey].some(
    (option) => typeof option === 'function' && !TAKES_NOTHING.test(String(option)),
  );
}

/** What `make` gives for some options: at once if they are numbers, and else for each call. */
function resolving<T>(options: Record<string, Resolvable>, make: (...numbers: number[]) => T) {
  const [names, values] = [Object.keys(options), Object.values(options)];
  const from = (known: unknown[]) =>
    make(...known.map((value, at) => within(names[at]!, () => readNumber(value))));
  if (values.every((value) => typeof value !== 'function')) return from(values);
  return async (context: RateLimitContext) => {
    const resolve = async (value: Resolvable) =>
      typeof value === 'function' ? value(callOf(context)) : value;
    return from(await Promise.all(values.map(resolve)));
  };
}

function readNumber(value: unknown): number {
  const number = typeof value === 'string' && !isBlank(value) ? Number(value) : value;
  if (typeof number === 'number' && !Number.isNaN(number)) return number;
  throw expected('a number', value);
}

function durationOf(ms: number): string {
  return `${Math.min(Math.ceil(ms), MAX_DURATION)}ms`;
}

function callOf({ executionContext }: RateLimitContext): ExecutionContext {
  if (executionContext) return executionContext;
  throw new SettingError("a throttler's functions need a handler's call, which this one is not.");
}
