import type { MaybePromise } from '../../engine/maybe-promise.js';

/**
 * The order in which a key's corrections are sent. A reset drops those that it would wipe, so the
 * rest are later than it. Refunds go before usage, as a leaky bucket takes back only its last turn.
 * An unblock drops earlier blocks.
 */
export const KINDS = ['restore', 'reset', 'unblock', 'refund', 'usage', 'block', 'lease'] as const;

/** Something that the store has yet to be told of one key. */
export interface Correction<Result = unknown> {
  readonly kind: (typeof KINDS)[number];
  /** From then on, it changes nothing. */
  readonly lapsesAt: number;
  make(): MaybePromise<Result>;
  /** The store made it some time from `askedAt` to `now`. */
  onMade?(result: Result, askedAt: number, now: number): void;
  /** It is known not to have been made, and waits for another try. */
  onFailed?(): void;
  /** It has left the backlog, made or not. */
  onEnd?(isMade: boolean): void;
}

/** A block, and the quiet time in which no rejection starts another. It lapses with the later. */
export interface BlockCorrection extends Correction {
  readonly kind: 'block';
  readonly blockedUntil: number;
  readonly isPause: boolean;
}

export function isBlock(correction: Correction): correction is BlockCorrection {
  return correction.kind === 'block';
}
