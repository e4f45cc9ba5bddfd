import { oncePer } from '../../options/recent.js';

/** Whoever waits for the answer to a call. The guard, the queue and the interceptor all ask this. */
export interface Caller {
  /** Whether nobody waits any more. True from the first moment it can be known, before any event. */
  readonly hasLeft: boolean;
  /** What to throw for a call that ends because of that. */
  readonly reason: unknown;
  /** For `lease.signal`. Read only when needed, as making one is slow. */
  readonly signal: AbortSignal;
  /** Calls back when it leaves, with the status if it got a response. Returns a function that cancels. */
  onLeave(listener: (status?: number) => void): () => void;
}

/** A caller that never leaves, or of whose leaving nothing tells. */
export const STAYING_CALLER: Caller = {
  hasLeft: false,
  reason: undefined,
  get signal() {
    return new AbortController().signal;
  },
  onLeave: () => () => {},
};

/** The caller of all calls that were given this signal. They share one listener on it. */
export const callerWith = oncePer((signal: AbortSignal): Caller => new SignalCaller(signal));

class SignalCaller implements Caller {
  private readonly listeners = new Set<() => void>();
  private readonly notify = () => this.listeners.forEach((listener) => listener());

  constructor(readonly signal: AbortSignal) {}

  get hasLeft(): boolean {
    return this.signal.aborted;
  }

  get reason(): unknown {
    return this.signal.reason as unknown;
  }

  onLeave(listener: () => void): () => void {
    const { listeners, signal, notify } = this;
    if (listeners.size === 0) signal.addEventListener('abort', notify);
    listeners.add(listener);
    return () => {
      listeners.delete(listener);
      if (listeners.size === 0) signal.removeEventListener('abort', notify);
    };
  }
}
