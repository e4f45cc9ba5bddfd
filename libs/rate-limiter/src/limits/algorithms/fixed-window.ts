import type { Algorithm } from '../algorithm.js';
import { nextBoundary } from '../calendar.js';

/** `used` permits, which all return at `expiresAt`. */
export const fixedWindow: Algorithm = {
  fields: 1,

  inUse: (usage) => usage.used,

  timeUntil: (usage, _limit, now) => usage.expiresAt - now,

  charge(usage, limit, now, inUse, amount) {
    if (usage.expiresAt <= now) {
      usage.expiresAt = limit.calendar ? nextBoundary(limit, now) : now + limit.window;
    }
    usage.used = inUse + amount;
    return usage.expiresAt;
  },

  refund(usage, _limit, _now, amount, lapsesAt) {
    if (usage.expiresAt === lapsesAt) usage.used = Math.max(0, usage.used - amount);
  },
};
