import { AsyncResource } from 'node:async_hooks';

/** Time, in whole milliseconds, and timers that run on it. */
export interface Clock {
  /** Time that never steps, whatever is done to the system's date. */
  now(): number;
  /** Time since 1970, for calendar windows. */
  wallTime(): number;
  /** Calls back once, no sooner than `delayMs` from now. Returns a function that cancels. */
  schedule(delayMs: number, callback: () => void, options?: { keepAlive: boolean }): () => void;
}

const MAX_TIMEOUT = 2 ** 31 - 1;
const outsideRequests = new AsyncResource('nestjs-sluice');

/** Runs `work` so that the timers and sockets it opens keep no request's async-local data. */
export function detached<T>(work: () => T): T {
  return outsideRequests.runInAsyncScope(work);
}

class SystemClock implements Clock {
  private latest = 0;
  private offset = 0;

  now(): number {
    const time = Math.floor(performance.now()) + this.offset;
    if (time >= this.latest) return (this.latest = time);
    // Switching a test's fake timers on or off swaps `performance` for one with another origin.
    this.offset += this.latest - time;
    return this.latest;
  }

  wallTime(): number {
    return Date.now();
  }

  schedule(delayMs: number, callback: () => void, options?: { keepAlive: boolean }): () => void {
    const due = this.now() + delayMs;
    let timer: NodeJS.Timeout;
    const arm = (delay: number) => {
      timer = detached(() => setTimeout(fire, Math.min(delay, MAX_TIMEOUT)));
      if (!options?.keepAlive) timer.unref();
    };
    // A timeout can fire a millisecond early, and can't span more than 24 days.
    const fire = () => {
      const left = due - this.now();
      if (left > 0) arm(left);
      else callback();
    };
    arm(delayMs);
    return () => clearTimeout(timer);
  }
}

export const systemClock: Clock = new SystemClock();
