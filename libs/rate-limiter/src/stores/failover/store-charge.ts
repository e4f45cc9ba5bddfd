import type { MaybePromise } from '../../engine/maybe-promise.js';
import { chargesRates, refundOf, takesPermits } from '../../engine/store.js';
import type { Adjusted, Claim } from '../../engine/store.js';
import { timedAlgorithmOf } from '../../limits/algorithms/index.js';
import type { Write } from './journal-entry.js';
import type { LocalKey } from './local-key.js';
import type { Recovery } from './recovery.js';

/** What a store answers to a charge of any kind. */
export type ChargeAnswer = Pick<Adjusted, 'readings' | 'receipt'>;

/** The receipt of a charge that the store made. Its refunds and its release go through the journal. */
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

  /** Gives back a charge that the store made for a call which had been decided here meanwhile. */
  static undo(recovery: Recovery, claim: Claim, answer: ChargeAnswer, askedAt: number): void {
    recovery.snapshots.applyAnswer(claim, answer, claim.amounts, askedAt, askedAt);
    // With no readings, the refund leaves the local counts alone. They never had this charge.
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
    const { claim, answer, recovery } = this;
    const send = () => recovery.store.release(claim, answer.receipt);
    return recovery.journal.add(claim, { kind: 'release', send }).answer;
  }

  confirm(): MaybePromise<unknown> {
    const { claim, answer, recovery } = this;
    const send = () => recovery.store.confirm?.(claim, answer.receipt);
    this.isPending = false;
    return recovery.journal.add(claim, { kind: 'release', send }).answer;
  }

  /** Lets the caller use a refund during the outage, unless the window of its charge has ended. No other process hears of it, so all of it is ours. */
  private refundLocally({ limits }: Claim, amounts: readonly number[], local: LocalKey): void {
    this.answer.readings.forEach(({ used, resetMs }, at) => {
      const [limit, now] = [limits[at]!, local.now()];
      if (amounts[at]! >= 0) return;
      const expiresInMs = timedAlgorithmOf(limit).timeToExpiry(limit, used, resetMs);
      if (this.chargedAt + local.clockOffset + expiresInMs <= now) return;
      local.countOf(limit).refundRemembered(limit, -amounts[at]!, now);
    });
  }
}
