import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { Child } from '../harness/child.js';
import { RedisServer } from '../harness/redis-server.js';
import { figure, type Group, type Row } from '../harness/report.js';
import { percentile } from '../harness/statistics.js';
import type { Call, Load, PolicyName, QueueClientApi } from '../workers/queue-client.js';

const PROCESSES = 4;
const PERMITS = 10;
const WORK_MS = 100;
const CAPACITY = (PERMITS * 1000) / WORK_MS;
const PACE = 200;
/** How long a client waits for the answer from a slow dependency. */
const PATIENCE_MS = 1000;
const SETTLING_S = 5;

type Offer = (policy: PolicyName, load: Partial<Load>) => Promise<Call[]>;

/** Four processes on one Redis offer three times the load that fits. */
export const queues: Group = async function* ({ quick }) {
  const redis = await RedisServer.create();
  const fleet = Array.from(
    { length: PROCESSES },
    () => new Child<QueueClientApi>('workers/queue-client'),
  );
  await Promise.all(fleet.map((child) => child.call('start', redis.port)));
  const seconds = quick ? 5 : 20;
  const offer: Offer = async (policy, { flood = 3 * CAPACITY, small = 0, ...rest }) => {
    const load = {
      flood: flood / PROCESSES,
      small: small / PROCESSES,
      seconds,
      work: WORK_MS,
      ...rest,
    };
    return (await Promise.all(fleet.map((child) => child.call('offer', policy, load)))).flat();
  };

  const plain = await offer('plain', { small: CAPACITY / 10 });
  yield* sharing('fairBy', await offer('fair', { small: CAPACITY / 10 }), plain);
  yield* sharing('priority', await offer('ranked', { small: CAPACITY / 10 }), plain);
  yield pacing(await offer('paced', { flood: 3 * PACE, seconds: seconds / 4, work: 0 }));
  const [byLoad, byLatency] = [
    await answersInTime(offer, 'byLoad', seconds / 2),
    await answersInTime(offer, 'byLatency', seconds / 2),
  ];
  yield {
    measure: 'adaptive with a latency: answers in time when a dependency slows to half',
    ours: `${figure(byLatency)}/s`,
    against: `without a latency ${figure(byLoad)}/s`,
    result: [(100 * byLatency) / (CAPACITY / 2), '% of what it can serve'],
    target: { atLeast: 90 },
  };
  await Promise.all([...fleet.map((child) => child.stop()), redis.stop()]);
};

function* sharing(option: string, calls: Call[], plain: Call[]): Generator<Row> {
  const row = (what: string, measure: (calls: Call[]) => number, unit: string) => ({
    measure: `A queue with ${option}, beside a flood: ${what}`,
    ours: figure(measure(calls)) + unit,
    against: `a plain queue ${figure(measure(plain))}${unit}`,
    result: [measure(calls), unit] as Row['result'],
  });
  yield { ...row("others' calls that are served", smallServed, '%'), target: { atLeast: 99.5 } };
  yield { ...row('p99 of their wait', smallWaitMs, ' ms'), target: { atMost: 300 } };
  yield { ...row('the pool in use', poolInUse, '%'), target: { atLeast: 92 } };
}

const served = (calls: Call[]) => calls.filter(({ startedAt }) => startedAt) as Required<Call>[];
const small = (calls: Call[]) => calls.filter(({ isSmall }) => isSmall);

function smallServed(calls: Call[]): number {
  return (100 * served(small(calls)).length) / small(calls).length;
}

function smallWaitMs(calls: Call[]): number {
  const waits = served(small(calls)).map(({ dueAt, startedAt }) => startedAt - dueAt);
  return percentile(waits, 0.99);
}

/** While calls are being offered. */
function poolInUse(calls: Call[]): number {
  const times = calls.map(({ dueAt }) => dueAt);
  const [from, to] = [Math.min(...times), Math.max(...times)];
  const busyMs = served(calls).map((it) => Math.max(0, Math.min(to, it.endedAt) - it.startedAt));
  return (100 * busyMs.reduce((sum, ms) => sum + ms, 0)) / (PERMITS * (to - from));
}

function pacing(calls: Call[]): Row {
  const starts = served(calls).map(({ startedAt }) => startedAt);
  const perSecond = (1000 * (starts.length - 1)) / (Math.max(...starts) - Math.min(...starts));
  const inASecond = starts.map(
    (from) => starts.filter((at) => at >= from && at < from + 1000).length,
  );
  return {
    measure: `A leaky bucket of ${PACE} a second: starts`,
    ours: `${figure(perSecond)}/s, and at most ${Math.max(...inASecond)} in any second`,
    result: [(100 * perSecond) / PACE, '% of its pace'],
    target: { atLeast: 99 },
  };
}

/** Answers a second from a dependency that has just slowed to half, once the limit has had time to settle. */
async function answersInTime(offer: Offer, policy: PolicyName, seconds: number): Promise<number> {
  const freeAt = new Array<number>(PERMITS).fill(0);
  let queryMs = WORK_MS;
  // It has ten connections, and further queries wait for one.
  const server = createServer((_, response) => {
    freeAt.sort((one, other) => one - other);
    freeAt[0] = Math.max(freeAt[0]!, performance.now()) + queryMs;
    setTimeout(() => response.end(), freeAt[0] - performance.now());
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const work = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  await offer(policy, { flood: CAPACITY * 0.8, seconds: 2, work });
  queryMs *= 2;
  const from = performance.timeOrigin + performance.now() + SETTLING_S * 1000;
  const calls = await offer(policy, { flood: 1.5 * CAPACITY, seconds: SETTLING_S + seconds, work });
  server.close().closeAllConnections();
  const inTime = served(calls).filter(({ dueAt, endedAt }) => endedAt - dueAt <= PATIENCE_MS);
  const counted = inTime.filter(
    ({ endedAt }) => endedAt >= from && endedAt < from + seconds * 1000,
  );
  return counted.length / seconds;
}
