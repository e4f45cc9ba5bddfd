import type { Claim, Reading } from '../../engine/store.js';
import { timedAlgorithmOf } from '../../limits/algorithms/index.js';
import type { Amounts } from '../../limits/limit-set.js';
import type { RememberedKey } from './remembered-key.js';

/** A charge that the store made. It keeps what is remembered of its key in step with it. */
export class Grant {
  /** What each limit has pending, until it is confirmed. */
  private pending: number[] | undefined = undefined;

  constructor(
    /** The store's own. */
    readonly receipt: unknown,
    private readonly claim: Claim,
    private readonly known: RememberedKey | undefined,
    private readonly readings: readonly Reading[],
    private readonly at: number,
  ) {}

  get isPending(): boolean {
    return this.pending !== undefined;
  }

  /** A reset leaves nothing to refund, which a store that has restarted since no longer knows. */
  unlessReset(amounts: readonly number[]): readonly number[] {
    return this.known?.wasReset ? amounts.map((amount) => Math.max(0, amount)) : amounts;
  }

  markPending(amounts: Amounts): void {
    this.pending = amounts.map(() => 0);
    amounts.forEach((amount, at) => this.changePending(at, Math.max(0, amount ?? 0)));
  }

  /** What is refunded, as the negative amounts are, is no longer pending. */
  reduce(amounts: readonly number[]): void {
    this.pending?.forEach((left, at) =>
      this.changePending(at, -Math.min(left, Math.max(0, -amounts[at]!))),
    );
  }

  confirm(): void {
    this.pending?.forEach((left, at) => this.changePending(at, -left));
    this.pending = undefined;
  }

  /** Frees a refund for use while the store has yet to get it. Returns a function that ends that. */
  credit(amounts: readonly number[], now: number): () => void {
    const { known, readings } = this;
    const credits = this.claim.limits.flatMap((limit, at) => {
      const trace = known?.usageOf(limit, at);
      if (!trace || amounts[at]! >= 0) return [];
      const { used, resetMs } = readings[at]!;
      if (this.at + timedAlgorithmOf(limit).timeToLapse(limit, used, resetMs) <= now) return [];
      trace.refunded -= amounts[at]!;
      known!.isCopyBehind = true;
      return () => (trace.refunded = Math.max(0, trace.refunded + amounts[at]!));
    });
    return () => credits.forEach((end) => end());
  }

  private changePending(at: number, by: number): void {
    const trace = this.known?.usageOf(this.claim.limits[at]!, at);
    this.pending![at]! += by;
    if (!trace || by === 0) return;
    trace.pending = Math.max(0, trace.pending + by);
    this.known!.isCopyBehind = true;
  }
}
