// Turns a throttler's numbers and functions into the options of a policy.

import type { ExecutionContext } from '@nestjs/common';
import { fixedWindow, slidingLog, type Limits } from '../limits/factories.js';
import type { RateLimitContext } from '../nest/module/options.js';
import type { SourceHost } from '../nest/planning/policy-source.js';
import { MAX_DURATION } from '../options/duration.js';
import { Recent } from '../options/recent.js';
import { expected, isBlank, MAX_COUNT, SettingError, within } from '../options/setting.js';
import type { Resolvable, ThrottledRequest, Throttler } from './options.js';

/** Source text with no parameter: `() => …`, `function () {…}` or `name() {…}`, unless it uses `arguments` or is bound. */
const TAKES_NOTHING = /^(async\s*)?[\w\s]*\(\s*\)(?!.*\b(arguments|native code)\b)/s;

/** The throttler's `limits` and `blockFor`. `place` names it in messages. */
export function limitsAndBlockOf(throttler: Throttler, place: string, host: SourceHost) {
  const { limit, ttl } = throttler;
  const blockDuration = throttler.blockDuration ?? ttl;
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
  const keep = typeof ttl === 'function' && ttlKeeper(place, host);
  return {
    limits: resolving({ limit, ttl }, ([count, ms], context) =>
      limitsOf(count!, keep ? keep(count!, ms!, context!) : ms!),
    ),
    blockFor: resolving({ blockDuration }, ([ms]) => (ms! > 0 ? durationOf(ms!) : undefined)),
  };
}

/**
 * A count belongs to one length of window. A `ttl` function such as "the time until midnight" would so start
 * a new count with each call. The function given here holds a caller to its first `ttl` until that has passed.
 * Each `limit` is held apart, so that a caller who signs in doesn't get the paid limit over the free window.
 */
function ttlKeeper(place: string, { clock, hasSharedStore, advise }: SourceHost) {
  const windows = new Recent<{ ttl: number; end: number }>(50_000);
  return (limit: number, ttl: number, context: RateLimitContext): number => {
    const call = callOf(context);
    const id = `${call.getClass().name}.${call.getHandler().name} ${limit} ${context.key}`;
    const [window, now] = [windows.get(id, () => ({ ttl, end: 0 })), clock.now()];
    if (window.end <= now) Object.assign(window, { ttl, end: now + ttl });
    else if (window.ttl !== ttl && hasSharedStore) {
      advise(
        `${place} has a ttl that changes within a caller's window, so each process may count that caller ` +
          "apart. For a quota that ends at midnight, use a policy with fixedWindow and align: 'calendar'.",
      );
    }
    return window.ttl;
  };
}

/** Undefined if the throttler counts by address. */
export function keyOf(throttler: Throttler, host: SourceHost) {
  const { getTracker, generateKey, name } = throttler;
  if (!getTracker && !generateKey) return undefined;
  return async (context: RateLimitContext) => {
    const tracker = await trackerOf(throttler, context, host);
    const key: unknown = generateKey
      ? await generateKey(callOf(context), tracker as string, name)
      : tracker;
    // eslint-disable-next-line @typescript-eslint/no-base-to-string -- The throttler counts by any value's text.
    return key == null ? undefined : String(key);
  };
}

export function trackerOf(
  { getTracker }: Throttler,
  context: RateLimitContext,
  host: SourceHost,
): unknown {
  if (!getTracker) return context.ip;
  const call = callOf(context);
  if (!context.request) return getTracker(call.switchToHttp().getRequest<ThrottledRequest>(), call);
  // The adapter knows nothing of `trustedProxies`: its `req.ip` would be the proxy's, or the caller's own choice.
  const get = (request: object, name: string | symbol): unknown =>
    name === 'ip' ? context.ip : name === 'ips' ? [context.ip] : Reflect.get(request, name);
  const request = host.hasTrustedProxies ? new Proxy(context.request, { get }) : context.request;
  return getTracker(request as ThrottledRequest, call);
}

export function skipOf({ skipIf, ignoreUserAgents }: Throttler) {
  const patterns = Array.isArray(ignoreUserAgents) ? ignoreUserAgents : [];
  if (!skipIf && patterns.length === 0) return undefined;
  return async (context: RateLimitContext) => {
    const call = context.executionContext;
    if (call && (typeof skipIf === 'function' ? await skipIf(call) : skipIf)) return true;
    const agent = context.header('user-agent');
    // Unlike `test`, `search` keeps no position between calls for a pattern with the `g` flag.
    return agent !== undefined && patterns.some((pattern) => agent.search(pattern) >= 0);
  };
}

/**
 * Whether a function may read the user. One with no parameter, such as `() => isTest`, is taken not to, unless it
 * gives the key: that one can only be reading the call from a store such as `AsyncLocalStorage`.
 */
export function mayReadUser(throttler: Throttler): boolean {
  const { limit, ttl, blockDuration, skipIf, getTracker, generateKey } = throttler;
  const takesCall = (option: unknown) =>
    typeof option === 'function' && !TAKES_NOTHING.test(String(option));
  return !!getTracker || !!generateKey || [limit, ttl, blockDuration, skipIf].some(takesCall);
}

/** What `make` gives for some options: at once if they are numbers, and else for each call. */
function resolving<T>(
  options: Record<string, Resolvable>,
  make: (numbers: number[], context?: RateLimitContext) => T,
) {
  const [names, values] = [Object.keys(options), Object.values(options)];
  const read = (known: unknown[]) =>
    known.map((value, at) => within(names[at]!, () => readNumber(value)));
  if (values.every((value) => typeof value !== 'function')) return make(read(values));
  return async (context: RateLimitContext) => {
    const resolve = async (value: Resolvable) =>
      typeof value === 'function' ? value(callOf(context)) : value;
    return make(read(await Promise.all(values.map(resolve))), context);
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
