import type { Calendars } from '../../limits/calendar.js';
import type { LimitSet } from '../../limits/limit-set.js';
import { roomOf, type Limit } from '../../limits/limit.js';
import { DAY } from '../../options/duration.js';

/** The limits that a key's last call was given. */
export interface GivenLimits {
  readonly limits: LimitSet;
  readonly calendars: Calendars | undefined;
}

/** Limits as a user would write them, as far as it takes to read a key's usage in another process. */
export function definitionsOf({ limits: { all, shown }, calendars }: GivenLimits): object[] {
  // What `adaptive` scales down is one process's own.
  return shown.map(({ name, hasCalendar }, at) => ({
    ...definitionOf(all.findLast((limit) => limit.name === name)!),
    ...(hasCalendar && { timeZone: calendars?.[at]?.zoneName ?? 'UTC' }),
  }));
}

function definitionOf(limit: Limit): object {
  const { algorithm, id, count, held, unit, weighted, soft, segments, calendar, stepped } = limit;
  // Only a name that was given is part of the id. The others come out the same again.
  const common = {
    algorithm,
    name: id.includes(':') ? limit.name : undefined,
    unit,
    weighted,
    soft,
  };
  if (held) return { ...common, count };
  return {
    ...common,
    rate: { limit: count, window: windowOf(limit) },
    ...(segments > 0 && { segments }),
    ...(calendar && { align: 'calendar' }),
    ...(algorithm === 'tokenBucket' && {
      burst: roomOf(limit),
      refill: stepped ? 'stepped' : 'smooth',
    }),
    ...(algorithm === 'leakyBucket' && { capacity: roomOf(limit) }),
  };
}

function windowOf({ window, months }: Limit): string {
  if (months === 0) return `${window}ms`;
  // A year has 365 days and a month 30, which tells how it was written.
  const years = Math.round((window / DAY - 30 * months) / 5);
  return `${years}y${months - 12 * years}mo`;
}
