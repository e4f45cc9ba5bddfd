import type { IncomingMessage } from 'node:http';
import type { Request, Transport } from '../transport.js';
import { Exchange } from './exchange.js';
import { destroyStreamOnAbort } from './request-connection.js';
import { exceptionFor, type RateLimitExceededException } from './rate-limit-exceeded.exception.js';
import { setHeader, type HttpResponse } from './response.js';

type NodeRequest = IncomingMessage & Request & { raw?: undefined };
type FastifyRequest = Request & { raw: IncomingMessage & { user?: unknown } };

type Args = [NodeRequest | FastifyRequest, HttpResponse, ...rest: unknown[]];

export const http: Transport<Args> = {
  type: 'http',
  // Fastify's middleware sees only Node's request.
  carrier: ([request]) => request.raw ?? request,
  request: (args) => args[0],
  data: (args) => args[0].body,
  user: ([request]) => request.user ?? request.raw?.user,
  begin: ([request]) => destroyStreamOnAbort(request.raw ?? request),
  caller: ([request, response]) => new Exchange(request.raw ?? request, response.raw ?? response),
  response: (args) => args[1],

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
    setHeader(args[1], 'Content-Type', 'application/problem+json');
  }
  // A connection kept alive would hold up the server's close.
  if (lease.reason === 'shutdown' && (args[0].raw ?? args[0]).httpVersionMajor === 1) {
    setHeader(args[1], 'Connection', 'close');
  }
}
