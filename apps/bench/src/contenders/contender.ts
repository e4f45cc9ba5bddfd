export const HOUR = 3_600_000;

export type Algorithm =
  'fixedWindow' | 'slidingWindow' | 'slidingLog' | 'tokenBucket' | 'leakyBucket' | 'concurrency';

/** What a contender is asked to enforce. */
export interface Setup {
  limit: number;
  /** One limit for each, in milliseconds. Default: an hour, so that none ends during a run. */
  windows?: number[];
  /** Ours only. Default: what a bare rate means, a sliding window. */
  algorithm?: Algorithm;
  /** Ours only: time moves 1 ms with each of so many calls, and then stands still. */
  ticks?: number;
  /** Ours only: keys are user ids, which Redis gets as digests. */
  byUser?: boolean;
  /** Ours only: the limits come from a function. */
  byFunction?: boolean;
  /** Ours only: so many of the user ids have an override, from the first or from that one. */
  overrides?: number;
  firstOverridden?: number;
  /** Ours only. */
  hasDashboard?: boolean;
  /** Our guard only: the route has a policy of its own, with the same limits as the global one. */
  hasRoutePolicy?: boolean;
  /** For a route: the address that a trusted proxy names. */
  forwardedFor?: string;
  /** One server, or the nodes of a Cluster. Default: in memory. */
  redisPorts?: number[];
}

/** A limiter behind one shape, with no promise added to its own. */
export interface Contender<Input = unknown, Answer = unknown> {
  /** Builds a call's argument, off the clock. Default: the key itself. */
  prepare?(key: string): Input;
  decide(input: Input): Answer | Promise<Answer>;
  isAdmitted(answer: Answer): boolean;
  /** Whether what `decide` threw is a rejection and not a fault. */
  isRejection?(thrown: unknown): boolean;
  /** Gives back a concurrency permit. */
  release?(answer: Answer): void;
}

export function windowsOf({ windows = [HOUR] }: Setup): number[] {
  return windows;
}

/** One decision, for checks. Timed loops spell this out, to spare the extra promise. */
export async function admits(contender: Contender, key: string): Promise<boolean> {
  try {
    return contender.isAdmitted(await contender.decide(contender.prepare?.(key) ?? key));
  } catch (thrown) {
    if (contender.isRejection?.(thrown)) return false;
    throw thrown;
  }
}
