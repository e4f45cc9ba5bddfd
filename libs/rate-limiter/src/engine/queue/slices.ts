import { detached, type Clock } from '../clock.js';

/** Steps in one turn of the event loop: a few milliseconds' work. */
export const SLICE = 500;

/** Spreads work over turns of the event loop, so that a long queue never stalls the process. */
export class Slices {
  private left = SLICE;
  private postponed: (() => void)[] = [];
  private next = 0;
  private cancelTimer: (() => void) | undefined;
  private immediate: NodeJS.Immediate | undefined;

  constructor(private readonly clock: Clock) {}

  /** Whether there is time for one more step in this turn. */
  take(): boolean {
    if (this.left === 0) return false;
    this.immediate ??= detached(() => setImmediate(() => this.refill()));
    // A test's clock runs many timers in one turn, and each is owed its own moment.
    if (--this.left === 0) this.cancelTimer = this.clock.schedule(0, () => this.refill());
    return true;
  }

  /** Takes a step now if there is time, and else in its order later. */
  run(step: () => void): void {
    if (this.take()) step();
    else this.later(step);
  }

  /** Only after `take` has said no. */
  later(step: () => void): void {
    this.postponed.push(step);
  }

  private refill(): void {
    this.cancelTimer?.();
    clearImmediate(this.immediate);
    this.cancelTimer = this.immediate = undefined;
    this.left = SLICE;
    while (this.next < this.postponed.length && this.take()) this.postponed[this.next++]!();
    if (this.next * 2 < this.postponed.length) return;
    this.postponed = this.postponed.slice(this.next);
    this.next = 0;
  }
}
