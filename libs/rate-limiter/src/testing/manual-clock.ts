import { setImmediate } from 'node:timers/promises';
import type { Clock } from '../engine/clock.js';
import { parseDuration, type Duration } from '../limits/duration.js';
import { expected, readCount, within } from '../limits/setting.js';

interface Timer {
  readonly due: number;
  readonly callback: () => void;
}

/** A clock that moves only when told to. Give it to a store: `new MemoryStore({ clock })`. */
export class ManualClock implements Clock {
  private time: number;
  /** Soonest last. */
  private readonly timers: Timer[] = [];

  /** Starts at `date`, by default the present. */
  constructor(date: Date | string | number = Date.now()) {
    this.time = new Date(date).getTime();
    if (!(this.time >= 0)) throw expected('a date from 1970 on for ManualClock', date);
  }

  now(): number {
    return this.time;
  }

  wallTime(): number {
    return this.time;
  }

  schedule(delayMs: number, callback: () => void): () => void {
    const timer = { due: this.time + delayMs, callback };
    this.timers.splice(this.timers.findLastIndex(({ due }) => due > timer.due) + 1, 0, timer);
    return () => {
      const at = this.timers.lastIndexOf(timer);
      if (at >= 0) this.timers.splice(at, 1);
    };
  }

  /**
   * Moves time on at once, by a duration or by milliseconds, and wakes each waiter at its own
   * moment. Await it to let the woken code run as well.
   */
  advance(by: Duration | number): Promise<void> {
    const ms = within('ManualClock.advance', () =>
      typeof by === 'number' ? readCount(by, 0, Number.MAX_SAFE_INTEGER) : parseDuration(by),
    );
    const end = this.time + ms;
    while ((this.timers.at(-1)?.due ?? Infinity) <= end) {
      const { due, callback } = this.timers.pop()!;
      this.time = due;
      callback();
    }
    this.time = end;
    return setImmediate();
  }
}
