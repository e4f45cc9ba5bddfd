import { detached } from '../../engine/clock.js';

const TICKS = 10;

/**
 * Gives calls a deadline, in time during which this process could have heard an answer. It counts
 * the ticks of one shared timer, so a blocked event loop uses up one tick, not the whole wait.
 */
export class Watchdog {
  private readonly calls = new Map<(error: Error) => void, number>();
  private ticks = 0;
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly timeoutMs: number) {}

  watch<T>(work: Promise<T>): Promise<T> {
    this.timer ??= detached(() => setInterval(() => this.tick(), this.timeoutMs / TICKS).unref());
    return new Promise((resolve, reject) => {
      this.calls.set(reject, this.ticks + TICKS);
      work.then(
        (answer) => {
          this.calls.delete(reject);
          resolve(answer);
        },
        (error: Error) => {
          this.calls.delete(reject);
          reject(error);
        },
      );
    });
  }

  private tick(): void {
    this.ticks++;
    if (this.calls.size === 0) {
      clearInterval(this.timer);
      this.timer = undefined;
    }
    for (const [reject, lastTick] of this.calls) {
      if (lastTick > this.ticks) break;
      this.calls.delete(reject);
      // Timers run before sockets are read: look once more for an answer that has arrived.
      setImmediate(reject, new Error(`Redis gave no answer within ${this.timeoutMs} ms`));
    }
  }
}
