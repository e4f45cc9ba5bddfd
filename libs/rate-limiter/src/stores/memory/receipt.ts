import type { Reading } from '../../engine/store.js';
import type { PendingCharges, PendingShare } from './pending.js';

/** A reading as it is filled in, with what a refund needs to find the charge. */
export interface Tally extends Reading {
  used: number;
  resetMs: number;
  expiresAt: number;
  share: PendingShare | undefined;
}

/** What names a charge in a memory store. */
export interface Receipt {
  /** `clear` replaces every scope, which leaves earlier receipts with nothing to act on. */
  readonly scope: { readonly pending: PendingCharges };
  readonly serial: number;
  readonly chargedAt: number;
  readonly tallies: readonly Tally[];
  /** All that is pending of a charge and its additions, until it is confirmed. */
  readonly pending: { shares: PendingShare[] | undefined } | undefined;
}
