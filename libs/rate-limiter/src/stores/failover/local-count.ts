// This process's estimate of one window or bucket of one key, during an outage. The estimate starts from the
// key's snapshot, and goes on by the same algorithm that a store runs.
//
// Other processes are admitting calls too, unseen. So each charge also adds what they are assumed to use in
// the same time: with a share of a quarter, a call of 1 counts as 4. If 600 were left, this process reaches
// the limit after 150 calls of its own, and the fleet as a whole admits about 600.
//
// All times here are the store's, because those in the snapshot's record are.
import type { Claim, Reading } from '../../engine/store.js';
import { mayRefund, type TimedAlgorithm, type Usage } from '../../limits/algorithm.js';
import { timedAlgorithmOf } from '../../limits/algorithms/index.js';
import type { Calendar } from '../../limits/calendar.js';
import type { Limit } from '../../limits/limit.js';
import type { Use } from './recoverable-store.js';

/** One charge of a `LocalCount`. `total` is the call's `amount` plus the other processes' assumed use. */
export interface CountedCharge {
  readonly amount: number;
  readonly total: number;
  readonly chargedAt: number;
  readonly expiresAt: number;
}

export class LocalCount implements Usage {
  expiresAt: number;
  used: number;
  since: number;
  position: number;
  openedAt: number;
  log: number[] = [];
  /** How much of this process's charges from the outage may yet be refunded. */
  pending = 0;
  /** Until then, some of the usage comes from the snapshot, and may be out of date. */
  readonly rememberedUntil: number;
  /** Until then, some of the usage is only assumed of other processes. */
  private assumedUntil = 0;
  /** What rounding has left over of the assumed use. With a share of 0.4, calls of 1 count as 3, 2, 3, 2. */
  private remainder = 0;
  private readonly segments: number[];
  private readonly algorithm: TimedAlgorithm;

  /** `entry` is the limit's entry in a Redis record. Without one, the count starts from `uses`. */
  constructor(
    /** As the latest call brought it. A plan or an override may change the sizes, but never the shape. */
    public limit: Limit,
    private readonly share: number,
    now: number,
    entry: readonly number[] = [],
    uses: readonly Use[] = [],
  ) {
    const algorithm = (this.algorithm = timedAlgorithmOf(limit));
    const fields = entry.length === 1 + algorithm.fields + limit.segments ? entry : [];
    [this.expiresAt = 0, this.used = 0, this.since = 0, this.position = 0, this.openedAt = 0] =
      fields;
    this.segments = fields.slice(4);
    for (const [amount, endsAt] of uses) {
      if (endsAt > now) algorithm.chargeLate(this, limit, now, this.inUse(now), amount, endsAt);
    }
    this.rememberedUntil = this.expiresAt;
  }

  segment(age: number): number {
    return this.segments[age] ?? 0;
  }

  setSegment(age: number, permits: number): void {
    this.segments[age] = permits;
  }

  /** Time until at most `target` permits are in use. */
  timeUntil(target: number, now: number): number {
    const isOver = target >= 0 && this.inUse(now) > target;
    return isOver ? this.algorithm.timeUntil(this, this.limit, now, target) : 0;
  }

  read(claim: Claim, amount: number | null, now: number): Reading {
    const { limit } = this;
    const used = this.inUse(now);
    const resetMs = this.timeUntil(Math.min(used, limit.capacity) - 1, now);
    if (amount === null) return { used, resetMs, waitMs: 0, isPending: false };
    if (amount > limit.maxCharge) return { used, resetMs, waitMs: Infinity, isPending: false };
    // A new plan's rate starts with this call, even if the call is refused.
    if (used > 0 && this.algorithm.hasOldRate?.(this, limit)) this.charge(0, now, undefined);
    const isEarly = limit.paced && this.timeUntil(0, now) > claim.maxDelayMs;
    const room = isEarly ? 0 : limit.capacity - amount;
    // Assumed use may not be real, and a snapshot doesn't say how much of its use was pending. Reporting
    // either as pending keeps the refusal from starting a block or giving a retry time over a minute.
    const isUnsure =
      now < this.assumedUntil || (claim.pending !== 'none' && now < this.rememberedUntil);
    const isPending = used > room && (isUnsure || used - this.pending <= room);
    return { used, resetMs, waitMs: this.timeUntil(room, now), isPending };
  }

  charge(amount: number, now: number, calendar: Calendar | undefined): CountedCharge {
    const exact = this.remainder + amount / this.share;
    const total = Math.max(amount, Math.round(exact));
    this.remainder = exact - total;
    const expiresAt = this.algorithm.charge(
      this,
      this.limit,
      now,
      this.inUse(now),
      total,
      calendar,
    );
    if (total > amount) this.assumedUntil = expiresAt;
    return { amount, total, chargedAt: now, expiresAt };
  }

  /** Gives back some of a charge, and the same fraction of what was assumed with it. Says whether anything came back. */
  refund(amount: number, charge: CountedCharge, now: number): boolean {
    const before = this.inUse(now);
    if (before === 0 || !mayRefund(this.limit, charge.expiresAt, now)) return false;
    const total = Math.round((amount * charge.total) / charge.amount);
    this.algorithm.refund(this, this.limit, now, total, charge.expiresAt, charge.chargedAt);
    return this.inUse(now) < before;
  }

  /** Gives back some of a charge from before the outage. Its time is unknown here, so the oldest use goes first. */
  refundRemembered(amount: number, now: number): void {
    if (this.rememberedUntil <= now) return;
    const { algorithm, limit } = this;
    let used = this.inUse(now);
    const target = Math.max(0, used - amount);
    for (let before = Infinity; used > target && used < before; used = this.inUse(now)) {
      const expiresAt = algorithm.draining ? this.expiresAt : now + this.timeUntil(used - 1, now);
      algorithm.refund(this, limit, now, used - target, expiresAt, now);
      before = used;
    }
  }

  /**
   * The most that the store may be charged afterwards. A bucket refills during the outage: if 500 calls
   * passed and 20 tokens are missing now, the store gets only this process's share of those 20.
   */
  mostToSync(isPending: boolean, now: number): number {
    if (!this.algorithm.draining) return Infinity;
    return Math.ceil(this.share * this.inUse(now)) - (isPending ? 0 : this.pending);
  }

  private inUse(now: number): number {
    return this.expiresAt > now ? this.algorithm.inUse(this, this.limit, now) : 0;
  }
}
