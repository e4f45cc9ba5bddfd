import type { Calendars } from './calendar.js';
import { isBucket, type Limit } from './limit.js';

/** One amount for each limit of a set. A limit with `null` is read, but not checked or charged. */
export type Amounts = readonly (number | null)[];

/** The limits of one policy for one call, with all that follows from them worked out once. */
export class LimitSet {
  readonly holdsPermits: boolean;
  /** Whether it has a window or a bucket. */
  readonly isTimed: boolean;
  readonly isPaced: boolean;
  readonly hasBuckets: boolean;
  readonly hasAlerts: boolean;
  private lastCost = NaN;
  private lastAmounts: readonly number[] = [];

  constructor(
    readonly all: readonly Limit[],
    /**
     * The limits that clients see, which come first in `all`. Each of the rest is the full,
     * fleet-wide limit behind the scaled one of the same name.
     */
    readonly shown = all,
    /** Those of the definitions that it was made from. Callers that share it may have others. */
    readonly calendars?: Calendars,
    /** The same limits, if this set adds their buckets' `rates`. */
    readonly withoutRates?: LimitSet,
  ) {
    this.holdsPermits = all.some(({ held }) => held);
    this.isTimed = all.some(({ held }) => !held);
    this.hasAlerts = all.some(({ alerts }) => alerts.length > 0);
    this.hasBuckets = all.some(isBucket);
    this.isPaced = all.some(({ paced }) => paced);
  }

  /** Whether `adaptive` has made it. */
  get isScaled(): boolean {
    return this.all.length > this.shown.length;
  }

  /** What a call of this cost takes from each limit. Equal costs in a row get the same list. */
  amountsFor(cost: number): readonly number[] {
    if (cost !== this.lastCost) {
      this.lastCost = cost;
      this.lastAmounts = this.all.map(({ weighted }) => (weighted ? cost : 1));
    }
    return this.lastAmounts;
  }

  /** Whether the other has the same limits, of the same sizes. */
  isLike(other: LimitSet): boolean {
    const isAsLarge = ({ count, capacity }: Limit, at: number) =>
      count === other.all[at]!.count && capacity === other.all[at]!.capacity;
    return this === other || (this.hasShapesOf(other) && this.all.every(isAsLarge));
  }

  /** Whether the other has the same counts, whatever their sizes. */
  hasShapesOf({ all }: LimitSet): boolean {
    return this.all.length === all.length && this.all.every(({ id }, at) => id === all[at]!.id);
  }
}

/** Whether a call of these amounts could fit where one of the others doesn't. */
export function isCheaper(amounts: readonly number[], others: readonly number[]): boolean {
  return amounts.length !== others.length || amounts.some((amount, at) => amount < others[at]!);
}
