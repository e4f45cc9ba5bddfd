import type { Amounts, LimitSet } from '../../limits/limit-set.js';
import type { Limit } from '../../limits/limit.js';
import type { MaybePromise } from '../maybe-promise.js';
import type { Reporter } from '../report/reporter.js';
import type { SafeStore } from '../safe-store.js';
import type { Adjusted, Claim, Owner } from '../store.js';

/** Where an app's charges were made, and go back to. */
export interface Issuer {
  readonly store: SafeStore;
  readonly reporter: Reporter;
  /** Tells the owner's waiters that something has changed. */
  wake(owner: Owner): void;
  /** A ticket has freed its permits. */
  onRelease(ticket: object): void;
}

/** The ticket that a charge was made for. */
interface Payer {
  readonly issuer: Issuer;
  /** The ticket's limits at the sizes that overrides give them now. */
  readonly presentDemand: { readonly limits: LimitSet };
}

/**
 * What a store took for a claim, with the receipt that names it to that store. Every refund,
 * settlement and release goes through a charge, so none can give back more than was taken.
 */
export class Charge {
  constructor(
    private readonly payer: Payer,
    readonly claim: Claim,
    private readonly receipt: unknown,
    /** What each limit has taken, less what was refunded. */
    public amounts: Amounts,
    /** The same ticket's charge before this one. */
    readonly earlier: Charge | undefined,
  ) {}

  /** Gives each window and bucket back what `wanted` says, or all that it has left. */
  refund(
    wanted: (limit: Limit, at: number) => number = () => Infinity,
  ): MaybePromise<Adjusted | undefined> {
    const changes = this.remove(wanted).map((amount) => 0 - amount);
    if (changes.every((change) => change === 0)) return undefined;
    const adjusted = this.adjust(changes);
    this.payer.issuer.wake(this.claim);
    return adjusted;
  }

  /** The charge for what `adjust` added. That may lie in a later window, so it has a receipt of its own. */
  followedBy(amounts: readonly number[], adjusted: Adjusted | undefined): Charge {
    return new Charge(this.payer, this.claim, adjusted?.receipt ?? this.receipt, amounts, this);
  }

  releasePermits(): void {
    void this.payer.issuer.store.release(this.claim, this.receipt);
    this.payer.issuer.wake(this.claim);
  }

  /** Makes the charge final, if it was pending. */
  confirm(): MaybePromise<void> {
    if (this.claim.pending === 'own') {
      return this.payer.issuer.store.confirm(this.claim, this.receipt);
    }
  }

  /** Charges more, even past the limits. Amounts below 0 are for `refund` alone. */
  adjust(amounts: readonly number[]): MaybePromise<Adjusted | undefined> {
    // A bucket refills at the rate that it is given, and an override may have changed that since.
    const { issuer, presentDemand } = this.payer;
    const limits = presentDemand.limits.all;
    const claim = limits === this.claim.limits ? this.claim : { ...this.claim, limits };
    return issuer.store.adjust(claim, this.receipt, amounts);
  }

  private remove(wanted: (limit: Limit, at: number) => number): number[] {
    const { amounts } = this;
    const removed = this.claim.limits.map((limit, at) =>
      limit.held ? 0 : Math.min(amounts[at] ?? 0, wanted(limit, at)),
    );
    this.amounts = removed.map((amount, at) => (amounts[at] ?? 0) - amount);
    return removed;
  }
}
