import { STAYING_CALLER } from '../../engine/admission/caller.js';
import type { Lease } from '../../engine/admission/lease.js';
import { messageOf, payloadOf } from '../rejection.js';
import { carrierAmong, type Transport } from '../transport.js';

type Args = [message: unknown, context?: { user?: unknown }, ...rest: unknown[]];

export const rpc: Transport<Args> = {
  type: 'rpc',
  // Nest hands the first three arguments to the handler's parameters.
  carrier: (args) => carrierAmong(args, Math.max(3, args.length)),
  request: () => undefined,
  response: () => undefined,
  data: (args) => args[0],
  // A `@GrpcStreamCall` has only its call.
  user: ([first, context]) => (typeof context === 'object' ? context : (first as Args[1]))?.user,
  // A transporter that can tell has its own `Delivery`.
  caller: () => STAYING_CALLER,
  rejection: (_args, lease) => rpcExceptionFor(lease),
};

/** `error` is what the sender gets. */
export async function rpcExceptionFor(
  lease: Lease,
  error: object = payloadOf(lease),
): Promise<Error> {
  const { RpcException } = await loadMicroservices();
  // A filter that logs it would else only say "Rpc Exception".
  return Object.assign(new RpcException(error), { message: messageOf(lease) });
}

/** The `try` tells bundlers that the package is optional. */
export async function loadMicroservices() {
  try {
    return await import('@nestjs/microservices');
  } catch (cause) {
    throw new Error('A rate limit on a message needs @nestjs/microservices.', { cause });
  }
}
