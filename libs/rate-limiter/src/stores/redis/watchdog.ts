import { detached } from '../../engine/clock.js';
import { StoreFault } from '../../engine/store.js';
import { ShortList } from './short-list.js';

const TICKS = 10;

/** A deadline that is running. */
export interface Deadline {
  readonly lastTick: number;
  readonly onMiss: () => void;
  stop(): void;
}

/**
 * Gives calls a deadline, in time during which this process could have heard an answer. It counts
 * the ticks of one shared timer, so a blocked event loop uses up one tick, not the whole wait.
 */
export class Watchdog {
  private readonly deadlines = new ShortList<Deadline>();
  private ticks = 0;
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly timeoutMs: number) {}

  get silence(): string {
    return `Redis gave no answer within ${this.timeoutMs} ms`;
  }

  start(onMiss: () => void): Deadline {
    this.timer ??= detached(() => setInterval(() => this.tick(), this.timeoutMs / TICKS).unref());
    const stop = () => void this.deadlines.delete(deadline);
    const deadline = { lastTick: this.ticks + TICKS, onMiss, stop };
    this.deadlines.add(deadline);
    return deadline;
  }

  watch<T>(work: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const deadline = this.start(() => reject(new StoreFault(this.silence)));
      void work.then(resolve, reject).then(() => deadline.stop());
    });
  }

  private tick(): void {
    this.ticks++;
    if (this.deadlines.size === 0) {
      clearInterval(this.timer);
      this.timer = undefined;
    }
    for (const deadline of this.deadlines.all) {
      if (deadline.lastTick > this.ticks) break;
      // Timers run before sockets are read: look once more for an answer that has arrived.
      setImmediate(() => this.deadlines.delete(deadline) && deadline.onMiss());
    }
  }
}
