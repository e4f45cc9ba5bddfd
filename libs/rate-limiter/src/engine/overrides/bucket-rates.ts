// A bucket's refill depends on the rates since its last charge. So a bucket under an override, or
// after one, is told when each rate began and ended: ×24 for a second refills for that second alone.

import { LimitSet } from '../../limits/limit-set.js';
import { isBucket } from '../../limits/limit.js';

/** When an override was in force. */
export interface Period {
  readonly startsAt: number;
  readonly endsAt: number;
}

/** How long the slowest of the `base` buckets takes to refill, if emptied at its size in any of the `sets`. */
export function refillMsOf(base: LimitSet, sets: readonly LimitSet[]): number {
  const times = base.all.map((limit, at) => {
    const size = Math.max(limit.allowance, ...sets.map(({ all }) => all[at]!.allowance));
    const windows = Math.max(1, Math.ceil(size / Math.max(1, limit.count)));
    return isBucket(limit) ? limit.window * windows : 0;
  });
  return Math.max(...times);
}

/**
 * Gives rates to those `present` buckets whose count differs in one of the `overridden` sets.
 * `limitsAt` has the limits of any moment.
 */
export function withRates(
  present: LimitSet,
  periods: readonly Period[],
  overridden: readonly LimitSet[],
  limitsAt: (time: number) => LimitSet,
): LimitSet {
  const times = new Set(periods.flatMap(({ startsAt, endsAt }) => [startsAt, endsAt]));
  const ends = [...[...times].sort((one, other) => one - other), Infinity];
  const sets = ends.map((until) => limitsAt(until - 1).all);
  const all = present.all.map((limit, at) => {
    const rates = ends.map((until, n) => ({ count: sets[n]![at]!.count, until }));
    const changes =
      isBucket(limit) && overridden.some((set) => set.all[at]!.count !== rates.at(-1)!.count);
    return changes ? { ...limit, rates } : limit;
  });
  return new LimitSet(all, all.slice(0, present.shown.length), present.calendars, present);
}
