import type { MaybePromise } from '../../engine/maybe-promise.js';
import type { Adjusted, Claim } from '../../engine/store.js';
import { timedAlgorithmOf } from '../../limits/algorithms/index.js';
import type { Limit } from '../../limits/limit.js';
import type { Write } from './journal-entry.js';
import type { LocalCount } from './local-count.js';
import type { LocalKey } from './local-key.js';
import type { Recovery } from './recovery.js';
import { claimOn } from './snapshot.js';
import { StoreCharge } from './store-charge.js';

/**
 * What this process has admitted under one limit during an outage, and the store has yet to be charged.
 * Final charges that lapse together share one. Each pending charge and each permit has its own.
 */
export class UnsyncedCharge implements Write<Adjusted | undefined> {
  readonly kind: 'charge' | 'permit';
  /** What the store has been charged, once it has. Refunds and releases then go there. */
  written: StoreCharge | undefined = undefined;
  private sent: Claim | undefined = undefined;

  constructor(
    private readonly recovery: Recovery,
    readonly local: LocalKey,
    /** Undefined for permits. */
    readonly count: LocalCount | undefined,
    /** The claim of its latest charge, as a limit's size may change, and the limit's place in that. */
    public claim: Claim,
    public at: number,
    public amount: number,
    public expiresAt: number,
    readonly isPending: boolean,
  ) {
    this.kind = count ? 'charge' : 'permit';
  }

  get limit(): Limit {
    return this.claim.limits[this.at]!;
  }

  send(ageMs: number | undefined): MaybePromise<Adjusted | undefined> {
    const { claim, local, count, isPending } = this;
    const amount = this.amountLeft();
    if (amount <= 0) return undefined;
    this.sent = claimOn(
      claim,
      this.at,
      amount,
      isPending ? 'own' : claim.pending === 'none' ? 'none' : 'others',
    );
    return this.recovery.store.record?.(
      this.sent,
      count && Math.max(1, this.expiresAt + local.clockOffset - local.now()),
      ageMs,
    );
  }

  onWritten(answer: Adjusted | undefined, askedAt: number, now: number): void {
    if (answer) this.written = StoreCharge.of(this.recovery, this.sent!, answer, askedAt, now);
  }

  /** A bucket has been refilling meanwhile, so the store is charged at most our share of what is still missing. */
  private amountLeft(): number {
    const { limit, count, amount } = this;
    if (!count || !timedAlgorithmOf(limit).draining) return amount;
    const missing = Math.ceil(count.share * count.inUse(limit, this.local.now()));
    return Math.min(amount, this.isPending ? missing : missing - count.pending);
  }
}
