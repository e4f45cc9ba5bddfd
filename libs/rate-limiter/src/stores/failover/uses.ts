import type { Claim } from '../../engine/store.js';
import { timedAlgorithmOf } from '../../limits/algorithms/index.js';
import type { Limit } from '../../limits/limit.js';

/** Past this many, the uses of a sliding limit are kept by so many slices of its window. */
const SLICES = 16;

/** So much of one window or bucket is in use, and all of it is back by that time. */
export interface Use {
  readonly amount: number;
  readonly lapsesAt: number;
}

/** Whether a use is kept as one with the `newest` of so many. It then returns at the later time. */
export function joins(limit: Limit, lapsesAt: number, newest: number, count: number): boolean {
  const { window, segments } = limit;
  if (!timedAlgorithmOf(limit).slides) return true;
  if (lapsesAt - newest <= (segments && window / segments / 2)) return true;
  const slice = window / SLICES;
  return count >= SLICES && Math.floor(lapsesAt / slice) === Math.floor(newest / slice);
}

/** What is left at `now` of an amount that lapses at a time. */
export function leftOf(limit: Limit, amount: number, lapsesAt: number, now: number): number {
  if (lapsesAt <= now) return 0;
  return timedAlgorithmOf(limit).draining?.(limit, amount, lapsesAt - now) ?? amount;
}

/** A claim that takes an amount from one of another's limits, and may start nothing. */
export function claimOn(
  { scope, key, limits, calendars }: Pick<Claim, 'scope' | 'key' | 'limits' | 'calendars'>,
  at: number,
  amount: number,
  pending: Claim['pending'],
): Claim {
  const amounts = limits.map((_, index) => (index === at ? amount : null));
  return {
    scope,
    key,
    limits,
    amounts,
    calendars,
    mayWait: false,
    shadow: false,
    blockMs: 0,
    pending,
    place: undefined,
  };
}
