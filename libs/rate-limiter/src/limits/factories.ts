import type { Count, Rate } from './rate.js';

/** What every limit takes. */
export interface LimitOptions {
  /** Shown in headers and `rejectedBy`. By default made from the policy and the window. */
  name?: string;
  /** Whether the limit is charged the cost, or always 1. True but for `concurrency`. */
  weighted?: boolean;
  /** The member of a cost such as `{ input: 10, output: 200 }` that the limit is charged. */
  unit?: string;
  /** Counts on past the limit, and never rejects. */
  soft?: boolean;
}

interface FixedWindowOptions extends LimitOptions {
  /** `'calendar'` puts windows on the calendar's boundaries, with Monday weeks and true months. */
  align?: 'calendar';
  /** For a calendar window: an IANA zone. Default UTC. */
  timeZone?: string | null | undefined;
  /** For a calendar window: when its periods are counted from. Text with no offset is in its zone. */
  anchor?: Date | string | null | undefined;
  /** Fractions of the limit, such as `[0.8, 1]`, at which the policy's `onAlert` runs. */
  alertAt?: number | string | readonly (number | string)[];
}

interface SlidingWindowOptions extends LimitOptions {
  /** How many parts the window is counted in. Default 6. */
  segments?: Count;
}

interface TokenBucketOptions extends LimitOptions {
  /** The most the bucket holds. Default: the rate's count. */
  burst?: Count;
  /** `'stepped'` adds the whole count once per period. Default `'smooth'`. */
  refill?: 'smooth' | 'stepped';
}

interface LeakyBucketOptions extends Omit<LimitOptions, 'soft'> {
  /** How many turns may wait, for each key in each process. A call with a cost of n is n turns. */
  capacity: Count;
}

/** A limit as plain data, from a factory, a config file or a database row. */
export type LimitDefinition =
  | ({ algorithm: 'fixedWindow'; rate: Rate } & FixedWindowOptions)
  | ({ algorithm: 'slidingWindow'; rate: Rate } & SlidingWindowOptions)
  | ({ algorithm: 'slidingLog'; rate: Rate } & LimitOptions)
  | ({ algorithm: 'tokenBucket'; rate: Rate } & TokenBucketOptions)
  | ({ algorithm: 'leakyBucket'; rate: Rate } & LeakyBucketOptions)
  | ({ algorithm: 'concurrency'; count: Count } & LimitOptions);

/** One limit or several. A bare rate is a `slidingWindow`; an empty list is unlimited. */
export type Limits = LimitDefinition | Rate | readonly (LimitDefinition | Rate)[];

/** A window that opens at the first charge after the last one ended. */
export function fixedWindow(rate: Rate, options?: FixedWindowOptions): LimitDefinition {
  return { algorithm: 'fixedWindow', rate, ...options };
}

/** Permits return one window after the start of the segment they were spent in. */
export function slidingWindow(rate: Rate, options?: SlidingWindowOptions): LimitDefinition {
  return { algorithm: 'slidingWindow', rate, ...options };
}

/** Exact: never more than the limit in any span of one window. Its memory grows with use. */
export function slidingLog(rate: Rate, options?: LimitOptions): LimitDefinition {
  return { algorithm: 'slidingLog', rate, ...options };
}

/** A bucket that starts full, allows a burst, and refills at the rate. */
export function tokenBucket(rate: Rate, options?: TokenBucketOptions): LimitDefinition {
  return { algorithm: 'tokenBucket', rate, ...options };
}

/** Requests start evenly spaced: an early one waits for its turn. */
export function leakyBucket(rate: Rate, options: LeakyBucketOptions): LimitDefinition {
  return { algorithm: 'leakyBucket', rate, ...options };
}

/** At most `count` permits held at once. */
export function concurrency(count: Count, options?: LimitOptions): LimitDefinition {
  return { algorithm: 'concurrency', count, ...options };
}
