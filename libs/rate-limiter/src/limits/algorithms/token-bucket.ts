import { oneOf, readCount, readFields } from '../../options/setting.js';
import { RATE_OPTIONS, type TimedAlgorithm, type Usage } from '../algorithm.js';
import { MAX_WAIT, quotient, remainder } from '../exact-math.js';
import type { Limit } from '../limit.js';

const OPTIONS = { ...RATE_OPTIONS, burst: readCount, refill: oneOf('smooth', 'stepped') };

/**
 * `used` tokens were missing at the time `since`. With a smooth refill, the next of them had come
 * `position / window` of its way back. The bucket was last found full at `openedAt`.
 */
export const tokenBucket: TimedAlgorithm = {
  code: 't',
  fields: 4,

  read(definition) {
    const { rate, burst, refill, ...rest } = readFields(definition, OPTIONS, 'rate');
    return { ...rest, ...rate, room: burst ?? rate.count, stepped: refill === 'stepped' };
  },

  inUse(usage, limit, now) {
    const elapsed = Math.max(0, now - usage.since);
    const refilled = limit.stepped
      ? Math.floor(elapsed / limit.window) * limit.count
      : quotient(elapsed, limit.count, usage.position, limit.window);
    return Math.max(0, usage.used - refilled);
  },

  timeUntil: (usage, limit, now, target) =>
    Math.min(usage.expiresAt, refillTime(usage, limit, target)) - now,

  charge(usage, limit, now, inUse, amount) {
    const elapsed = Math.max(0, now - usage.since);
    if (inUse === 0) {
      usage.since = usage.openedAt = now;
      usage.position = 0;
    } else if (limit.stepped) {
      usage.since += elapsed - (elapsed % limit.window);
    } else {
      usage.since += elapsed;
      usage.position = remainder(elapsed, limit.count, usage.position, limit.window);
    }
    usage.used = inUse + amount;
    usage.expiresAt = refillTime(usage, limit, 0);
    return usage.expiresAt;
  },

  chargeLate(usage, limit, now, inUse, amount, lapsesAt) {
    const chargedAt = inUse > 0 ? now : Math.min(now, lapsesAt - timeToRefill(limit, amount));
    return tokenBucket.charge(usage, limit, chargedAt, inUse, amount);
  },

  timeToLapse(limit, used, resetMs) {
    const staying = Math.min(used, limit.capacity) - 1;
    const rest = limit.stepped
      ? timeToRefill(limit, used) - timeToRefill(limit, used - staying)
      : timeToRefill(limit, staying);
    return resetMs + rest;
  },

  draining({ count, window, stepped }, used, lapsesInMs) {
    const steps = Math.ceil(used / count) - Math.ceil(lapsesInMs / window);
    return Math.min(
      used,
      stepped ? used - steps * count : Math.ceil((lapsesInMs * count) / window),
    );
  },

  refund(usage, limit, now, amount, lapsesAt, chargedAt) {
    // What the refill has replaced already must not come back a second time.
    if (chargedAt < usage.openedAt) return;
    const outstanding = limit.stepped
      ? Math.ceil((lapsesAt - now) / limit.window) * limit.count
      : quotient(lapsesAt - now, limit.count, limit.window - 1, limit.window);
    usage.used = Math.max(0, usage.used - Math.min(amount, outstanding));
    usage.expiresAt =
      usage.used === 0 ? now : Math.min(usage.expiresAt, refillTime(usage, limit, 0));
  },
};

/** The first whole millisecond at which no more than `target` tokens are missing. */
function refillTime(usage: Usage, { count, window, stepped }: Limit, target: number): number {
  const tokens = usage.used - target;
  const time = stepped
    ? Math.ceil(tokens / count) * window
    : quotient(tokens - 1, window, window - usage.position + count - 1, count);
  return usage.since + Math.min(time, MAX_WAIT);
}

function timeToRefill({ count, window, stepped }: Limit, tokens: number): number {
  const time = stepped
    ? Math.ceil(tokens / count) * window
    : quotient(tokens, window, count - 1, count);
  return Math.min(time, MAX_WAIT);
}
