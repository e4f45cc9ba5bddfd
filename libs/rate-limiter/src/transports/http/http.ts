import type { IncomingMessage, ServerResponse } from 'node:http';
import { ClientLeftException, onClose } from '../departure.js';
import type { Request, Transport } from '../transport.js';
import { exceptionFor } from './rate-limit-exceeded.exception.js';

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
  if (socket.destroyed || response.destroyed) return listener();
  if (response.writableEnded) return listener(response.statusCode);

  let ended = false;
  const end = (status?: number) => {
    if (ended) return;
    ended = true;
    stopWatchingSocket();
    listener(status);
  };
  // A pipelined response that is still waiting its turn hears nothing when the socket closes.
  const stopWatchingSocket = onClose(socket, () => end());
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
    if (problemDetails) setHeader(args, 'Content-Type', 'application/problem+json');
    // A connection kept alive would hold up the server's close.
    if (lease.reason === 'shutdown' && (args[0].raw ?? args[0]).httpVersionMajor === 1) {
      setHeader(args, 'Connection', 'close');
    }
    return exceptionFor(lease, problemDetails);
  },
};
