import type { LimitDefinition } from './factories.js';

export type AlgorithmName = LimitDefinition['algorithm'];

/** A limit as stores get it: checked, with every default filled in and times in milliseconds. */
export interface Limit {
  readonly algorithm: AlgorithmName;
  /** Names the count within its policy. It leaves out the sizes, so usage outlives their change. */
  readonly id: string;
  readonly name: string;
  /** Permits per window, or at once for `concurrency`. */
  readonly count: number;
  /** 0 for `concurrency`. */
  readonly window: number;
  /** The most permits that can be in use. */
  readonly capacity: number;
  /** The largest charge that could ever pass. Negative if nothing can. */
  readonly maxCharge: number;
  readonly weighted: boolean;
  /** 0 but for `slidingWindow`. */
  readonly segments: number;
  readonly stepped: boolean;
  readonly calendar: boolean;
  /** The window in true months, for a calendar window given in months or years; else 0. */
  readonly months: number;
}

/** The permits that a request of this cost takes from a limit. */
export function chargeFor(limit: Limit, cost: number): number {
  return limit.weighted ? cost : 1;
}

export function isConcurrency(limit: Limit): boolean {
  return limit.algorithm === 'concurrency';
}

export function isLeakyBucket(limit: Limit): boolean {
  return limit.algorithm === 'leakyBucket';
}

export function takesPermits({ limits }: { readonly limits: readonly Limit[] }): boolean {
  return limits.some(isConcurrency);
}

/** The amounts for a store's `adjust`. Concurrency permits are released, never adjusted. */
export function adjustments(
  limits: readonly Limit[],
  amountFor: (limit: Limit) => number,
): number[] {
  return limits.map((limit) => (isConcurrency(limit) ? 0 : amountFor(limit)));
}
