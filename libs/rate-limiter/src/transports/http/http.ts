import type { IncomingMessage, ServerResponse } from 'node:http';
import { ClientLeftException, onClose } from '../departure.js';

import type { Request, Transport } from '../transport.js';
import { exceptionFor, type RateLimitExceededException } from './rate-limit-exceeded.exception.js';

type NodeRequest = IncomingMessage & Request & { raw?: undefined };
type FastifyRequest = Request & { raw: IncomingMessage & { user?: unknown } };
type NodeResponse = ServerResponse & { raw?: undefined };
interface FastifyReply {
  raw: ServerResponse;
  header(name: string, value: string): unknown;
}

type Args = [NodeRequest | FastifyRequest, NodeResponse | FastifyReply, ...rest: unknown[]];

function setHeader([, response]: Args, name: string, value: string): void {
  if (response.raw) response.header(name, value);
  else if (!response.headersSent) response.setHeader(name, value);
}

function onEnd(args: Args, listener: (status?: number) => void): void {
  const { socket } = args[0].raw ?? args[0];
  const response = args[1].raw ?? args[1];
  if (response.writableEnded) return listener(response.statusCode);
  if (socket.destroyed || response.destroyed) return listener();

  let ended = false;
  const end = (status?: number) => {
    if (ended) return;
    ended = true;
    stopWatchingSocket?.();
    listener(status);
  };
  // A pipelined response that is still waiting its turn hears nothing when the socket closes.
  // Serverless adapters have a plain object for a socket.
  const stopWatchingSocket =
    typeof socket.once === 'function' ? onClose(socket, () => end()) : undefined;
  // HTTP/2 also emits `finish` for a stream that the client has reset.
  response.on('finish', () => end(response.writableEnded ? response.statusCode : undefined));
  response.on('close', () => end());
}

export const http: Transport<Args> = {
  type: 'http',
  // Fastify's middleware sees only Node's request.
  carrier: ([request]) => request.raw ?? request,
  request: (args) => args[0],
  data: (args) => args[0].body,
  user: ([request]) => request.user ?? request.raw?.user,
  response: { setHeader, onEnd },

  signal(args) {
    const controller = new AbortController();
    onEnd(args, (status) => status === undefined && controller.abort(new ClientLeftException()));
    return controller.signal;
  },

  rejection(args, lease, problemDetails) {
    const exception = exceptionFor(lease, problemDetails);
    describeRejection(args, exception);
    return exception;
  },
};

/** Sets the headers that go with the exception's body. */
export function describeRejection(args: Args, exception: RateLimitExceededException): void {
  const { lease } = exception;
  if ('type' in (exception.getResponse() as object)) {
    setHeader(args, 'Content-Type', 'application/problem+json');
  }
  // A connection kept alive would hold up the server's close.
  if (lease.reason === 'shutdown' && (args[0].raw ?? args[0]).httpVersionMajor === 1) {
    setHeader(args, 'Connection', 'close');
  }
}
