import { detached } from '../../engine/clock.js';
import { StoreFault } from '../../engine/store.js';

const TICKS = 10;

/**
 * Gives calls a deadline that counts only time in which this process could have read an answer. It counts
 * the ticks of one shared timer. So if the event loop is blocked for a second, a deadline of 250 ms loses
 * one tick of 25 ms, and no outage starts while Redis's answer lies in the socket.
 */
export class Watchdog {
  private readonly deadlines: { lastTick: number; onMiss: () => void }[] = [];
  private ticks = 0;
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly timeoutMs: number) {}

  get silence(): string {
    return `Redis gave no answer within ${this.timeoutMs} ms`;
  }

  /** Returns a function that cancels the deadline. */
  start(onMiss: () => void): () => void {
    this.timer ??= detached(() => setInterval(() => this.tick(), this.timeoutMs / TICKS).unref());
    const deadline = { lastTick: this.ticks + TICKS, onMiss };
    this.deadlines.push(deadline);
    return () => removeFrom(this.deadlines, deadline);
  }

  watch<T>(work: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const cancel = this.start(() => reject(new StoreFault(this.silence)));
      void work.then(resolve, reject).then(cancel);
    });
  }

  private tick(): void {
    this.ticks++;
    if (this.deadlines.length === 0) {
      clearInterval(this.timer);
      this.timer = undefined;
    }
    for (const deadline of this.deadlines) {
      if (deadline.lastTick > this.ticks) break;
      // Timers run before sockets are read: look once more for an answer that has arrived.
      setImmediate(() => removeFrom(this.deadlines, deadline) && deadline.onMiss());
    }
  }
}

/**
 * Removes a member from a list, and says whether it was there. Members that come and go within milliseconds
 * are kept in lists, because each outgrown table of a `Set` or `Map` points to the next. That keeps every past
 * member alive until a full garbage collection.
 */
export function removeFrom<T>(list: T[], member: T): boolean {
  const at = list.indexOf(member);
  if (at >= 0) list.splice(at, 1);
  return at >= 0;
}
