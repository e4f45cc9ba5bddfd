import { asGiven, isBlank, oneOf, readFields, SettingError } from '../../options/setting.js';
import { readThresholds } from '../alerts.js';
import { RATE_OPTIONS, type TimedAlgorithm } from '../algorithm.js';
import { utcCalendarOf, type Calendar } from '../calendar.js';
import type { Limit } from '../limit.js';

const OPTIONS = {
  ...RATE_OPTIONS,
  align: oneOf('calendar'),
  anchor: asGiven,
  timeZone: asGiven,
  alertAt: readThresholds,
};

/** `used` permits, which all return at `expiresAt`. */
export const fixedWindow: TimedAlgorithm = {
  code: 'f',
  mergeable: true,
  fields: 1,

  read(definition) {
    const { rate, align, anchor, timeZone, ...rest } = readFields(definition, OPTIONS, 'rate');
    const hasCalendar = !isBlank(anchor) || !isBlank(timeZone);
    if (hasCalendar && !align) {
      throw new SettingError(
        `"anchor" and "timeZone" are for a calendar window. Add align: 'calendar'.`,
      );
    }
    return { ...rest, ...rate, calendar: align === 'calendar', hasCalendar };
  },

  inUse: (usage) => usage.used,

  timeUntil: (usage, _limit, now) => usage.expiresAt - now,

  charge(usage, limit, now, inUse, amount, calendar) {
    if (usage.expiresAt <= now) {
      usage.expiresAt = limit.calendar
        ? endOfPeriod(calendar ?? utcCalendarOf(limit), limit, now, usage.expiresAt)
        : now + limit.window;
    }
    usage.used = inUse + amount;
    return usage.expiresAt;
  },

  chargeLate(usage, _limit, now, inUse, amount, expiresAt) {
    if (usage.expiresAt <= now) usage.expiresAt = expiresAt;
    usage.used = inUse + amount;
    return usage.expiresAt;
  },

  timeToExpiry: (_limit, _used, resetMs) => resetMs,

  refund(usage, _limit, _now, amount, expiresAt) {
    if (usage.expiresAt === expiresAt) usage.used = Math.max(0, usage.used - amount);
  },
};

/**
 * After a move from UTC to Los Angeles, the next boundary comes 7 hours after the last period's end.
 * Those hours would have a whole month's allowance, so they join the period that follows. For
 * that, a store keeps the last end for `shortestPeriod` beyond it.
 */
function endOfPeriod(calendar: Calendar, limit: Limit, now: number, lastEnd: number): number {
  const [, end, nextEnd] = calendar.around(now);
  return lastEnd > 0 && end - lastEnd < limit.shortestPeriod ? nextEnd : end;
}
