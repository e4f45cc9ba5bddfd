import type { Cost } from '../policy/cost.js';

/** Why a lease was not acquired. */
export type RejectionReason = (typeof REJECTION_REASONS)[number];

export const REJECTION_REASONS = [
  'limit',
  'blocked',
  'tooCostly',
  'queueFull',
  'queueTimeout',
  'storeDown',
  'shutdown',
] as const;

/** What a call is told of why it was rejected. */
export interface Rejection {
  readonly reason: RejectionReason;
  readonly rejectedBy: string | undefined;
  readonly retryAfterMs: number | undefined;
}

/** Where a key stands against one limit. */
export interface Quota {
  name: string;
  /** The most permits that can be left: the count, or a bucket's size. */
  limit: number;
  remaining: number;
  /** What is in use, pending charges included: also past the limit, and while the key is blocked. */
  used: number;
  /** Time until `remaining` next grows. 0 if nothing is used, and for concurrency. */
  resetMs: number;
  /** The limit's window. 0 for concurrency. */
  windowMs: number;
  /** The member of a cost that the limit counts, if it has one. */
  unit?: string | undefined;
  /** For a count of one handler's own: that handler's method and path, or else its name. */
  route?: string | undefined;
}

/** One of a call's quotas, as a `headers` function gets it. */
export interface CallQuota extends Quota {
  policy: string;
  /** Whether its policy is in shadow for this call. */
  shadow: boolean;
  soft: boolean;
}

/** What `onAlert` is told. */
export interface Alert {
  /** The limit, with its final usage alone. */
  quota: Quota;
  /** The fraction in `alertAt` that this usage has reached. */
  threshold: number;
}

/** One policy's answer to one call. */
export interface Lease {
  readonly acquired: boolean;
  readonly policy: string;
  readonly reason?: RejectionReason;
  /** The name of the limit that rejected the call, or in shadow would have. */
  readonly rejectedBy?: string;
  /** When a retry will pass, if nothing else changes. Absent when no time is known. */
  readonly retryAfterMs?: number;
  /** In shadow: why the call would have been rejected, if it would. */
  readonly wouldReject?: RejectionReason;
  /** True for the one rejection that began a `blockFor`, so that an app can count strikes. */
  readonly startedBlock: boolean;
  /** Whether the store was down, so that the answer was this process's own. */
  readonly degraded: boolean;
  /** Whether an override applied to the call. */
  readonly overridden: boolean;
  /** The smallest among the quotas that are not soft; `Infinity` if there is none. */
  readonly remaining: number;
  readonly quotas: Quota[];
  /** Fires when the client leaves. */
  readonly signal: AbortSignal;
  /**
   * Corrects a charge to the real cost, rounded up. A number is for this policy. Units, such as
   * `{ input: 812, output: 95 }`, are for every policy of the call. Each limit is settled once.
   */
  settle(actualCost: Cost): Promise<void>;
  /** Keeps the call's concurrency permits, and its reservations open, until `work` ends. */
  hold(work: Promise<unknown>): void;
  /** Frees the concurrency permits, and ends a limiter call's reservation. Safe to repeat. */
  release(): void;
}
