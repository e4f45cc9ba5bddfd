import { setMaxListeners, type EventEmitter } from 'node:events';
import { HttpException } from '@nestjs/common';

/** Ends a call whose client has left. Nest doesn't log it, and nobody is there to read it. */
export class ClientLeftException extends HttpException {
  constructor() {
    super('The client has left.', 499);
    this.name = 'AbortError';
  }
}

type Connection = Pick<EventEmitter, 'once'>;

const closeListeners = new WeakMap<Connection, Set<() => void>>();
const signals = new WeakMap<Connection, AbortSignal>();

/** Any number of calls on a connection share one listener. Returns a function that stops listening. */
export function onClose(connection: Connection, listener: () => void): () => void {
  let listeners = closeListeners.get(connection);
  if (!listeners) {
    const all = (listeners = new Set());
    closeListeners.set(connection, all);
    connection.once('close', () => all.forEach((each) => each()));
  }
  listeners.add(listener);
  return () => listeners.delete(listener);
}

/** The signal that all calls on a connection share. */
export function departureOf(connection: Connection, event: string, hasLeft: boolean): AbortSignal {
  let signal = signals.get(connection);
  if (!signal) {
    const controller = new AbortController();
    const abort = () => controller.abort(new ClientLeftException());
    if (hasLeft) abort();
    else connection.once(event, abort);
    signals.set(connection, (signal = controller.signal));
    setMaxListeners(0, signal);
  }
  return signal;
}
