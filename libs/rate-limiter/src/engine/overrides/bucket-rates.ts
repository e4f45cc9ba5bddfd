// A bucket's refill depends on the rates since its last charge. So a bucket under an override, or
// after one, is told when each rate began and ended: ×24 for a second refills for that second alone.

import { LimitSet } from '../../limits/limit-set.js';
import { isBucket, type Limit } from '../../limits/limit.js';

/** When an override was in force. */
export interface Period {
  readonly startsAt: number;
  readonly endsAt: number;
}

/** How long the slowest bucket takes to refill from empty. */
export function refillMsOf({ all }: LimitSet): number {
  const timeOf = ({ count, window, allowance }: Limit) =>
    window * Math.max(1, Math.ceil(allowance / Math.max(1, count)));
  return Math.max(0, ...all.filter(isBucket).map(timeOf));
}

/** Gives the buckets of the `present` limits their rates. `limitsAt` has the limits of any moment. */
export function withRates(
  present: LimitSet,
  periods: readonly Period[],
  limitsAt: (time: number) => LimitSet,
): LimitSet {
  const changes = new Set(periods.flatMap(({ startsAt, endsAt }) => [startsAt, endsAt]));
  const ends = [...[...changes].sort((one, other) => one - other), Infinity];
  const sets = ends.map((until) => limitsAt(until - 1).all);
  const all = present.all.map((limit, at) => {
    const rates = ends.map((until, n) => ({ count: sets[n]![at]!.count, until }));
    return isBucket(limit) ? { ...limit, rates } : limit;
  });
  return new LimitSet(all, all.slice(0, present.shown.length), present.calendars, present);
}
