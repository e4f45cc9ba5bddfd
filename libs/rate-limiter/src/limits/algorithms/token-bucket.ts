// A bucket is not refilled by a timer. It stores how many tokens were missing at some moment, and each
// read works out how many have come back since.
//
// The refill since that moment has to use the rates that held meanwhile, which may not be today's. An
// override brings its start and end in `limit.rates`. A change of plan has no such times, so the old rate
// is read off the stored time at which the bucket is full, and holds until the first call under the new plan.

import { oneOf, readCount, readFields } from '../../options/setting.js';
import { RATE_OPTIONS, type TimedAlgorithm, type Usage } from '../algorithm.js';
import { MAX_WAIT, quotient, remainder } from '../exact-math.js';
import type { Limit, TimedRate } from '../limit.js';

const OPTIONS = { ...RATE_OPTIONS, burst: readCount, refill: oneOf('smooth', 'stepped') };

/**
 * `used` tokens were missing at the time `since`. With a smooth refill, the next of them had come
 * `position / window` of its way back.
 */
type Level = Pick<Usage, 'used' | 'since' | 'position'>;

export const tokenBucket: TimedAlgorithm = {
  code: 't',
  fields: 4,

  read(definition) {
    const { rate, burst, refill, ...rest } = readFields(definition, OPTIONS, 'rate');
    return { ...rest, ...rate, room: burst ?? rate.count, stepped: refill === 'stepped' };
  },

  inUse(usage, limit, now) {
    const level = levelOf(usage);
    refill(level, limit, changingRates(usage, limit, now), now);
    return level.used;
  },

  timeUntil(usage, limit, now, target) {
    const time = timeAt(usage, limit, changingRates(usage, limit, now), target);
    return Math.min(usage.expiresAt, time) - now;
  },

  charge(usage, limit, now, inUse, amount) {
    if (inUse === 0) {
      usage.since = usage.openedAt = now;
      usage.position = 0;
    } else refill(usage, limit, changingRates(usage, limit, now), now);
    usage.used = inUse + amount;
    return (usage.expiresAt = expiryOf(usage, limit));
  },

  chargeLate(usage, limit, now, inUse, amount, expiresAt) {
    const isNow = inUse > 0 || limit.count === 0;
    const chargedAt = isNow ? now : Math.min(now, expiresAt - timeToRefill(limit, amount));
    return tokenBucket.charge(usage, limit, chargedAt, inUse, amount);
  },

  hasOldRate: (usage, limit) => !isOverridden(limit, usage.since) && !isAtRate(usage, limit),

  timeToExpiry(limit, used, resetMs) {
    const staying = Math.min(used, limit.capacity) - 1;
    if (staying < 0) return timeToRefill(limit, used);
    const rest = limit.stepped
      ? timeToRefill(limit, used) - timeToRefill(limit, used - staying)
      : timeToRefill(limit, staying);
    return resetMs + rest;
  },

  draining({ count, window, stepped }, used, expiresInMs) {
    if (count === 0) return used;
    const steps = Math.ceil(used / count) - Math.ceil(expiresInMs / window);
    return Math.min(
      used,
      stepped ? used - steps * count : Math.ceil((expiresInMs * count) / window),
    );
  },

  refund(usage, limit, now, amount, expiresAt, chargedAt) {
    // The bucket was last found full at `openedAt`. What the refill has replaced must not come back twice.
    if (chargedAt < usage.openedAt) return;
    const rates = changingRates(usage, limit, now);
    // Once the rate has changed, nothing tells how much was replaced, and the doubt favours the caller.
    const isKnown =
      !rates && isAtRate(usage, limit) && !isOverridden(limit, chargedAt) && limit.count > 0;
    if (rates) refill(usage, limit, rates, now);
    const leftMs = Math.max(0, expiresAt - now);
    const outstanding = limit.stepped
      ? Math.ceil(leftMs / limit.window) * limit.count
      : quotient(leftMs, limit.count, limit.window - 1, limit.window);
    usage.used = Math.max(0, usage.used - (isKnown ? Math.min(amount, outstanding) : amount));
    usage.expiresAt = usage.used === 0 ? now : Math.min(usage.expiresAt, expiryOf(usage, limit));
  },
};

