import type { Clock } from '../../engine/clock.js';
import type { Adjusted, Answer, Claim, Reading } from '../../engine/store.js';
import type { Limit } from '../../limits/limit.js';
import { MemoryStore } from '../memory/memory-store.js';
import type { Backlog } from './backlog.js';
import { copyKey } from './copy-key.js';
import type { OwnPermits } from './own-permits.js';
import type { PermitTrace } from './permit-trace.js';
import type { RememberedKey } from './remembered-key.js';
import type { RememberedKeys } from './remembered-keys.js';

/** A charge in the local counts, with what the other processes are taken to have used beside it. */
export interface LocalCharge {
  readonly receipt: unknown;
  /** The copy of its key that it was made in. */
  readonly copy: number;
  /** For each limit: the amount charged, this process's part, and the use assumed of others. */
  readonly shares: ({ amount: number; part: number; assumed: number } | undefined)[];
  readonly assumedReceipt: unknown;
  readonly readings: readonly Reading[];
}

/**
 * This process's estimate of the fleet's counts, for deciding in an outage. A key starts from what
 * is remembered of it. With each charge, the others are taken to use their part as well. Such a
 * guess is a pending charge: it holds calls back, but starts no block.
 */
export class LocalCounts {
  readonly store: MemoryStore;
  private copies = 1;
  /** The copies up to this one are gone. Its negative stands for all keys that have no memory. */
  private clearedAt = 1;
  /** What rounding has left over of the use assumed for each trace. */
  private readonly remainders = new WeakMap<object, number>();

  constructor(
    private readonly clock: Clock,
    private readonly memory: RememberedKeys,
    private readonly permits: OwnPermits,
    private readonly backlog: Backlog,
  ) {
    this.store = new MemoryStore({ clock });
  }

  /** The receipts of charged claims are `LocalCharge`s. */
  decide(claims: readonly Claim[], method: 'acquire' | 'peek'): Answer[] {
    const behind = claims
      .flatMap((claim) => this.memory.find(claim) ?? [])
      .filter((known) => known.isCopyBehind);
    // A copy that is behind only shows too much, so it is good enough for a call that fits.
    if (behind.length > 0 && (method === 'peek' || !this.fit(claims))) {
      for (const known of behind) known.copy = 0;
    }
    const answers = this.withCounts(claims, (local) => this.store[method](local));
    return answers.map((answer, at) => {
      if (answer.status !== 'charged') return answer;
      const receipt = this.assumeOthers(claims[at]!, answer);
      return { ...answer, readings: receipt.readings, receipt };
    });
  }

  /** Charges a claim whatever its limits say. */
  record(claim: Claim): Adjusted<LocalCharge> {
    const answer = this.withCounts([claim], ([local]) => this.store.record(local!));
    const receipt = this.assumeOthers(claim, answer);
    return { ...answer, readings: receipt.readings, receipt };
  }

  /** Gives negative amounts back. Undefined if the key has been copied anew since the charge. */
  refund(claim: Claim, charge: LocalCharge, amounts: readonly number[]): Adjusted | undefined {
    if (!this.isCurrent(claim, charge)) return undefined;
    const assumed = charge.shares.map((share, at) => {
      if (!share || amounts[at]! >= 0) return 0;
      const back = Math.round(share.assumed * Math.min(1, -amounts[at]! / share.amount));
      share.assumed -= back;
      share.amount = Math.max(1, share.amount + amounts[at]!);
      return -back;
    });
    return this.withCounts([claim], ([local]) => {
      if (charge.assumedReceipt) this.store.adjust(local!, charge.assumedReceipt, assumed);
      return this.store.adjust(local!, charge.receipt, amounts);
    });
  }

  confirm(claim: Claim, charge: LocalCharge): void {
    this.store.confirm(claim, charge.receipt);
    this.isCurrent(claim, charge);
  }

  clear(): void {
    this.store.clear();
    this.clearedAt = ++this.copies;
  }

  private fit(claims: readonly Claim[]): boolean {
    const answers = this.withCounts(claims, (local) => this.store.peek(local));
    return answers.every(({ status }) => status === 'fits');
  }

  /** If not, only the debts show the change, until the key is copied again. */
  private isCurrent(claim: Claim, { copy }: LocalCharge): boolean {
    const known = this.memory.find(claim);
    if (known ? copy === known.copy && copy > this.clearedAt : copy === -this.clearedAt) {
      return true;
    }
    if (known) known.isCopyBehind = true;
    return false;
  }

  /** Runs a step on the claims' keys as they are taken to stand. */
  private withCounts<T>(claims: readonly Claim[], step: (claims: Claim[]) => T): T {
    const now = this.clock.now();
    for (const claim of claims) {
      const known = this.memory.find(claim);
      if (known && known.copy <= this.clearedAt) this.copy(known);
      this.setPermits(claim, (limit, at) => {
        const trace = known?.traceOf(limit, at) as PermitTrace | undefined;
        const others = trace?.leftToOthers(limit, claim.amounts[at] ?? 0, now) ?? 0;
        return this.permits.of(claim, limit) + others;
      });
    }
    const mindingGuesses = (claim: Claim): Claim =>
      claim.pending === 'none' ? { ...claim, pending: 'others' } : claim;
    const result = step(claims.map(mindingGuesses));
    for (const claim of claims) this.setPermits(claim, () => 0);
    return result;
  }

  private setPermits(
    { scope, key, limits }: Claim,
    count: (limit: Limit, at: number) => number,
  ): void {
    limits.forEach((limit, at) => {
      if (!limit.held) return;
      const { permits } = this.store.space.of(scope);
      permits.change(limit.id, key, count(limit, at) - permits.held(limit.id, key));
    });
  }

  private assumeOthers(claim: Claim, answer: Pick<Adjusted, 'readings' | 'receipt'>): LocalCharge {
    const known = this.memory.find(claim);
    const shares = claim.limits.map((limit, at) => {
      const amount = claim.amounts[at];
      if (!amount || limit.held) return undefined;
      const trace = known?.usageOf(limit, at);
      if (!trace) return { amount, part: 1, assumed: 0 };
      const part = trace.partFor(amount);
      const assumed = (this.remainders.get(trace) ?? 0) + amount / part - amount;
      this.remainders.set(trace, assumed - Math.round(assumed));
      return { amount, part, assumed: Math.max(0, Math.round(assumed)) };
    });
    const amounts = shares.map((share) => share?.assumed ?? 0);
    const guess = amounts.some(Boolean) && this.store.record({ ...claim, amounts, pending: 'own' });
    const readings = answer.readings.map((reading, at) =>
      guess && amounts[at] ? guess.readings[at]! : reading,
    );
    const copy = known?.copy ?? -this.clearedAt;
    return {
      receipt: answer.receipt,
      copy,
      shares,
      assumedReceipt: guess && guess.receipt,
      readings,
    };
  }

  private copy(known: RememberedKey): void {
    known.copy = ++this.copies;
    known.isCopyBehind = false;
    copyKey(this.store, known, [...this.backlog.of(known)]);
  }
}
