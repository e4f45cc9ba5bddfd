import type { Transport } from '../../transports/transport.js';
import type { AppState } from '../module/app-state.js';
import { callOn, type Call } from './call.js';
import { MessageCall } from './message-call.js';
import { RequestCall } from './request-call.js';
import { RpcCall } from './rpc-call.js';

/** The call that a handler's arguments belong to, as an app takes it up. */
export function enter(app: AppState, transport: Transport, args: unknown[]): Call {
  const call = callOn(transport.carrier(args));
  if (call) return call.passTo(app, args);
  if (transport.type === 'rpc') return new RpcCall(app, transport, args);
  return transport.type === 'http'
    ? new RequestCall(app, transport, args)
    : new MessageCall(app, transport, args);
}
