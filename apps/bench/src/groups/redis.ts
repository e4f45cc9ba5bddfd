import { HOUR } from '../contenders/contender.js';
import type { ContenderName } from '../contenders/index.js';
import { createCluster, RedisServer } from '../harness/redis-server.js';
import { figure, type Group, type Row } from '../harness/report.js';
import { median, pairedRatio } from '../harness/statistics.js';
import { timeDecisions } from '../harness/time-decisions.js';
import type { Workload } from '../workers/decisions.js';

interface Case extends Omit<Workload, 'name' | 'limit'> {
  label: string;
  limit?: number;
  peers: ContenderName[];
  atLeast: number;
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
const THREE_LIMITS: Omit<Case, 'atLeast'> = {
  ...MANY_KEYS,
  label: 'three limits on each client, 64 in flight, 10,000 keys',
  windows: [HOUR, 2 * HOUR, 24 * HOUR],
  peers: ['@nestjs/throttler'],
};
const FLOOD = {
  label: 'a flood on 1,000 spent keys, by CPU',
  keys: 1000,
  inFlight: 64,
  limit: 5,
  rejecting: true,
  byCpu: true,
};

const rate = (samples: number[]) => `${figure(1e6 / median(samples))}k/s`;

// Fixed windows on 10,000 keys and on one key have targets. The other bounds
// guard against regressions: each is the last published figure, with the tenth by which ratios move between runs.
export const redis: Group = async function* ({ quick }) {
  yield* compareOn('Redis', [await RedisServer.create()], quick, [
    { label: '1 in flight', keys: 1000, peers: PEERS, atLeast: 0.44 },
    { ...MANY_KEYS, peers: PEERS, atLeast: 1.2 },
    ...(['slidingWindow', 'tokenBucket'] as const).map((algorithm) => ({
      ...MANY_KEYS,
      label: `${MANY_KEYS.label}, our ${algorithm}`,
      algorithm,
      peers: PEERS,
      atLeast: algorithm === 'slidingWindow' ? 1 : 0.85,
    })),
    {
      ...MANY_KEYS,
      label: '64 in flight, 10,000 user ids',
      byUser: true,
      peers: PEERS,
      atLeast: 1,
    },
    { ...ONE_KEY, peers: PEERS, atLeast: 3 },
    { ...ONE_KEY, label: '64 in flight, one user id', byUser: true, peers: PEERS, atLeast: 2.4 },
    { ...THREE_LIMITS, atLeast: 2.5 },
    { ...FLOOD, peers: PEERS, atLeast: 8 },
  ]);
};

/** What one call costs Redis when nothing is batched, as in a fleet of lightly loaded processes. */
export const scripts: Group = async function* ({ quick }) {
  const server = await RedisServer.create();
  const load = { limit: 1e9, keys: 1000, redisPorts: [server.port], byScriptTime: true };
  const cases: [string, Pick<Workload, 'name' | 'algorithm' | 'hasRoutePolicy'>, number?][] = [
    ['a lone call', { name: 'nestjs-sluice' }, 3],
    [
      'a global policy and a route policy',
      { name: 'nestjs-sluice guard', hasRoutePolicy: true },
      5,
    ],
    ['a lone call, our slidingWindow', { name: 'nestjs-sluice', algorithm: 'slidingWindow' }],
    ['a lone call, our tokenBucket', { name: 'nestjs-sluice', algorithm: 'tokenBucket' }],
  ];
  const time = (samples: number[]) => `${figure(median(samples) / 1000)} µs`;
  for (const [label, setup, atMost] of cases) {
    const [ours, peer] = await timeDecisions(
      [
        { ...load, algorithm: 'fixedWindow', ...setup },
        { ...load, name: 'express-rate-limit' },
      ],
      quick,
    );
    yield {
      measure: `Time in Redis, ${label}`,
      ours: time(ours!),
      against: `express-rate-limit ${time(peer!)}`,
      result: [pairedRatio(ours!, peer!), '× the time'],
      target: atMost ? { atMost } : undefined,
    };
    await server.cli('flushall');
  }
  await server.stop();
};

/** Limits from a function against the same ones given once. */
export const functions: Group = async function* ({ quick }) {
  const server = await RedisServer.create();
  for (const { label, ...load } of [ONE_KEY, MANY_KEYS]) {
    const fixed: Workload = {
      name: 'nestjs-sluice',
      algorithm: 'fixedWindow',
      limit: 1e9,
      redisPorts: [server.port],
      ...load,
    };
    const [ours, base] = await timeDecisions([{ ...fixed, byFunction: true }, fixed], quick);
    yield {
      measure: `Redis, a limits function, ${label}`,
      ours: rate(ours!),
      against: `static limits ${rate(base!)}`,
      result: [pairedRatio(base!, ours!), '× the speed'],
      target: { atLeast: 0.7 },
    };
    await server.cli('flushall');
  }
  await server.stop();
};

export const cluster: Group = async function* ({ quick }) {
  yield* compareOn('Three-node Cluster', await createCluster(), quick, [
    { ...MANY_KEYS, peers: CLUSTER_PEERS, atLeast: 0.4 },
    { ...ONE_KEY, peers: CLUSTER_PEERS, atLeast: 3.4 },
    { ...THREE_LIMITS, atLeast: 1.4 },
  ]);
};

/** Every peer keeps fixed windows in Redis, and so do we unless a case says otherwise. The ratio is to the fastest peer. */
async function* compareOn(
  place: string,
  servers: RedisServer[],
  quick: boolean,
  cases: Case[],
): AsyncIterable<Row> {
  const redisPorts = servers.map(({ port }) => port);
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
      target: { atLeast },
    };
    for (const server of servers) await server.cli('flushall');
  }
  for (const server of servers) await server.stop();
}
