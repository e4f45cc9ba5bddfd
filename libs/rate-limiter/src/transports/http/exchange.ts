// A call has to learn once how its HTTP request ended: with a status, which `refundIf` judges, or with the
// client gone. No single event of Node's says so. A response emits `finish` when it is sent and `close` when it
// is cut off, but a pipelined one emits neither, and on HTTP/2 a reset stream emits `finish` too. So an
// `Exchange` listens to both the response and its connection, and the first ending that it sees counts.
import type { ServerResponse } from 'node:http';
import type { Caller } from '../../engine/admission/caller.js';
import { ClientLeftException, type Connection } from '../connection.js';
import { connectionOfRequest, type NodeRequest } from './request-connection.js';

/** Gets the status of a response that was sent, or nothing if its client left first. */
type Listener = (status?: number) => void;

/** One request and its response. Its caller has left once it has hung up, or has been answered. */
export class Exchange implements Caller {
  private readonly connection: Connection;
  private readonly listeners = new Set<Listener>();
  private ending: { status: number | undefined } | undefined;
  private stopWatching: (() => void) | undefined;
  private controller: AbortController | undefined;

  constructor(
    private readonly request: NodeRequest,
    private readonly response: ServerResponse,
  ) {
    this.connection = connectionOfRequest(request);
    if (response.writableEnded) this.end(response.statusCode);
    else if (this.hasLeft) this.end(undefined);
    else this.watch();
  }

  /** A timeout in a middleware, for one, may answer a request that still waits for its permit. */
  get hasLeft(): boolean {
    return this.response.writableEnded || this.response.destroyed || this.connection.hasLeft;
  }

  get reason(): Error {
    return new ClientLeftException();
  }

  /** Doesn't fire for a client that got its answer. */
  get signal(): AbortSignal {
    if (!this.controller) {
      const controller = (this.controller = new AbortController());
      this.onLeave((status) => status === undefined && controller.abort(this.reason));
    }
    return this.controller.signal;
  }

  /** Calls back when the response has been sent or can't be any more: at once, if that is so now. */
  onLeave(listener: Listener): () => void {
    if (!this.response.writableEnded && this.hasLeft) this.end(undefined);
    if (this.ending) listener(this.ending.status);
    else this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  private watch(): void {
    const { response } = this;
    // A pipelined response that is still waiting its turn gets no event when the socket closes.
    this.stopWatching = this.connection.onLeave(() => {
      if (!this.isFlushing) this.end(this.isHttp2 ? this.sentStatus : undefined);
    });
    response.on('finish', () => this.end(this.sentStatus));
    response.on('close', () => this.end(undefined));
  }

  /** An HTTP/2 stream also closes, and its response emits `finish`, whether it was sent or reset. */
  private get isHttp2(): boolean {
    return this.request.httpVersionMajor === 2;
  }

  /** A client that has half-closed still gets the rest of a response that was complete. */
  private get isFlushing(): boolean {
    return this.response.writableEnded && !this.isHttp2 && !this.request.socket?.destroyed;
  }

  private get sentStatus(): number | undefined {
    return this.response.writableEnded ? this.response.statusCode : undefined;
  }

  private end(status: number | undefined): void {
    if (this.ending) return;
    this.ending = { status };
    this.stopWatching?.();
    for (const listener of this.listeners) listener(status);
  }
}
