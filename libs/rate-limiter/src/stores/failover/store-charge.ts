import type { MaybePromise } from '../../engine/maybe-promise.js';
import { chargesRates, refundOf, takesPermits } from '../../engine/store.js';
import type { Adjusted, Claim } from '../../engine/store.js';
import { timedAlgorithmOf } from '../../limits/algorithms/index.js';
import type { Write } from './journal-entry.js';
import type { LocalKey } from './local-key.js';
import type { Recovery } from './recovery.js';

/** What a store answers to a charge of any kind. */
export type ChargeAnswer = Pick<Adjusted, 'readings' | 'receipt'>;

/**
 * A charge that the store has made. It serves as the call's receipt, and wraps the store's own. Its refunds
 * and its release go through the journal, so that they reach the store even if an outage comes first.
 */
export class StoreCharge {
  isPending: boolean;

  constructor(
    private readonly recovery: Recovery,
    readonly claim: Claim,
    readonly answer: ChargeAnswer,
    private readonly chargedAt: number,
  ) {
    this.isPending = claim.pending === 'own';
  }

  /** Takes a snapshot from the answer to a charge that was asked for at `askedAt`, and gives its receipt. */
  static of(recovery: Recovery, claim: Claim, answer: ChargeAnswer, askedAt: number, now: number) {
    recovery.snapshots.applyAnswer(claim, answer, claim.amounts, askedAt, now);
    return new StoreCharge(recovery, claim, answer, now);
  }

  /** Takes back a charge whose answer came too late. The call was decided locally, and would else count twice. */
  static undo(recovery: Recovery, claim: Claim, answer: ChargeAnswer, askedAt: number): void {
    recovery.snapshots.applyAnswer(claim, answer, claim.amounts, askedAt, askedAt);
    // The local counts never had this charge. Without readings, the refund leaves them alone.
    const charge = new StoreCharge(recovery, claim, { ...answer, readings: [] }, askedAt);
    if (chargesRates(claim)) void charge.adjust(claim, refundOf(claim));
    if (charge.isPending) void charge.confirm();
    if (takesPermits(claim)) void charge.release();
  }

  /** Gives the store's answer, or undefined if the store is down. */
  adjust(claim: Claim, amounts: readonly number[]): MaybePromise<Adjusted | undefined> {
    const { recovery } = this;
    const { store, journal, snapshots } = recovery;
    const write: Write<Adjusted> = {
      kind: 'refund',
      send: () => store.adjust(claim, this.answer.receipt, amounts),
      onWritten: (answer, askedAt, now) => {
        snapshots.applyAnswer(claim, answer, amounts, askedAt, now);
        return { ...answer, receipt: new StoreCharge(recovery, claim, answer, now) };
      },
      onDelayed: (local) => this.refundLocally(claim, amounts, local),
    };
    return journal.add(claim, write).answer as MaybePromise<Adjusted | undefined>;
  }

  release(): MaybePromise<unknown> {
    return this.end('release');
  }

  confirm(): MaybePromise<unknown> {
    this.isPending = false;
    return this.end('confirm');
  }

  private end(method: 'release' | 'confirm'): MaybePromise<unknown> {
    const { claim, answer, recovery } = this;
    const send = () => recovery.store[method]?.(claim, answer.receipt);
    return recovery.journal.add(claim, { kind: 'release', send }).answer;
  }

  /**
   * Lets the caller use a refund during the outage, unless the charge has expired. No other process knows
   * of the refund, so this process gets all of it and not just a share.
   */
  private refundLocally({ limits }: Claim, amounts: readonly number[], local: LocalKey): void {
    this.answer.readings.forEach(({ used, resetMs }, at) => {
      const limit = limits[at]!;
      if (amounts[at]! >= 0) return;
      const expiresAt = this.chargedAt + timedAlgorithmOf(limit).timeToExpiry(limit, used, resetMs);
      if (expiresAt <= this.recovery.clock.now()) return;
      local.countOf(limit).refundRemembered(-amounts[at]!, local.now());
    });
  }
}
