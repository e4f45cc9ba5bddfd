import { setMaxListeners, type EventEmitter } from 'node:events';
import { HttpException } from '@nestjs/common';
import type { Caller } from '../engine/admission/caller.js';

/** Ends a call whose client has left. Nest doesn't log it, and nobody is there to read it. */
export class ClientLeftException extends HttpException {
  constructor() {
    super('The client has left.', 499);
    this.name = 'AbortError';
  }
}

/**
 * A socket, session or channel, as the `Caller` of every call that comes by it. Each socket has just one of
 * these, so a thousand calls on a socket add no more listeners to that socket than one call does.
 */
export class Connection implements Caller {
  private readonly listeners = new Set<() => void>();
  private controller: AbortController | undefined;

  /** Each of `events` is a moment at which `isClosed` may have turned true. */
  constructor(
    private readonly isClosed: () => boolean,
    emitter: Partial<Pick<EventEmitter, 'once'>> | undefined,
    events: readonly string[],
  ) {
    // Serverless adapters have a plain object for a socket.
    for (const event of events) emitter?.once?.(event, () => this.check());
  }

  get hasLeft(): boolean {
    return this.isClosed();
  }

  get reason(): Error {
    return new ClientLeftException();
  }

  get signal(): AbortSignal {
    if (!this.controller) {
      this.controller = new AbortController();
      // The handlers of any number of calls may listen to it.
      setMaxListeners(0, this.controller.signal);
    }
    if (this.hasLeft && !this.controller.signal.aborted) this.controller.abort(this.reason);
    return this.controller.signal;
  }

  /** A connection may close in steps, such as `end` and then `close`. The listener is called for each. */
  onLeave(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  /** Tells the listeners, if the connection has closed. */
  check(): void {
    if (!this.hasLeft) return;
    this.controller?.abort(this.reason);
    this.listeners.forEach((listener) => listener());
  }
}
