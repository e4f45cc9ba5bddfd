import type { Limit } from '../limits/limit.js';
import type { Clock } from './clock.js';
import type { MaybePromise } from './maybe-promise.js';

/** A family of keys: those of one kind, under one policy and perhaps one route. */
export interface Scope {
  /** Unique to the scope, and plain ASCII without braces. */
  readonly id: string;
  /** Identities may be secret or personal: a shared store must not keep them in the clear. */
  readonly kind: 'address' | 'identity' | 'shared';
}

/** Whose counts are meant. */
export interface Owner {
  readonly scope: Scope;
  /** At most 44 characters. */
  readonly key: string;
}

export type StoreFailureMode = 'local' | 'allow' | 'reject';

/** What a store needs to know of a policy. */
export interface ClaimTerms {
  /** If not 0, a wait imposed by a window or bucket blocks the key for at least this long. */
  readonly blockMs: number;
  /** A shadow claim that doesn't fit is not charged, but stops no other claim. */
  readonly shadow: boolean;
  readonly onStoreFailure: StoreFailureMode;
}

/** One policy's share of a request. */
export interface Claim extends Owner {
  readonly policy: ClaimTerms;
  readonly limits: readonly Limit[];
  readonly cost: number;
  /** Whether a leaky bucket may book a later turn. */
  readonly mayWait: boolean;
}

/** The state of one limit after a call. */
export interface Reading {
  /** Permits in use. More than the capacity after a debt or a lowered limit. */
  used: number;
  /** Time until more permits are left than now. 0 if none is in use or time frees none. */
  resetMs: number;
  /** Time until the claim fits: 0 if it does, `Infinity` if time alone won't help. */
  waitMs: number;
  /** When this call's charge lapses, on the store's clock. A refund names its charge by it. */
  lapsesAt: number;
}

/** A store's answer to one claim. */
export interface Verdict {
  /** Whether the claim was charged. */
  granted: boolean;
  /** The time on the store's clock. */
  decidedAt: number;
  /** What is left of a block that was in force before the call. */
  blockedMs: number;
  /** Time until the turn that a leaky bucket booked. */
  delayMs: number;
  /** One for each of the claim's limits; none if nothing could be counted during an outage. */
  readings: Reading[];
  /** Set by the fail-over on a claim that is refused because the store is down. */
  storeDown?: true;
}

/** The verdict on a claim that passes without being counted. */
export const UNCOUNTED: Verdict = {
  granted: true,
  decidedAt: 0,
  blockedMs: 0,
  delayMs: 0,
  readings: [],
};

/**
 * Where counts live. A rejection is a value: a method throws only on a fault, and then the
 * policy's `onStoreFailure` applies. Calls take effect in the order they were made.
 */
export interface RateLimitStore {
  /** Times the waiters of this process. */
  readonly clock: Clock;
  /** Charges all claims or none. No two of them have the same scope. */
  acquire(claims: readonly Claim[]): MaybePromise<Verdict[]>;
  /** Answers as `acquire` would before charging, and changes nothing. */
  peek(claims: readonly Claim[]): MaybePromise<Verdict[]>;
  /**
   * Corrects a granted claim by one amount for each limit, 0 for concurrency. More is charged now,
   * even past the limit; less goes back to the charge in `grant`, unless that has lapsed.
   */
  adjust(claim: Claim, grant: Verdict, amounts: readonly number[]): MaybePromise<Verdict>;
  /** Frees the concurrency permits of a verdict that `acquire` returned. Called once. */
  release(claim: Claim, grant: Verdict): MaybePromise<void>;
  /** Refuses the owner's claims from now until `durationMs` have passed. */
  block(owner: Owner, durationMs: number): MaybePromise<void>;
  /** Forgets the owner's block, windows and buckets. Held permits stay held. */
  reset(owner: Owner): MaybePromise<void>;
  /** Proves with a write that the store works, or throws. */
  probe?(): MaybePromise<void>;
  /** Called as each app that uses the store starts. */
  open?(): MaybePromise<void>;
  /** Called as each app that opened the store shuts down. */
  close?(): MaybePromise<void>;
}

/** Thrown by a store for a call that never left the process, and so is safe to make again. */
export class StoreUnreachableError extends Error {
  override readonly name = 'StoreUnreachableError';
}
