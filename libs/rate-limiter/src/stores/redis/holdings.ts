// Permits and pending charges are members of ledgers in Redis, and expire there after `leaseTtl`. That is
// how a dead process's permits come back. A living process renews its own three times in each `leaseTtl`,
// until the call ends. One call's permits are one list of holdings, and its pending charge is another.
import { randomBytes } from 'node:crypto';
import type { Clock } from '../../engine/clock.js';
import { chargesRates, StoreFault, takesPermits, type Claim } from '../../engine/store.js';
import type { Batcher } from './batcher.js';
import { ledgerSuffix, pendingSuffix } from './key-names.js';
import type { Operand } from './operation.js';
import type { Holding, Receipt } from './receipt.js';

/** Lists that are renewed before the next are sent. Calls then wait behind a few milliseconds' work at most. */
const SLICE = 500;

/** Keeps this process's permits and pending charges alive in Redis, until they are dropped. */
export class Holdings {
  /** Whether Redis may have missed a renewal, or lost holdings in a failover. */
  areBehind = false;
  private readonly process = randomBytes(9).toString('base64url');
  /** Each list, with the name of its record. */
  private readonly held = new Map<Holding[], string>();
  private issued = 0;
  private renewal: Promise<void> | undefined;
  private cancelRenewal: (() => void) | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly ttlMs: number,
    private readonly batcher: Batcher,
  ) {}

  /** A name for a charge, if the claim puts anything into a ledger. */
  holderFor(claim: Claim): string | undefined {
    return claim.pending === 'own' || takesPermits(claim) ? this.nextHolder() : undefined;
  }

  nextHolder(): string {
    return `${this.process}.${(this.issued++).toString(36)}`;
  }

  /** Starts renewing what a charge has put into ledgers, and notes that on its receipt. */
  keep(key: string, claim: Claim, receipt: Receipt): void {
    if (takesPermits(claim)) {
      this.held.set((receipt.permits = holdingsOf(claim, receipt, true)), key);
    }
    // A claim for permits alone is never confirmed.
    if (claim.pending === 'own' && chargesRates(claim)) {
      this.held.set((receipt.pending = holdingsOf(claim, receipt, false)), key);
    }
    this.scheduleRenewal();
  }

  has(list: Holding[] | undefined): boolean {
    return list !== undefined && this.held.has(list);
  }

  /** Stops renewing a list, which then expires unless it is released. */
  drop(list: Holding[]): void {
    this.held.delete(list);
  }

  /** Renews at once if Redis is behind, and also puts back pending charges that have expired meanwhile. */
  async catchUp(): Promise<void> {
    if (!this.areBehind) return;
    this.areBehind = false;
    await this.renewAll('reinstate');
  }

  /** Leaves no timer behind, unless running work still holds something. */
  close(): void {
    if (this.held.size > 0) return;
    this.cancelRenewal?.();
    this.cancelRenewal = undefined;
  }

  private async renewAll(how: 'renew' | 'reinstate'): Promise<void> {
    const renew = ([list, key]: [Holding[], string]) =>
      this.batcher.add(how, [operandOf(key, list)]).catch((error) => {
        this.areBehind = true;
        // A slot that is migrating must not keep the holdings in other slots from being renewed.
        if (!(error instanceof StoreFault && error.isOfKey)) throw error;
      });
    const all = [...this.held];
    for (let at = 0; at < all.length; at += SLICE) {
      const slice = all.slice(at, at + SLICE).filter(([list]) => this.held.has(list));
      await Promise.all(slice.map(renew));
    }
  }

  private scheduleRenewal(): void {
    if (this.held.size === 0) return;
    this.cancelRenewal ??= this.clock.schedule(Math.ceil(this.ttlMs / 3), () => {
      this.cancelRenewal = undefined;
      this.renewal ??= this.renewAll('renew')
        .catch(() => {})
        .finally(() => (this.renewal = undefined));
      this.scheduleRenewal();
    });
  }
}

/** What a charge has put into ledgers: its permits, or else its pending amounts. */
export function holdingsOf(
  { limits, amounts }: Pick<Claim, 'limits' | 'amounts'>,
  { holder, expiries }: Receipt,
  ofPermits: boolean,
): Holding[] {
  return limits.flatMap((limit, at) => {
    const [amount, expiresAt] = [amounts[at] ?? 0, ofPermits ? 0 : expiries[at]!];
    if (limit.held !== ofPermits || amount <= 0 || !(ofPermits || expiresAt)) return [];
    const suffix = ofPermits ? ledgerSuffix(limit)! : pendingSuffix(limit);
    return [{ suffix, holder, amount, expiresAt }];
  });
}

/** A list as a release or a renewal takes it. What has been refunded in full is left out. */
export function operandOf(key: string, list: readonly Holding[]): Operand {
  const held = list.filter(({ amount }) => amount > 0);
  const detail = held.map((it) => [it.suffix, it.holder, it.amount, it.expiresAt]);
  return { key, detail, suffixes: held.map(({ suffix }) => suffix) };
}
