import { takesPermits, type Claim } from '../../engine/store.js';
import type { Limit } from '../../limits/limit.js';
import { ledgerSuffix, pendingSuffix } from './key-names.js';
import type { BatchId } from './reply-cache.js';

/** A member of a ledger that this process keeps alive: permits, or part of a pending charge. */
export interface Holding {
  /** What follows the record's name in the ledger's. */
  readonly suffix: string;
  readonly holder: string;
  amount: number;
  /** When a pending charge expires, on Redis's clock. 0 for permits. */
  readonly expiresAt: number;
}

/** Holdings under one record, which are renewed and given back together. */
export interface HoldingGroup {
  readonly key: string;
  readonly holdings: Holding[];
}

/** What names a charge in Redis. */
export interface Receipt {
  /** Names its permits and its pending part in their ledgers. Empty if it has neither. */
  readonly holder: string;
  readonly chargedAt: number;
  /** The id of the key's last reset, or 0. */
  readonly resetId: number;
  readonly expiries: readonly number[];
  /** Undefined if the charge is only assumed to have been made. */
  readonly batch: BatchId | undefined;
  permits?: HoldingGroup;
  /** Shared by a charge and its additions. */
  pending?: HoldingGroup | undefined;
}

export function permitsOf({ limits, amounts }: Claim, holder: string): Holding[] {
  return limits.flatMap((limit, at) => {
    const amount = amounts[at];
    return limit.held && amount
      ? [{ suffix: ledgerSuffix(limit)!, holder, amount, expiresAt: 0 }]
      : [];
  });
}

export function pendingOf(
  { limits }: Claim,
  amounts: Claim['amounts'],
  receipt: Receipt,
): Holding[] {
  const { holder, expiries } = receipt;
  return limits.flatMap((limit, at) => {
    const amount = amounts[at] ?? 0;
    if (limit.held || amount <= 0 || !expiries[at]) return [];
    return [{ suffix: pendingSuffix(limit), holder, amount, expiresAt: expiries[at] }];
  });
}

/** What a charge itself, without its additions, has pending in one limit. */
export function pendingIn({ pending, holder }: Receipt, limit: Limit): Holding | undefined {
  const suffix = pendingSuffix(limit);
  return pending?.holdings.findLast((each) => each.holder === holder && each.suffix === suffix);
}

/** Whether its charge goes into a ledger, where it needs a name. */
export function needsHolder(claim: Claim): boolean {
  return claim.pending === 'own' || takesPermits(claim);
}
