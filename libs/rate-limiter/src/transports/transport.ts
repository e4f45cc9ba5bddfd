import type { Caller } from '../engine/admission/caller.js';
import type { CallType, RateLimitRequest } from '../engine/policy/context.js';
import type { MaybePromise } from '../engine/maybe-promise.js';
import type { Lease } from '../engine/admission/lease.js';
import type { ExceptionOptions } from './http/rate-limit-exceeded.exception.js';
import type { HttpResponse } from './http/response.js';

/** A request of Express, Fastify or Node itself. */
export interface Request extends RateLimitRequest {
  readonly ip?: string;
  readonly socket?: { readonly remoteAddress?: string };
  readonly user?: unknown;
  readonly body?: unknown;
}

/** How to read one kind of call, and how to turn it down. `Args` are the handler's raw arguments. */
export interface Transport<Args extends unknown[] = unknown[]> {
  readonly type: Exclude<CallType, 'manual'>;
  /** An object that this call alone has, and that guards, interceptors and parameters all reach. */
  carrier(args: Args): object;
  request(args: Args): Request | undefined;
  data(args: Args): unknown;
  user(args: Args): unknown;
  /** Called before anything can make the call wait. */
  begin?(args: Args): void;
  /** Where there is a response, its `onLeave` gives the status of one that was sent. */
  caller(args: Args): Caller;
  /** The error to throw for a rejected lease. */
  rejection(args: Args, lease: Lease, options: ExceptionOptions): MaybePromise<Error>;
  /** The HTTP response that will carry its answer, if there is one. */
  response(args: Args): HttpResponse | undefined;
}

class Carrier {}

/** For calls whose arguments hold nothing of their own: slips a carrier in among them, once. */
export function carrierAmong(args: unknown[], index: number): object {
  const found = args.findLast((arg) => arg instanceof Carrier);
  if (found) return found;
  const carrier = new Carrier();
  args.length = Math.max(args.length, index);
  args.splice(index, 0, carrier);
  return carrier;
}
