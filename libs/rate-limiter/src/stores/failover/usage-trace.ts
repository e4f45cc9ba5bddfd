import type { Reading } from '../../engine/store.js';
import { timedAlgorithmOf } from '../../limits/algorithms/index.js';
import type { Calendars } from '../../limits/calendar.js';
import type { Limit } from '../../limits/limit.js';
import { Part } from './part.js';
import { joins, leftOf, type Use } from './uses.js';

/** How many steps a whole window of use is spread over. */
const SPREAD_STEPS = 12;

/**
 * What the store last said of one window or bucket for one key. A reading doesn't say when each use
 * of a sliding limit returns, so this process's own is dated by its answer, and that of others is
 * spread over the time in which it can have been made.
 */
export class UsageTrace extends Part {
  /** When all that is in use has come back. */
  lapsesAt = 0;
  /** Of what is in use: this process's pending charges, and refunds that the store has yet to get. */
  pending = 0;
  refunded = 0;
  /** The mark that alerts have left on its window, and the final usage at that time. */
  mark = 0;
  markedAt = 0;
  stamp = 0;
  calendars: Calendars | undefined = undefined;
  /** What others have charged, and may have refunded since. */
  private doubtful = 0;
  private used = 0;
  private runsAt = -1;
  /** Pairs of a time and an amount that returns then, oldest first. The rest waits for `lapsesAt`. */
  private earlier: number[] | undefined = undefined;
  private earlierUsed = 0;

  constructor(
    readonly id: string,
    /** The limits that it was last seen among, and its place there. */
    public limits: readonly Limit[],
    public at: number,
  ) {
    super();
  }

  /** How much of what is in use may yet be refunded. */
  get unsure(): number {
    return this.pending + this.doubtful;
  }

  /** The store read it some time from `askedAt` to `now`, and this process had changed it by `own`. */
  learn(reading: Reading, own: number, mayRefund: boolean, askedAt: number, now: number): void {
    const { used, resetMs, emptyInMs } = reading;
    // A busy key's answers come in runs, each with one more charge in the same place.
    if (now === this.runsAt && own > 0 && used === this.used + own) {
      this.used = used;
      return this.weigh(own, 0, now);
    }
    const limit = this.limits[this.at]!;
    const before = this.age(limit, askedAt);
    const others = used - own - before;
    const algorithm = timedAlgorithmOf(limit);
    if (used > 0 && (!algorithm.slides || own > 0 || others > 0)) {
      const lapsesAt = now + algorithm.timeToLapse(limit, used, resetMs);
      if (!algorithm.slides) this.lapsesAt = lapsesAt;
      else {
        const sinceLast = this.seenAt < 0 ? 0 : this.seenAt + limit.window;
        const last = emptyInMs ? now + emptyInMs : lapsesAt;
        if (others > 0) this.spread(limit, others, Math.max(now + resetMs, sinceLast), last);
        if (own > 0) this.add(limit, own, lapsesAt);
      }
    }
    this.used = used;
    // Nothing else tells of another process's reset, which ends the mark.
    if (used < this.markedAt / 2) this.mark = 0;
    this.runsAt = own > 0 && !algorithm.draining ? now : -1;
    if (this.earlier) this.dropOldest(Math.max(-others, this.earlierUsed - used));

    const seen = Math.max(0, others);
    const isSure = !mayRefund || (reading.waitMs > 0 && !reading.isPending);
    this.doubtful = isSure ? 0 : Math.min(used, this.doubtful + seen);
    const recent = this.seenAt < 0 ? this.recentOf(seen, limit.window - resetMs, own) : seen;
    this.weigh(Math.max(0, own), recent, now);
  }

  /** What is still in use, oldest first. */
  usesAt(now: number): Use[] {
    const { earlier = [], lapsesAt } = this;
    const uses: Use[] = [];
    for (let at = 0; at < earlier.length; at += 2) {
      uses.push({ lapsesAt: earlier[at]!, amount: earlier[at + 1]! });
    }
    const amount = leftOf(this.limits[this.at]!, this.used - this.earlierUsed, lapsesAt, now);
    return [...uses, { lapsesAt, amount }].filter((use) => use.amount > 0 && use.lapsesAt > now);
  }

  /** Drops what had returned by a time, and gives what had not. */
  private age(limit: Limit, time: number): number {
    if (this.lapsesAt <= time) {
      this.earlier = undefined;
      return (this.used = this.earlierUsed = this.doubtful = this.refunded = this.mark = 0);
    }
    while (this.earlier && this.earlier[0]! <= time) {
      this.used -= this.earlier[1]!;
      this.dropOldest(this.earlier[1]!);
    }
    return leftOf(limit, this.used, this.lapsesAt, time);
  }

  /** Adds use that returns at an even pace. The first of it returns at `from`, and the last at `to`. */
  private spread(limit: Limit, amount: number, from: number, to: number): void {
    const span = Math.max(0, to - from);
    const steps = Math.min(amount - 1, Math.floor((span * SPREAD_STEPS) / limit.window));
    let added = 0;
    for (let step = 0; step < steps; step++) {
      const due = 1 + Math.floor(((amount - 1) * step) / steps);
      this.add(limit, due - added, from + Math.ceil((span * step) / steps));
      added = due;
    }
    this.add(limit, amount - added, to);
  }

  private add(limit: Limit, amount: number, lapsesAt: number): void {
    const newest = this.used - this.earlierUsed;
    if (newest > 0 && !joins(limit, lapsesAt, this.lapsesAt, (this.earlier?.length ?? 0) / 2)) {
      (this.earlier ??= []).push(this.lapsesAt, newest);
      this.earlierUsed += newest;
    }
    this.used += amount;
    this.lapsesAt = Math.max(this.lapsesAt, lapsesAt);
  }

  private dropOldest(amount: number): void {
    while (this.earlier && amount > 0) {
      const dropped = Math.min(amount, this.earlier[1]!);
      amount -= dropped;
      this.earlierUsed -= dropped;
      if ((this.earlier[1]! -= dropped) > 0) return;
      this.earlier = this.earlier.length > 2 ? this.earlier.slice(2) : undefined;
    }
  }
}
