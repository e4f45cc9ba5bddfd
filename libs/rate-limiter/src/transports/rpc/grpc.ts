import type { EventEmitter } from 'node:events';
import type { Lease } from '../../engine/admission/lease.js';
import { Connection } from '../connection.js';
import { isOurFault, messageOf, payloadOf, printable } from '../rejection.js';
import type { Delivery } from './delivery.js';

const RESOURCE_EXHAUSTED = 8;
const UNAVAILABLE = 14;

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
}

type Callback = (error: unknown, ...rest: unknown[]) => void;

export function deliveryOf(args: unknown[]): Delivery {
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

  return {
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
  if (retryAfter !== undefined) {
    metadata.set('retry-after', String(retryAfter));
    // Clients with a retry policy follow this one by themselves.
    metadata.set('grpc-retry-pushback-ms', String(lease.retryAfterMs));
  }
  const code = isOurFault(lease) ? UNAVAILABLE : RESOURCE_EXHAUSTED;
  return { code, message: messageOf(lease), metadata, policy, reason, retryAfter };
}
