import type { MaybePromise } from '../../engine/maybe-promise.js';
import type { Adjusted, Claim } from '../../engine/store.js';
import type { Write } from './journal-entry.js';
import type { LocalCount } from './local-count.js';
import type { LocalKey } from './local-key.js';
import type { Recovery } from './recovery.js';
import { claimOn } from './snapshot.js';
import { StoreCharge } from './store-charge.js';

/**
 * What this process has admitted under one limit during an outage, and has yet to charge to the store.
 * `amount` is real usage only, without what the `LocalCount` assumes of other processes. Final charges that
 * expire together share one of these. Each pending charge and each permit has its own.
 */
export class UnsyncedCharge implements Write<Adjusted | undefined> {
  readonly kind: 'charge' | 'permit';
  /** Undefined for permits. */
  readonly count: LocalCount | undefined;
  amount: number;
  isPending: boolean;
  expiresAt = Infinity;
  /** The store's own charge, once there is one. Refunds and releases then go there. */
  written: StoreCharge | undefined = undefined;
  private sent: Claim | undefined = undefined;

  /** `claim.limits[at]` is the limit. A later charge that joins this one brings its own, as sizes may change. */
  constructor(
    private readonly recovery: Recovery,
    readonly local: LocalKey,
    public claim: Claim,
    public at: number,
  ) {
    const limit = claim.limits[at]!;
    this.kind = limit.held ? 'permit' : 'charge';
    this.count = limit.held ? undefined : local.countOf(limit);
    this.amount = claim.amounts[at]!;
    this.isPending = claim.pending === 'own' && !limit.held;
  }

  send(ageMs: number | undefined): MaybePromise<Adjusted | undefined> {
    const { claim, count, isPending, recovery } = this;
    const amount = Math.min(
      this.amount,
      count?.mostToSync(isPending, this.local.now()) ?? Infinity,
    );
    if (amount <= 0) return undefined;
    const pending = claim.pending === 'own' && !isPending ? 'others' : claim.pending;
    this.sent = claimOn(claim, this.at, amount, pending);
    const expiresInMs = count && Math.max(1, this.expiresAt - recovery.clock.now());
    return recovery.store.record?.(this.sent, expiresInMs, ageMs);
  }

  onWritten(answer: Adjusted | undefined, askedAt: number, now: number): void {
    if (answer) this.written = StoreCharge.of(this.recovery, this.sent!, answer, askedAt, now);
  }
}
