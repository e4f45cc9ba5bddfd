import assert from 'node:assert/strict';
import { Agent } from 'node:http';
import { Child } from '../harness/child.js';
import { openLoop, request } from '../harness/open-loop.js';
import { figure, type Group } from '../harness/report.js';
import { median, percentile } from '../harness/statistics.js';
import type { BusyServerApi, Protection } from '../workers/busy-server.js';

const WORK_MS = 5;
/** The rate is five times what the route can serve. */
const PROTECTION: Protection = { perSecond: 1000, burst: 50, floor: 0.02 };
const CONNECTIONS = 256;

interface Answer {
  dueAt: number;
  endedAt: number;
  isAdmitted: boolean;
  /** The rate in force, from the response's headers. */
  limit: number;
}

/** A CPU-bound route offered three times its capacity, then a third of it. */
export const adaptive: Group = async function* ({ quick }) {
  const seconds = quick ? 2 : 5;
  const open = await startServer();
  const capacity = await open.measureCapacity();
  const unprotected = await open.offer(3 * capacity, seconds);
  await open.stop();
  assert(unprotected.every(({ isAdmitted }) => isAdmitted));

  const guarded = await startServer(PROTECTION);
  const overload = await guarded.offer(3 * capacity, 2 * seconds);
  const calm = await guarded.offer(capacity / 3, 4);
  await guarded.stop();

  // The unprotected app's latency grows for as long as the overload lasts, so like spans are compared.
  const onset = overload.slice(0, unprotected.length);
  const settled = overload.slice(unprotected.length);
  const { perSecond, burst, floor } = PROTECTION;
  const settings = `tokenBucket('${perSecond}/second', { burst: ${burst} }), floor ${floor}`;
  yield {
    measure: `adaptive (${settings}), ${WORK_MS} ms route at 3× capacity: p99 of admitted, first ${seconds} s`,
    ours: `${figure(p99(onset))} ms; ${figure(p99(settled))} ms in the next ${seconds} s`,
    against: `unprotected ${figure(p99(unprotected))} ms`,
    result: [p99(onset) / p99(unprotected), '× the latency'],
    target: { atMost: 0.06 },
  };

  const served = servedPerSecond(settled);
  yield {
    measure: 'adaptive: served, once settled',
    ours: `${figure(served)}/s`,
    against: `capacity ${figure(capacity)}/s`,
    result: [(100 * served) / capacity, '%'],
    target: { atLeast: 70 },
  };

  const limits = settled.map(({ limit }) => limit);
  const [lowest, highest] = [Math.min(...limits), Math.max(...limits)];
  yield {
    measure: 'adaptive: swing of the limit, once settled',
    ours: `${lowest} to ${highest}/s`,
    result: [(100 * (highest - lowest)) / median(limits), '% of its median'],
    target: { atMost: 10 },
  };

  const recovered = calm.find(({ limit }) => limit === perSecond);
  yield {
    measure: 'adaptive: back to the full limit after load falls',
    ours: `${calm.at(-1)!.limit}/s after 4 s`,
    result: [recovered ? (recovered.dueAt - calm[0]!.dueAt) / 1000 : Infinity, ' s'],
    target: { atMost: 3 },
  };
};

async function startServer(protection?: Protection) {
  const child = new Child<BusyServerApi>('workers/busy-server');
  const url = await child.call('start', WORK_MS, protection);
  const agent = new Agent({ keepAlive: true, maxSockets: CONNECTIONS });

  async function send(dueAt: number): Promise<Answer> {
    const { statusCode, headers } = await request(url, { agent });
    assert(statusCode === 200 || statusCode === 429, `unexpected status ${statusCode}`);
    const limit = Number(/;q=(\d+)/.exec(String(headers['ratelimit-policy']))?.[1]);
    return { dueAt, endedAt: performance.now(), isAdmitted: statusCode === 200, limit };
  }
  const onEachConnection = <T>(call: () => Promise<T>) =>
    Promise.all(Array.from({ length: CONNECTIONS }, call));

  // A busy Node server accepts one connection in each turn of its loop, so they are opened first.
  await onEachConnection(() => request(`${url}/idle`, { agent }));
  return {
    measureCapacity: () => onEachConnection(() => send(performance.now())).then(servedPerSecond),
    offer: (perSecond: number, seconds: number) => openLoop(perSecond, seconds, send),
    stop: () => child.stop().then(() => agent.destroy()),
  };
}

/** Counted from when each request was due, so a wait for a free connection is part of it. */
function p99(answers: Answer[]): number {
  const admitted = answers.filter(({ isAdmitted }) => isAdmitted);
  return percentile(
    admitted.map(({ dueAt, endedAt }) => endedAt - dueAt),
    0.99,
  );
}

function servedPerSecond(answers: Answer[]): number {
  const ms = Math.max(...answers.map(({ endedAt }) => endedAt)) - answers[0]!.dueAt;
  return (1000 * answers.filter(({ isAdmitted }) => isAdmitted).length) / ms;
}
