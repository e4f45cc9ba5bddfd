// gRPC tells more than Nest's other transporters: a call has a peer, metadata and a deadline, and says when its
// client cancels. A rejection is the status RESOURCE_EXHAUSTED, with the retry time in the trailers. A stream
// outlives its handler, so the stream's permits are held until the call closes.
import type { EventEmitter } from 'node:events';
import type { Lease } from '../../engine/admission/lease.js';
import { Connection } from '../connection.js';
import { isOurFault, messageOf, payloadOf, printable } from '../rejection.js';
import type { Delivery } from './delivery.js';

const RESOURCE_EXHAUSTED = 8;
const UNAVAILABLE = 14;
/** A pushback is a signed 32-bit number, and a negative one tells the client not to retry. */
const MAX_PUSHBACK_MS = 2 ** 31 - 1;
const NO_RETRY = -1;

interface Metadata {
  toJSON(): Record<string, unknown[]>;
  set(name: string, value: string): void;
}

/** A call of @grpc/grpc-js. It is `cancelled` once it is over, for whatever reason. */
interface Call extends EventEmitter {
  readonly cancelled: boolean;
  readonly metadata: Metadata;
  readonly writableEnded?: boolean;
  readonly readable?: boolean;
  getPeer(): string;
  getDeadline(): Date | number;
  pause?(): void;
  resume?(): void;
}

type Callback = (error: unknown, ...rest: unknown[]) => void;

export function grpcDelivery(args: unknown[]): Delivery {
  // A `@GrpcStreamCall` handler gets the call itself, and returns while it stays open.
  const isRaw = args[2] === undefined;
  const call = args[isRaw ? 0 : 2] as Call;
  const isStream = call.readable !== undefined || call.writableEnded !== undefined;
  let isAnswered = false;
  let hasFailed = false;
  let hasLeft = call.cancelled;
  call.once('cancelled', () => (hasLeft = !isAnswered && !call.writableEnded));
  if (isStream) call.once('error', () => (hasFailed = true));
  const callback = args[1] as Callback;
  if (isRaw && typeof callback === 'function') {
    args[1] = (error: unknown, ...rest: unknown[]) => {
      [isAnswered, hasFailed] = [true, Boolean(error)];
      callback(error, ...rest);
    };
  }

  // Before 12.0.4, Nest drops the messages of a stream that ends while a guard is still deciding.
  // Two turns later the handler has subscribed, and Nest has replayed what it had buffered.
  const isBuffered = !isRaw && call.readable !== undefined;
  const resume = () => void setImmediate(() => setImmediate(() => call.resume!()));
  if (isBuffered) call.pause!();

  // Up to 12.0.1 at least, Nest leaves an error of such a handler's guard as an unhandled rejection.
  const fail = (error: unknown) =>
    void (typeof callback === 'function' ? callback(error, null) : call.emit('error', error));

  return {
    fail: isRaw ? fail : undefined,
    onHandlerStart: isBuffered ? resume : undefined,
    isStream,
    caller: new Connection(() => hasLeft, call, ['cancelled']),
    request: requestOf(call),
    onRejected: (lease) => statusOf(lease, call),
    onHandled(status, onEnd) {
      isAnswered ||= !isRaw || status !== 200;
      const end = () => onEnd(hasLeft ? undefined : hasFailed && status === 200 ? 400 : status);
      if (isStream && !call.cancelled) call.once('cancelled', end);
      else end();
    },
  };
}

function requestOf(call: Call) {
  const entries = Object.entries(call.metadata.toJSON());
  const headers = Object.fromEntries(entries.map(([name, values]) => [name, values.join(', ')]));
  const peer = call.getPeer();
  const remoteAddress = peer === 'unknown' ? undefined : peer.replace(/:\d+$/, '');
  return { headers, socket: { remoteAddress } };
}

function statusOf(lease: Lease, call: Call) {
  const { policy, reason, retryAfter } = payloadOf(lease);
  const metadata = new (call.metadata.constructor as new () => Metadata)();
  metadata.set('rate-limit-policy', printable(policy));
  metadata.set('rate-limit-reason', String(reason));
  if (retryAfter !== undefined) metadata.set('retry-after', String(retryAfter));
  // Clients with a retry policy follow this one by themselves.
  const waitMs = reason === 'tooCostly' ? Infinity : lease.retryAfterMs;
  if (waitMs !== undefined) {
    const longestMs = Math.min(MAX_PUSHBACK_MS, Number(call.getDeadline()) - Date.now());
    metadata.set('grpc-retry-pushback-ms', String(waitMs <= longestMs ? waitMs : NO_RETRY));
  }
  const code = isOurFault(lease) ? UNAVAILABLE : RESOURCE_EXHAUSTED;
  return { code, message: messageOf(lease), metadata, policy, reason, retryAfter };
}
