import { AsyncLocalStorage } from 'node:async_hooks';

/** Asks a limiter once. The signal ends its wait. With a `maxWaitMs`, the limiter waits out any refusal for so long. */
export type Attempt<T> = (signal: AbortSignal, maxWaitMs: number | undefined) => Promise<T>;

/**
 * The broker's event that the present handler is running for. While a limiter waits inside that handler,
 * the broker still needs its heartbeats, and a rebalance has to end the wait.
 */
export interface EventKeepAlive {
  /** False once the handler has ended, though timers that it set may still call. */
  readonly isHandling: boolean;
  keepAliveDuring<T>(attempt: Attempt<T>, signal: AbortSignal | undefined): Promise<T>;
}

export const eventKeepAlives = new AsyncLocalStorage<EventKeepAlive>();
