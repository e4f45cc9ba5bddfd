import { detached } from '../../engine/clock.js';

const SLICES = 5;

/**
 * Rejects if `work` takes longer than `ms` of time in which this process could have heard it.
 * The time is counted in slices, so a blocked event loop uses up one slice, not the whole wait.
 */
export function withDeadline<T>(work: Promise<T>, ms: number): Promise<T> {
  return new Promise((resolve, reject) => {
    let slices = 0;
    const expire = () => reject(new Error(`Redis gave no answer within ${ms} ms`));
    const tick = () => {
      if (++slices < SLICES) timer.refresh();
      // Timers run before sockets are read: look once more for an answer that has arrived.
      else setImmediate(expire);
    };
    const timer = detached(() => setTimeout(tick, ms / SLICES));
    work.finally(() => clearTimeout(timer)).then(resolve, reject);
  });
}
