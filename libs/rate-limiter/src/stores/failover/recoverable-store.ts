// What the fail-over can use of a store beyond `RateLimitStore`. Only the Redis store has these.
import type { MaybePromise } from '../../engine/maybe-promise.js';
import type { Adjusted, Claim, Owner, RateLimitStore, Reading } from '../../engine/store.js';

/** All that Redis had of a key when it answered. docs/contributors/redis-format.md explains the bytes. */
export interface StoredRecord {
  /** One character for each byte. Empty if there is no record, and undefined if it is too large to keep. */
  readonly bytes: string | undefined;
  /** The store's own time, in which the record's times are given, and a stamp that is greater for a later answer. */
  readonly answered: { readonly time: number; readonly stamp: number };
}

/** What any answer of a store may show of a key. */
export interface KeyState {
  readonly readings?: readonly Reading[];
  readonly blockedMs?: number;
  readonly isPaused?: boolean;
  readonly record?: StoredRecord | undefined;
}

/** An amount that is in use in a window or bucket, and the time by which all of that amount is back. */
export type Use = [amount: number, expiresAt: number];

/** A snapshot, decoded. Its times are the store's. */
export interface Remembered {
  readonly stamp: number;
  /** The record's entries, by name. */
  readonly entries: Record<string, number[]>;
  /** The limits that the key was last seen under, and the use of each one that no entry describes. */
  readonly claim: Claim;
  readonly uses: readonly Use[][];
}

/** A release or a refund that a failover has lost. */
export interface RepeatableWrite {
  readonly claim: Claim;
  readonly repeat: () => Promise<KeyState | void>;
}

/** What a store has found out about its server; `recovery.ts` says what follows. `at` is on the store's `clock`. */
export type StoreNews =
  | { readonly kind: 'emptied' | 'flushed'; readonly at: number }
  | { readonly kind: 'lostWrites'; readonly writes: RepeatableWrite[] }
  | { readonly kind: 'evicting'; readonly policy: string };

/** `ageMs` says how long a write was delayed, so that the store can ignore a block that a later reset has lifted. */
export interface RecoverableStore extends RateLimitStore {
  /** Whether the store's answers need no check against the contract. */
  readonly isTrusted?: boolean;
  record?(claim: Claim, expiresInMs?: number, ageMs?: number): MaybePromise<Adjusted>;
  block(
    owner: Owner,
    durationMs: number,
    cooldownMs?: number,
    isPause?: boolean,
    ageMs?: number,
  ): MaybePromise<unknown>;
  unblock(owner: Owner, ageMs?: number): MaybePromise<unknown>;
  reset(owner: Owner, ageMs?: number): MaybePromise<unknown>;
  /** Calls the listener before any later call takes effect. Returns a function that removes the listener. */
  listen?(listener: (news: StoreNews) => void): () => void;
  /** Puts a snapshot into a store that is `emptied`. Of several processes' snapshots, the newest counts. */
  restoreSnapshot?(remembered: Remembered): Promise<KeyState>;
}
