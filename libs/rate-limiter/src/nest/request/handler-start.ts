import { AsyncLocalStorage } from 'node:async_hooks';
import { onHandlerCall } from '../internals.js';

/** Pipes run between the last interceptor and the handler, so only this can tell whose handler starts. */
const listeners = new AsyncLocalStorage<() => void>();

const announce = () => listeners.getStore()?.();

/** Runs what leads to a handler, and calls back if the handler itself is reached. */
export function watchStart<T>(handler: object, onStart: () => void, run: () => T): T {
  onHandlerCall(handler, announce);
  return listeners.run(onStart, run);
}
