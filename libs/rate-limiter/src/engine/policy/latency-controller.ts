// Steers `adaptive`'s scale by how long admitted work takes. The mean comes from Little's law: the time
// that all work has spent running lately, divided by how much of it has ended. So work that is still
// running counts at once, and a dependency that hangs doesn't have to answer before it is noticed.

import type { Clock } from '../clock.js';

export const SAMPLE_MS = 100;
/** Work counts for this many times the target at most, unless nothing has ended since it began. */
const SLOWEST = 4;
const MAX_GROWTH = 1.25;
/** Fewer slow calls at once than this may be chance. */
const MANY_SLOW = 5;

/** Times admitted work. */
export interface WorkTimer {
  /**
   * Work starts now, with this `share` of a concurrency limit's full count, or 0 if there is none.
   * The function that is returned ends it, and is safe to repeat.
   */
  start(clock: Clock, share: number): (hasFailed: boolean) => void;
}

interface Work {
  readonly startedAt: number;
  readonly share: number;
}

export class LatencyController implements WorkTimer {
  private scale = 1;
  private sampledAt = -Infinity;
  private readonly running = new Set<Work>();
  /** Time spent in work, and how much work has ended. Both decay, so they cover about one `targetMs`. */
  private busyMs = 0;
  private ended = 0;
  private lastEndedAt = -Infinity;
  /** When work was last seen to take longer than the target. */
  private lastSlowAt = -Infinity;

  constructor(
    private readonly targetMs: number,
    private readonly floor: number,
  ) {}

  start(clock: Clock, share: number): (hasFailed: boolean) => void {
    const work = { startedAt: clock.now(), share };
    this.running.add(work);
    return (hasFailed) => {
      const now = clock.now();
      if (!this.running.delete(work)) return;
      const isSlow = this.count(work, now);
      // A dependency that refuses calls at once would else look fast.
      if (hasFailed && !isSlow) return;
      this.ended++;
      this.lastEndedAt = now;
    };
  }

  scaleAt(now: number): number {
    const { targetMs, running } = this;
    const elapsedMs = Math.abs(now - this.sampledAt);
    if (elapsedMs < SAMPLE_MS) return this.scale;
    // Once nothing has run for a while, what happened before says nothing of the dependency.
    const idleMs = running.size > 0 ? 0 : now - Math.max(this.lastEndedAt, this.lastSlowAt);
    if (idleMs > targetMs) this.busyMs = 0;
    const slow = [...running].filter((work) => this.count(work, now));
    // Adding 0.1 avoids a division by zero, and lets the mean fall to 0 as both parts fade.
    const meanMs = this.busyMs / (this.ended + 0.1);
    const step = Math.min(MAX_GROWTH, Math.sqrt(targetMs / Math.min(meanMs, SLOWEST * targetMs)));
    // A change shows only once the work that it lets in has ended. Stepping faster would overshoot.
    const factor = step ** (elapsedMs / Math.max(SAMPLE_MS, Math.min(meanMs, targetMs)));
    if (factor >= 1) this.scale = Math.min(1, this.scale * factor);
    // A burst that has just begun has a high mean too, as none of it has ended yet.
    else if (this.lastSlowAt >= this.sampledAt) this.cut(factor, slow.length);
    const kept = Math.exp(-elapsedMs / targetMs);
    this.busyMs *= kept;
    this.ended *= kept;
    this.sampledAt = now;
    return this.scale;
  }

  private cut(factor: number, slowCount: number): void {
    const inUse = [...this.running].reduce((sum, { share }) => sum + share, 0);
    // With 25 of 200 permits in use, cuts from 200 would take seconds to have any effect.
    const from = slowCount >= MANY_SLOW && inUse > 0 ? Math.min(this.scale, inUse) : this.scale;
    this.scale = Math.max(this.floor, from * Math.max(0.5, factor));
  }

  /** Adds the time that work has run since the last sample. True if that time was past the target. */
  private count({ startedAt }: Work, now: number): boolean {
    const mayBeHung = this.lastEndedAt <= startedAt;
    const until = mayBeHung ? now : Math.min(now, startedAt + SLOWEST * this.targetMs);
    const ms = until - Math.max(startedAt, this.sampledAt);
    if (ms <= 0) return false;
    this.busyMs += ms;
    const isSlow = now - startedAt > this.targetMs;
    if (isSlow) this.lastSlowAt = now;
    return isSlow;
  }
}
