import type { Reading } from '../../engine/store.js';
import type { PendingAmount } from './pending.js';

/** A limit's reading while a call fills it in, with what a refund needs to find the charge. */
export interface Tally extends Reading {
  used: number;
  resetMs: number;
  /** When the charge comes back by itself. */
  expiresAt: number;
  pending: PendingAmount | undefined;
}

export function tallyOf(used: number, waitMs: number, isPending: boolean): Tally {
  return { used, resetMs: 0, waitMs, isPending, expiresAt: 0, pending: undefined };
}

/** What names a charge in a memory store. */
export interface Receipt {
  /** `clear` replaces every scope, which leaves earlier receipts with nothing to release. */
  readonly scope: object;
  /** The serial of the row that was charged. */
  readonly serial: number;
  readonly chargedAt: number;
  readonly readings: readonly Tally[];
  /** What a charge and its later additions have pending. They all share this object, so one `confirm` ends all. */
  readonly pending: { amounts: PendingAmount[] | undefined } | undefined;
}
