import type { Clock } from './clock.js';
import type { MaybePromise } from './maybe-promise.js';
import type { StoreFailureMode } from './policy/policy.js';
import type { Adjusted, Alerted, Answer, Claim, Owner, Reading, Stay } from './store.js';

export interface PolicyClaim extends Claim {
  readonly onStoreFailure: StoreFailureMode;
}

/** The store is down, and the claim's policy then lets calls pass, or else rejects them. */
export interface Unanswered {
  readonly status: 'uncounted' | 'storeDown';
  readonly readings: readonly Reading[];
}

/** `isDegraded` if the answer is this process's own, as the store is down. */
export type Decision = (Answer | Unanswered) & { readonly isDegraded?: true };

/** A store that never throws: the memory store, or any other inside the fail-over. */
export interface SafeStore {
  readonly clock: Clock;
  readonly isShared?: true;
  /** Whether a shared store works now. */
  isUp?(): Promise<boolean>;
  open(): MaybePromise<void>;
  close(): MaybePromise<void>;
  acquire(claims: readonly PolicyClaim[]): MaybePromise<Decision[]>;
  peek(claims: readonly PolicyClaim[]): MaybePromise<Decision[]>;
  /** The amounts all add, or all refund. Undefined if that has to wait for the store to come back. */
  adjust(
    claim: Claim,
    receipt: unknown,
    amounts: readonly number[],
  ): MaybePromise<Adjusted | undefined>;
  release(claim: Claim, receipt: unknown): MaybePromise<void>;
  confirm(claim: Claim, receipt: unknown): MaybePromise<void>;
  stand(claim: Claim, stay?: Stay): MaybePromise<void>;
  /** The answer may wait out an outage, and never comes if a later call for the key replaces this one. */
  alert(claim: Claim): MaybePromise<Alerted | undefined>;
  record(claim: Claim): MaybePromise<Adjusted | Unstored>;
  block(
    owner: Owner,
    durationMs: number,
    cooldownMs: 0,
    isPause: boolean,
  ): MaybePromise<void | Unstored>;
  unblock(owner: Owner): MaybePromise<void | Unstored>;
  reset(owner: Owner): MaybePromise<void | Unstored>;
}

/** What a change gives while only this process has it. */
export const UNSTORED = Symbol('unstored');
export type Unstored = typeof UNSTORED;
