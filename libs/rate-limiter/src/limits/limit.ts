import type { AlertLevel } from './alerts.js';
import type { LimitDefinition } from './factories.js';

export type AlgorithmName = LimitDefinition['algorithm'];

/** A bucket's count for each window, up to a time on the store's `clock`. */
export interface TimedRate {
  readonly count: number;
  readonly until: number;
}

/** A limit as stores get it: checked, with every default filled in and times in milliseconds. */
export interface Limit {
  readonly algorithm: AlgorithmName;
  /**
   * Its shape, which names the count within its policy. It leaves out the sizes, so usage outlives
   * their change. It starts with `@` if the count is one process's own.
   */
  readonly id: string;
  readonly name: string;
  /** Permits per window, or at once for `concurrency`. */
  readonly count: number;
  /** For a bucket under an override or after one: its counts in order of time. The last has no end. */
  readonly rates?: readonly TimedRate[];
  /** 0 for `concurrency`. */
  readonly window: number;
  /** The most permits that can be in use. A soft limit's is out of reach. */
  readonly capacity: number;
  /** The capacity that clients are told of. */
  readonly allowance: number;
  readonly soft: boolean;
  /** The largest amount that could ever pass. Negative if nothing can. */
  readonly maxCharge: number;
  readonly weighted: boolean;
  /** The member of a cost that it is charged, if it has one. */
  readonly unit: string | undefined;
  /** Lowest first. Only a fixed window has any. */
  readonly alerts: readonly AlertLevel[];
  /** Whether permits come back by release, as for `concurrency`, and not with time. */
  readonly held: boolean;
  /** Whether calls take turns, as in a `leakyBucket`. */
  readonly paced: boolean;
  /** 0 but for `slidingWindow`. */
  readonly segments: number;
  readonly stepped: boolean;
  readonly calendar: boolean;
  /** Whether its periods are those of its claim's calendar, and not those of UTC. */
  readonly hasCalendar: boolean;
  /** The least length of a period after a change of zone or anchor: half the window. 0 if none can change. */
  readonly shortestPeriod: number;
  /** The window in true months, for a calendar window given in months or years; else 0. */
  readonly months: number;
}

export function isBucket({ algorithm, paced }: Limit): boolean {
  return paced || algorithm === 'tokenBucket';
}

/** A bucket's `burst` or `capacity`, and any other limit's count. */
export function roomOf({ allowance, paced }: Limit): number {
  return Math.max(0, allowance - (paced ? 1 : 0));
}

/** Whether a limit's id is that of a count which one process keeps of its own calls. */
export function isOwnCount(id: string): boolean {
  return id.startsWith('@');
}
