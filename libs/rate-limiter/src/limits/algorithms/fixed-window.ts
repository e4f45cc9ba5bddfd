import { oneOf, readFields } from '../../options/setting.js';
import { RATE_OPTIONS, type TimedAlgorithm } from '../algorithm.js';
import { nextBoundary } from '../calendar.js';

const OPTIONS = { ...RATE_OPTIONS, align: oneOf('calendar') };

/** `used` permits, which all return at `expiresAt`. */
export const fixedWindow: TimedAlgorithm = {
  code: 'f',
  mergeable: true,
  fields: 1,

  read(definition) {
    const { rate, align, ...rest } = readFields(definition, OPTIONS, 'rate');
    return { ...rest, ...rate, calendar: align === 'calendar' };
  },

  inUse: (usage) => usage.used,

  timeUntil: (usage, _limit, now) => usage.expiresAt - now,

  charge(usage, limit, now, inUse, amount) {
    if (usage.expiresAt <= now) {
      usage.expiresAt = limit.calendar ? nextBoundary(limit, now) : now + limit.window;
    }
    usage.used = inUse + amount;
    return usage.expiresAt;
  },

  chargeLate(usage, _limit, now, inUse, amount, lapsesAt) {
    if (usage.expiresAt <= now) usage.expiresAt = lapsesAt;
    usage.used = inUse + amount;
    return usage.expiresAt;
  },

  timeToLapse: (_limit, _used, resetMs) => resetMs,

  refund(usage, _limit, _now, amount, lapsesAt) {
    if (usage.expiresAt === lapsesAt) usage.used = Math.max(0, usage.used - amount);
  },
};
