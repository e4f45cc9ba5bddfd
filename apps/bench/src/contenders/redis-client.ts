import { once } from 'node:events';
import { Cluster, Redis } from 'ioredis';

/** A ready client with ioredis's defaults: auto-pipelining slows every peer. */
export async function connect(ports: number[]): Promise<Redis | Cluster> {
  const nodes = ports.map((port) => ({ host: '127.0.0.1', port }));
  const client = nodes.length > 1 ? new Cluster(nodes) : new Redis(nodes[0]!);
  await once(client, 'ready');
  return client;
}
