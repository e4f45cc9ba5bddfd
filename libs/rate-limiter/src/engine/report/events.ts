import type { RejectionReason } from '../admission/lease.js';

/** What `RateLimiterService.events` emits. No event carries a key. */
export type RateLimiterEvent =
  | { type: 'acquired'; policy: string; shadow: boolean }
  | {
      type: 'rejected';
      policy: string;
      shadow: boolean;
      reason: RejectionReason;
      rejectedBy?: string;
      retryAfterMs?: number;
      /** What the policy's `label` gives. */
      label?: string;
      /** Such as `GET /orders/:id` or `ChatGateway.send`. Absent for a limiter and the middleware. */
      route?: string;
    }
  | { type: 'queued'; policy: string }
  | { type: 'released'; policy: string; heldMs: number }
  | { type: 'storeDown'; policy?: undefined; error: unknown }
  | { type: 'storeUp'; policy?: undefined; downMs: number }
  | { type: 'storeReset'; policy?: undefined };

/** Finer events, which only metrics and traces have a use for. `waitedFor` is a limit's name. */
export type Measurement =
  | {
      type: 'dequeued';
      policy: string;
      waitedFor: string | undefined;
      waitedMs: number;
      result: string;
    }
  | { type: 'storeAnswered'; durationMs: number }
  | { type: 'storeFailed' }
  | { type: 'evicted'; keys: number };

/** Emitters check `observed` first, so that an event with no listener is never built. */
export class Channel<T> {
  observed = false;
  private readonly listeners = new Set<(event: T) => void>();

  /** The listener must not throw. Returns a function that removes it. */
  listen(listener: (event: T) => void): () => void {
    this.listeners.add(listener);
    this.observed = true;
    return () => {
      this.listeners.delete(listener);
      this.observed = this.listeners.size > 0;
    };
  }

  emit(event: T): void {
    for (const listener of this.listeners) listener(event);
  }
}
