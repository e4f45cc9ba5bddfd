/**
 * Waits until `start` calls `finish`, or rejects with the signal's reason.
 * `start` returns what to undo on an abort.
 */
export function abortable<T>(
  signal: AbortSignal | null | undefined,
  start: (finish: (value: T) => void) => () => void,
): Promise<T> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = () => {
      undo();
      reject(signal?.reason as Error);
    };
    signal?.addEventListener('abort', abort, { once: true });
    const undo = start((value) => {
      signal?.removeEventListener('abort', abort);
      resolve(value);
    });
  });
}

/** Waits at least `ms`. */
export function sleep(ms: number, signal: AbortSignal | null | undefined): Promise<void> {
  return abortable(signal, (finish) => {
    // Timers count whole milliseconds, and can fire up to one early.
    const timer = setTimeout(finish, Math.ceil(ms) + 1);
    return () => clearTimeout(timer);
  });
}
