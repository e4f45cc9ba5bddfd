import type { MaybePromise } from '../../engine/maybe-promise.js';
import type { LocalKey } from './local-key.js';

/** `release` frees permits, or makes a pending charge final. `repeat` is a refund or release that a failover has lost. */
export type EntryKind =
  'charge' | 'permit' | 'refund' | 'release' | 'repeat' | 'block' | 'pause' | 'unblock' | 'reset';

/** One write of this process that the store has yet to hear of. */
export interface Write<Result = unknown> {
  readonly kind: EntryKind;
  /** From then on, the write changes nothing. Without this time, it always matters. */
  readonly expiresAt?: number;
  /** `ageMs` is given if the write had to wait for the store. */
  send(ageMs: number | undefined): MaybePromise<Result>;
  /** The store made the write some time from `askedAt` to `now`. What this returns is the entry's `answer`. */
  onWritten?(result: Result, askedAt: number, now: number): unknown;
  /** The store can't be told now, so the write has to hold in this process meanwhile. */
  onDelayed?(local: LocalKey): void;
}

let entries = 0;

/** A write on its way through the journal. */
export class JournalEntry<A extends Write = Write> {
  /** `sent` lasts until it is known whether the store made the write, which may be long after a fault. */
  state: 'unsent' | 'sent' | 'written' | 'dropped' = 'unsent';
  isDelayed = false;
  /** How often a store has failed on it for no known reason. */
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
    readonly write: A,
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
