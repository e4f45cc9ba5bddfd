import type { Lease } from '../engine/admission/lease.js';
import {
  connectionOfRequest,
  destroyStreamOnAbort,
  type NodeRequest,
} from './http/request-connection.js';
import type { FastifyReply, HttpResponse, NodeResponse } from './http/response.js';
import { messageOf, payloadOf } from './rejection.js';
import type { Request, Transport } from './transport.js';

/** The places where Apollo, Mercurius and graphql-ws put the request and the user. */
interface GraphqlContext {
  req?: Request & GraphqlContext;
  request?: Request;
  reply?: { request?: Request };
  extra?: { request?: Request; user?: unknown };
  user?: unknown;
}

/** Root, arguments, context and info. A federation reference has no arguments. */
type Args = unknown[];

/** GraphQL copies `extensions` from any error. An `HttpException` would lose its code in Apollo. */
export class RateLimitedFieldError extends Error {
  readonly extensions: ReturnType<typeof payloadOf>;

  constructor(lease: Lease) {
    super(messageOf(lease));
    this.extensions = payloadOf(lease);
  }
}

function contextOf(args: Args): GraphqlContext {
  return args.at(-2) ?? {};
}

function requestOf(args: Args): Request | undefined {
  const { req, request, reply, extra } = contextOf(args);
  const candidates = [req, req?.extra?.request, extra?.request, reply?.request, request];
  // An app may put an object of its own at `req` for its auth guard, with headers but no connection.
  return (
    candidates.find((candidate) => candidate?.socket) ??
    candidates.find((candidate) => candidate?.headers)
  );
}

function nodeRequestOf(args: Args): NodeRequest {
  const request: (NodeRequest & { raw?: NodeRequest }) | undefined = requestOf(args);
  return request?.raw ?? request ?? {};
}

/** By Node's request, as Apollo's context on Fastify has no way to the reply. */
export const repliesByRequest = new WeakMap<object, FastifyReply>();

function responseOf(args: Args): HttpResponse | undefined {
  const request: (Request & { res?: NodeResponse }) | undefined = requestOf(args);
  // A subscription's request is the handshake of its socket.
  if (!request || request.headers.upgrade?.toString().toLowerCase() === 'websocket') {
    return undefined;
  }
  return repliesByRequest.get(nodeRequestOf(args)) ?? request.res;
}

export const graphql: Transport<Args> = {
  type: 'graphql',
  // The references of one batch share their info.
  carrier: (args) => (args.length > 3 ? args[3] : args[0]) as object,
  request: requestOf,
  response: responseOf,
  data: (args) => (args.length > 3 ? args[1] : args[0]),

  user(args) {
    const { req, extra, user } = contextOf(args);
    return req?.user ?? requestOf(args)?.user ?? user ?? (extra ?? req?.extra)?.user;
  },

  begin: (args) => destroyStreamOnAbort(nodeRequestOf(args)),
  caller: (args) => connectionOfRequest(nodeRequestOf(args)),
  rejection: (_args, lease) => new RateLimitedFieldError(lease),
};
