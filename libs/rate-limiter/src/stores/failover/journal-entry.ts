import type { MaybePromise } from '../../engine/maybe-promise.js';
import type { Owner } from '../../engine/store.js';
import type { LocalKey } from './local-key.js';

/**
 * A `charge` or a `permit` was granted in an outage. A `release` frees permits, or makes a pending charge
 * final. A `repeat` is a refund or release that Redis had made, but lost in a failover to a replica.
 */
export type EntryKind =
  'charge' | 'permit' | 'refund' | 'release' | 'repeat' | 'block' | 'pause' | 'unblock' | 'reset';

/** One change that this process has to make in the store. */
export interface Write<Result = unknown> {
  readonly kind: EntryKind;
  /** From then on the write would change nothing, as when its window has ended, and is dropped. */
  readonly expiresAt?: number;
  /** `ageMs` is given if the write was delayed, so that the store can let a later reset win over it. */
  send(ageMs: number | undefined): MaybePromise<Result>;
  /** The store made the write some time from `askedAt` to `now`. What this returns is the entry's `answer`. */
  onWritten?(result: Result, askedAt: number, now: number): unknown;
  /** The store can't be reached, so the write has to take effect in this process meanwhile. */
  onDelayed?(local: LocalKey): void;
}

let entries = 0;

/** A write on its way through the journal. */
export class JournalEntry<W extends Write = Write> {
  /**
   * An entry stays `sent` until it is known whether the store made the write. After a lost connection that
   * is only when the store is back. The entry then becomes `written`, or `unsent` again.
   */
  state: 'unsent' | 'sent' | 'written' | 'dropped' = 'unsent';
  /** Whether the entry has had to wait for the store, and so has taken effect on its key's `LocalKey`. */
  isDelayed = false;
  /** How often the store has thrown something other than a `StoreFault` for this entry. */
  refusals = 0;
  /** Resolves when the store has answered the latest sending, and with undefined if it has failed. */
  answer: MaybePromise<unknown> = undefined;
  /**
   * Entries are sent in this order. Refunds go first and newest first, as a leaky bucket takes back only
   * its last turn. All others go as they were made.
   */
  readonly order: number;
  private waiting: (() => void)[] | undefined = undefined;

  constructor(
    readonly owner: Owner,
    readonly write: W,
    public madeAt: number,
  ) {
    this.order = write.kind === 'refund' ? -++entries : ++entries;
  }

  /** Runs a step as soon as it is known whether the store has the write. */
  whenKnown(step: () => void): void {
    if (this.state === 'sent') (this.waiting ??= []).push(step);
    else step();
  }

  moveTo(state: JournalEntry['state']): void {
    this.state = state;
    for (const step of this.waiting?.splice(0) ?? []) this.whenKnown(step);
  }
}
