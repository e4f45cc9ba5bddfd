import type { MaybePromise } from '../../engine/maybe-promise.js';
import type { Adjusted, Claim } from '../../engine/store.js';
import { timedAlgorithmOf } from '../../limits/algorithms/index.js';
import type { Limit } from '../../limits/limit.js';
import type { Correction } from './correction.js';
import type { Grant } from './grant.js';
import { claimOn, leftOf } from './uses.js';

/** Takes debts to the store. */
export interface Creditor {
  readonly now: () => number;
  record(claim: Claim, lapsesInMs: number | undefined): MaybePromise<Adjusted | undefined>;
  onRecorded(claim: Claim, answer: Adjusted, askedAt: number, now: number): Grant;
}

/**
 * What this process has granted of one limit, and the store has yet to be charged. Final charges
 * that lapse together share a debt. Permits and pending charges have one each.
 */
export class Debt implements Correction<Adjusted | undefined> {
  readonly kind: 'usage' | 'lease';
  amount = 0;
  lapsesAt = Infinity;
  /** The claim that it was sent as, until that is known to have failed. */
  sent: Claim | undefined = undefined;
  /** Set once the store has it. */
  grant: Grant | undefined = undefined;
  hasEnded = false;
  /** For a bucket: all that was in use when it last changed, and this process's part of that. */
  private level = 0;
  private part = 1;
  private waiting: (() => void)[] | undefined = undefined;

  constructor(
    private readonly creditor: Creditor,
    /** That of its latest charge, as a limit's size may change, and the limit's place in it. */
    public claim: Claim,
    public at: number,
    readonly isPending: boolean,
    private readonly afterEnd?: () => void,
  ) {
    this.kind = this.limit.held ? 'lease' : 'usage';
  }

  get limit(): Limit {
    return this.claim.limits[this.at]!;
  }

  /** Whether it can still be changed here. */
  get isUnsent(): boolean {
    return !this.sent && !this.hasEnded;
  }

  /** Notes how its window or bucket stands after a change. */
  update(lapsesAt: number, level: number, part: number): void {
    const isExact = this.lapsesAt === Infinity || 'draining' in timedAlgorithmOf(this.limit);
    this.lapsesAt = isExact ? lapsesAt : Math.max(this.lapsesAt, lapsesAt);
    this.level = level;
    this.part = part;
  }

  /** A bucket has been refilling meanwhile, which the store must not be charged for. */
  leftAt(now: number): number {
    const { limit, amount, lapsesAt } = this;
    if (limit.held) return amount;
    if (!timedAlgorithmOf(limit).draining) return leftOf(limit, amount, lapsesAt, now);
    return Math.min(amount, Math.ceil(this.part * leftOf(limit, this.level, lapsesAt, now)));
  }

  /** Runs a step as soon as it is known whether the store has the debt. */
  whenSure(step: () => void): void {
    if (this.sent && !this.grant) (this.waiting ??= []).push(step);
    else step();
  }

  make(): MaybePromise<Adjusted | undefined> {
    const { claim, creditor, isPending } = this;
    const now = creditor.now();
    const amount = this.leftAt(now);
    if (amount === 0) return undefined;
    const pending = isPending ? 'own' : claim.pending === 'none' ? 'none' : 'others';
    this.sent = claimOn(claim, this.at, amount, pending);
    return creditor.record(this.sent, this.limit.held ? undefined : this.lapsesAt - now);
  }

  onMade(answer: Adjusted | undefined, askedAt: number, now: number): void {
    if (answer) this.grant = this.creditor.onRecorded(this.sent!, answer, askedAt, now);
    else this.sent = undefined;
    this.hasEnded = true;
    this.goOn();
  }

  onFailed(): void {
    this.sent = undefined;
    this.goOn();
  }

  onEnd(): void {
    this.hasEnded = true;
    this.afterEnd?.();
  }

  private goOn(): void {
    for (const step of this.waiting?.splice(0) ?? []) step();
  }
}