function levelOf({ used, since, position }: Level): Level {
  return { used, since, position };
}

/** Whether an override has held since then. The last rate is the base rate, which follows all overrides. */
function isOverridden({ rates }: Limit, since: number): boolean {
  return rates !== undefined && rates.at(-2)!.until >= since;
}

/** Whether the bucket was last charged at today's rate: that rate would fill it just at `expiresAt`. */
function isAtRate(usage: Usage, limit: Limit): boolean {
  return refillTime(usage, limit, limit.count, 0) === usage.expiresAt;
}

/** The rates from `usage.since` on. Undefined in the usual case, where there is only the limit's own. */
function changingRates(usage: Usage, limit: Limit, now: number): readonly TimedRate[] | undefined {
  if (isOverridden(limit, usage.since)) return limit.rates;
  // Right after a charge no time has passed, so no former rate can matter and the division is saved.
  if (now <= usage.since || isAtRate(usage, limit)) return undefined;
  const { used, position } = usage;
  const { window, stepped, count } = limit;
  const ms = Math.max(1, usage.expiresAt - usage.since);
  // Several counts take the same number of steps. The largest favours the caller.
  const steps = Math.ceil(ms / window);
  const former = stepped
    ? Math.max(1, steps > 1 ? Math.ceil(used / (steps - 1)) - 1 : used)
    : quotient(used - 1, window, window - position + ms - 1, ms);
  return [
    { count: former, until: now },
    { count, until: Infinity },
  ];
}

/** Moves a level on to a later time. */
function refill(level: Level, limit: Limit, rates: readonly TimedRate[] | undefined, to: number) {
  if (!rates) return refillAt(level, limit, limit.count, to);
  for (const { count, until } of rates) refillAt(level, limit, count, Math.min(until, to));
}

function refillAt(level: Level, { window, stepped }: Limit, count: number, to: number): void {
  const eexpired = Math.max(0, to - level.since);
  const steps = Math.floor(eexpired / window);
  const tokens = stepped ? steps * count : quotient(eexpired, count, level.position, window);
  level.used = Math.max(0, level.used - tokens);
  level.since += stepped ? steps * window : eexpired;
  if (!stepped) level.position = remainder(eexpired, count, level.position, window);
}

/** The first whole millisecond at which no more than `target` tokens are missing. */
function timeAt(
  from: Level,
  limit: Limit,
  rates: readonly TimedRate[] | undefined,
  target: number,
) {
  if (!rates) return refillTime(from, limit, limit.count, target);
  const level = levelOf(from);
  let time = 0;
  for (const { count, until } of rates) {
    time = refillTime(level, limit, count, target);
    if (time <= until) break;
    refillAt(level, limit, count, until);
  }
  return time;
}

/** The same at one rate. */
function refillTime(level: Level, { window, stepped }: Limit, count: number, target: number) {
  if (count === 0) return level.since + MAX_WAIT;
  const tokens = level.used - target;
  const time = stepped
    ? Math.ceil(tokens / count) * window
    : quotient(tokens - 1, window, window - level.position + count - 1, count);
  return level.since + Math.min(time, MAX_WAIT);
}

/** No sooner than at the base rate, as an override that raises the rate may be ended early. */
function expiryOf(usage: Usage, limit: Limit): number {
  if (!isOverridden(limit, usage.since)) return refillTime(usage, limit, limit.count, 0);
  const base = refillTime(usage, limit, limit.rates!.at(-1)!.count, 0);
  return Math.max(base, timeAt(usage, limit, limit.rates, 0));
}

function timeToRefill(limit: Limit, tokens: number): number {
  return tokens && refillTime({ used: tokens, since: 0, position: 0 }, limit, limit.count, 0);
}
