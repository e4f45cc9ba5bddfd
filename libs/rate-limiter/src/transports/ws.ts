import type { EventEmitter } from 'node:events';
import { oncePer } from '../options/recent.js';
import { Connection } from './connection.js';
import { payloadOf } from './rejection.js';
import { carrierAmong, type Request, type Transport } from './transport.js';

/** A socket of socket.io, which has a `handshake`, or of `ws`. */
interface Client extends EventEmitter {
  handshake?: { user?: unknown };
  request?: Request;
  disconnected?: boolean;
  readyState?: number;
  user?: unknown;
  data?: { user?: unknown };
  send(text: string): void;
}

type Args = [client: Client, message: unknown, ...rest: unknown[]];

const OPEN = 1;
const handshakes = new WeakMap<Client, Request>();

function requestOf([client]: Args): Request | undefined {
  return client.request ?? handshakes.get(client);
}

const connectionOf = oncePer((client: Client) =>
  client.handshake
    ? new Connection(() => client.disconnected === true, client, ['disconnect'])
    : new Connection(() => client.readyState !== OPEN, client, ['close']),
);

export const ws: Transport<Args> = {
  type: 'ws',
  // Nest reads the message's pattern from the last argument.
  carrier: (args) => carrierAmong(args, args.length - 1),
  request: requestOf,
  response: () => undefined,
  data: (args) => args[1],

  user(args) {
    const { user, data, handshake } = args[0];
    return user ?? data?.user ?? handshake?.user ?? requestOf(args)?.user;
  },

  caller: ([client]) => connectionOf(client),

  async rejection([client], lease) {
    const { WsException } = await loadWebSockets();
    if (!client.handshake && !client.listeners('exception').includes(sendRejection)) {
      client.on('exception', sendRejection);
    }
    return new WsException(payloadOf(lease));
  },
};

/** The `try` tells bundlers that the package is optional. */
async function loadWebSockets() {
  try {
    return await import('@nestjs/websockets');
  } catch (cause) {
    throw new Error('A rate limit on a gateway needs @nestjs/websockets.', { cause });
  }
}

/** Nest 11 reports an error by `emit`, which on a `ws` socket never leaves the process. */
function sendRejection(this: Client, data?: { code?: unknown }): void {
  if (data?.code === 'RATE_LIMITED') this.send(JSON.stringify({ event: 'exception', data }));
}

/** `ws` shows a handshake only to its server's listeners. Gateways on one path share a server. */
export function keepHandshakes(server: EventEmitter): void {
  if (!server.listeners('connection').includes(keepHandshake)) {
    server.on('connection', keepHandshake);
  }
}

function keepHandshake(client: Client, request?: Request): void {
  // A socket remembers its peer's address after closing only if it was asked while open.
  void request?.socket?.remoteAddress;
  if (request) handshakes.set(client, request);
}
