import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Request, Transport } from '../transport.js';
import { Exchange } from './exchange.js';
import { destroyStreamOnAbort } from './request-connection.js';
import { exceptionFor, type RateLimitExceededException } from './rate-limit-exceeded.exception.js';

type NodeRequest = IncomingMessage & Request & { raw?: undefined };
type FastifyRequest = Request & { raw: IncomingMessage & { user?: unknown } };
type NodeResponse = ServerResponse & { raw?: undefined };
interface FastifyReply {
  raw: ServerResponse;
  header(name: string, value: string): unknown;
}

type Args = [NodeRequest | FastifyRequest, NodeResponse | FastifyReply, ...rest: unknown[]];

function setHeader(args: Args, name: string, value: string): void {
  const response = args[1];
  if (response.raw) response.header(name, value);
  else if (!response.headersSent) response.setHeader(name, value);
}

/**
 * Fastify's middleware sees only Node's request. Express gives each of those a shape of its own, so
 * that a new property costs microseconds, while its list of raw headers is an ordinary array.
 */
export function carrierOf(request: { raw?: object | undefined }): object {
  const node = (request.raw ?? request) as { rawHeaders?: object };
  return node.rawHeaders ?? node;
}

export const http: Transport<Args> = {
  type: 'http',
  carrier: (args) => carrierOf(args[0]),
  request: (args) => args[0],
  data: (args) => args[0].body,
  user: ([request]) => request.user ?? request.raw?.user,
  begin: (args) => destroyStreamOnAbort(args[0].raw ?? args[0]),
  caller: ([request, response]) => new Exchange(request.raw ?? request, response.raw ?? response),
  response: { setHeader, isSent: ([, response]) => (response.raw ?? response).writableEnded },

  rejection(args, lease, options) {
    const exception = exceptionFor(lease, options);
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
