import { graphql } from './graphql.js';
import { http } from './http/http.js';
import { rpc } from './rpc/rpc.js';
import type { Transport } from './transport.js';
import { ws } from './ws.js';

const all: Transport[] = [http, graphql, ws, rpc];

/** The transport for an execution context's type. Other kinds of context are left alone. */
export function transportFor(type: string): Transport | undefined {
  return all.find((transport) => transport.type === type);
}
