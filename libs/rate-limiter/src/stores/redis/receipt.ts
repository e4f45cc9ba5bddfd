import type { BatchId } from './reply-cache.js';

/** A member of a ledger that this process keeps alive: a call's permits, or part of a pending charge. */
export interface Holding {
  /** What follows the record's name in the ledger's. */
  readonly suffix: string;
  readonly holder: string;
  amount: number;
  /** When a pending charge expires, on Redis's clock. 0 for permits. */
  readonly expiresAt: number;
}

/** What names a charge in Redis. */
export interface Receipt {
  /** Names the charge's permits and its pending part in their ledgers. Empty if it has neither. */
  readonly holder: string;
  readonly chargedAt: number;
  /** The id of the key's last reset, or 0. A refund is ignored if the key has been reset since. */
  readonly resetId: number;
  /** For each limit, when the charge comes back by itself. A window finds the charge by that time. */
  readonly expiries: readonly number[];
  /** Undefined if the charge is only assumed to have been made. */
  readonly batch: BatchId | undefined;
  permits?: Holding[];
  /** One list for a charge and its additions. */
  pending?: Holding[] | undefined;
}
