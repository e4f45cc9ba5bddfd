import type { Claim, Reading } from '../../engine/store.js';
import { mayRefund, type Usage } from '../../limits/algorithm.js';
import { timedAlgorithmOf } from '../../limits/algorithms/index.js';
import type { Calendar } from '../../limits/calendar.js';
import type { Limit } from '../../limits/limit.js';
import type { Use } from './recoverable-store.js';

/** One charge of a `LocalCount`. `total` has the other processes' assumed use in it. */
export interface CountedCharge {
  readonly amount: number;
  readonly total: number;
  readonly chargedAt: number;
  readonly expiresAt: number;
}

/**
 * This process's estimate of one window or bucket of one key, during an outage. It starts from the
 * snapshot, and runs the same algorithm as any store. Each charge also adds what the other processes are
 * assumed to use meanwhile: with a share of a quarter, a call of 1 counts as 4. So every process reaches
 * the limit after admitting its own share of what was left. All times are the store's.
 */
export class LocalCount implements Usage {
  expiresAt: number;
  used: number;
  since: number;
  position: number;
  openedAt: number;
  log: number[] = [];
  /** This process's charges from the outage that may yet be refunded. */
  pending = 0;
  /** Until these times, the count has use in it that is only remembered, or only assumed. */
  readonly rememberedUntil: number;
  private assumedUntil = 0;
  /** What rounding has left over of the assumed use. */
  private remainder = 0;
  private readonly segments: number[];

  /** `entry` is the limit's entry in a Redis record. Without one, it starts from `uses`. */
  constructor(
    limit: Limit,
    readonly share: number,
    now: number,
    /** How far the store's clock is ahead of this process's. */
    private readonly clockOffset: number,
    entry: readonly number[] = [],
    uses: readonly Use[] = [],
  ) {
    const algorithm = timedAlgorithmOf(limit);
    const fields = entry.length === 1 + algorithm.fields + limit.segments ? entry : [];
    [this.expiresAt = 0, this.used = 0, this.since = 0, this.position = 0, this.openedAt = 0] =
      fields;
    this.segments = fields.slice(4);
    for (const [amount, expiresAt] of uses) {
      if (expiresAt > now) {
        algorithm.chargeLate(
          this,
          this.shifted(limit),
          now,
          this.inUse(limit, now),
          amount,
          expiresAt,
        );
      }
    }
    this.rememberedUntil = this.expiresAt;
  }

  segment(age: number): number {
    return this.segments[age] ?? 0;
  }

  setSegment(age: number, permits: number): void {
    this.segments[age] = permits;
  }

  inUse(limit: Limit, now: number): number {
    return this.expiresAt > now ? timedAlgorithmOf(limit).inUse(this, this.shifted(limit), now) : 0;
  }

  /** Time until at most `target` permits are in use. */
  timeUntil(limit: Limit, now: number, target: number): number {
    const isOver = target >= 0 && this.inUse(limit, now) > target;
    return isOver ? timedAlgorithmOf(limit).timeUntil(this, this.shifted(limit), now, target) : 0;
  }

  read(claim: Claim, at: number, now: number): Reading {
    const [limit, amount] = [claim.limits[at]!, claim.amounts[at] ?? null];
    const used = this.inUse(limit, now);
    const resetMs = this.timeUntil(limit, now, Math.min(used, limit.capacity) - 1);
    if (amount === null) return { used, resetMs, waitMs: 0, isPending: false };
    if (amount > limit.maxCharge) return { used, resetMs, waitMs: Infinity, isPending: false };
    // A new plan's rate starts with this call, also if it is refused.
    if (used > 0 && timedAlgorithmOf(limit).hasOldRate?.(this, this.shifted(limit))) {
      this.charge(limit, 0, now, undefined);
    }
    const isEarly = limit.paced && this.timeUntil(limit, now, 0) > claim.maxDelayMs;
    const room = isEarly ? 0 : limit.capacity - amount;
    // A snapshot doesn't say how much of its use was pending.
    const isUnsure =
      now < this.assumedUntil || (claim.pending !== 'none' && now < this.rememberedUntil);
    const isPending = used > room && (isUnsure || used - this.pending <= room);
    return { used, resetMs, waitMs: this.timeUntil(limit, now, room), isPending };
  }

  charge(limit: Limit, amount: number, now: number, calendar: Calendar | undefined): CountedCharge {
    const exact = this.remainder + amount / this.share;
    const total = Math.max(amount, Math.round(exact));
    this.remainder = exact - total;
    const expiresAt = timedAlgorithmOf(limit).charge(
      this,
      this.shifted(limit),
      now,
      this.inUse(limit, now),
      total,
      calendar,
    );
    if (total > amount) this.assumedUntil = expiresAt;
    return { amount, total, chargedAt: now, expiresAt };
  }

  /** Gives back some of a charge, with as much of what was assumed beside it. Says whether anything came back. */
  refund(limit: Limit, amount: number, charge: CountedCharge, now: number): boolean {
    const before = this.inUse(limit, now);
    if (before === 0 || !mayRefund(limit, charge.expiresAt, now)) return false;
    const total = Math.round((amount * charge.total) / charge.amount);
    timedAlgorithmOf(limit).refund(
      this,
      this.shifted(limit),
      now,
      total,
      charge.expiresAt,
      charge.chargedAt,
    );
    return this.inUse(limit, now) < before;
  }

  /** Gives back some of a charge that the store made, which the count knows only as part of its snapshot. */
  refundRemembered(limit: Limit, amount: number, now: number): void {
    if (this.rememberedUntil <= now) return;
    const algorithm = timedAlgorithmOf(limit);
    const target = Math.max(0, this.inUse(limit, now) - amount);
    for (
      let before = Infinity, used;
      (used = this.inUse(limit, now)) > target && used < before;
      before = used
    ) {
      // A bucket has no oldest use, and a window gives that up first.
      const expiresAt = algorithm.draining
        ? this.expiresAt
        : now + this.timeUntil(limit, now, used - 1);
      algorithm.refund(this, this.shifted(limit), now, used - target, expiresAt, now);
    }
  }

  private shifted(limit: Limit): Limit {
    const rates = limit.rates?.map(({ count, until }) => ({
      count,
      until: until + this.clockOffset,
    }));
    return rates ? { ...limit, rates } : limit;
  }
}
