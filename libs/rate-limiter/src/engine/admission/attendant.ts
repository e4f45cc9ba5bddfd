import { AsyncLocalStorage } from 'node:async_hooks';

/** Asks a limiter once. The signal ends its wait. With a `patienceMs` it waits out any refusal for so long. */
export type Attempt<T> = (signal: AbortSignal, patienceMs: number | undefined) => Promise<T>;

/** A message whose broker has to be minded while a limiter waits inside its handler. */
export interface Attendant {
  /** False once the handler has ended, though timers that it set may still call. */
  readonly isHandling: boolean;
  attend<T>(attempt: Attempt<T>, signal: AbortSignal | undefined): Promise<T>;
}

export const attendants = new AsyncLocalStorage<Attendant>();
