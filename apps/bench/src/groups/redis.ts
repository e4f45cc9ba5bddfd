import { HOUR } from '../contenders/contender.js';
import type { ContenderName } from '../contenders/index.js';
import { createCluster, RedisServer } from '../harness/redis-server.js';
import { figure, type Group, type Row } from '../harness/report.js';
import { median, pairedRatio } from '../harness/statistics.js';
import { timeDecisions } from '../harness/time-decisions.js';
import type { Workload } from '../workers/decisions.js';

interface Case extends Pick<Workload, 'keys' | 'inFlight' | 'windows'> {
  label: string;
  peers: ContenderName[];
  atLeast?: number;
}

/** rate-limit-redis documents Cluster only for node-redis, so it sits those rows out. */
const CLUSTER_PEERS: ContenderName[] = [
  '@nestjs/throttler',
  'rate-limiter-flexible',
  '@fastify/rate-limit',
];
const PEERS: ContenderName[] = [...CLUSTER_PEERS, 'express-rate-limit'];

const MANY_KEYS = { label: '64 in flight, 10,000 keys', inFlight: 64, keys: 10_000 };
const ONE_KEY = { label: '64 in flight, one key', inFlight: 64, keys: 1 };
const THREE_LIMITS: Case = {
  ...MANY_KEYS,
  label: 'three limits on each client, 64 in flight, 10,000 keys',
  windows: [HOUR, 2 * HOUR, 24 * HOUR],
  peers: ['@nestjs/throttler'],
};

export const redis: Group = async function* ({ quick }) {
  yield* compareOn('Redis', [await RedisServer.create()], quick, [
    { ...MANY_KEYS, peers: PEERS, atLeast: 2 },
    { ...ONE_KEY, peers: PEERS, atLeast: 5 },
    { label: '1 in flight', keys: 1000, peers: PEERS, atLeast: 0.85 },
    { ...THREE_LIMITS, atLeast: 3 },
  ]);
};

export const cluster: Group = async function* ({ quick }) {
  yield* compareOn('Three-node Cluster', await createCluster(), quick, [
    { ...MANY_KEYS, peers: CLUSTER_PEERS },
    { ...ONE_KEY, peers: CLUSTER_PEERS },
    THREE_LIMITS,
  ]);
};

/** Fixed windows, which is what every peer keeps in Redis. The ratio is to the fastest peer. */
async function* compareOn(
  place: string,
  servers: RedisServer[],
  quick: boolean,
  cases: Case[],
): AsyncIterable<Row> {
  const redisPorts = servers.map(({ port }) => port);
  const rate = (samples: number[]) => `${figure(1e6 / median(samples))}k/s`;
  for (const { label, peers, atLeast, ...load } of cases) {
    const names: ContenderName[] = ['nestjs-sluice', ...peers];
    const [ours, ...theirs] = await timeDecisions(
      names.map((name) => ({ name, algorithm: 'fixedWindow', limit: 1e9, redisPorts, ...load })),
      quick,
    );
    const ranked = peers
      .map((name, at) => ({ name, samples: theirs[at]! }))
      .sort((a, b) => median(a.samples) - median(b.samples));
    yield {
      measure: `${place}, ${label}`,
      ours: rate(ours!),
      against: ranked.map(({ name, samples }) => `${name} ${rate(samples)}`).join(', '),
      result: [pairedRatio(ranked[0]!.samples, ours!), '× the speed'],
      target: atLeast ? { atLeast } : undefined,
    };
    for (const server of servers) await server.cli('flushall');
  }
  for (const server of servers) await server.stop();
}
