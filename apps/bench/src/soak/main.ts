// npm run soak -- [--seconds 180], which is how long the traffic lasts. A process keeps its last minute's
// releases, so a heap is flat only in a run of three minutes or more.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { Child } from '../harness/child.js';
import { RedisServer } from '../harness/redis-server.js';
import { figure, hardware, progress } from '../harness/report.js';
import { until } from '../harness/until.js';
import * as checks from './checks.js';
import { Fleet } from './fleet.js';
import type { FloodApi } from './flood.js';
import { History } from './history.js';
import { LEASE_TTL_MS, PLAN } from './plan.js';
import { sendTraffic, type Usage } from './traffic.js';

const FLOOD_KEYS = 5_000_000;
const STEP_MS = 6000;

const { values } = parseArgs({ options: { seconds: { type: 'string', default: '180' } } });
const seconds = Number(values.seconds);
assert(seconds >= 30 && seconds <= 900, '--seconds must be from 30 to 900.');

const history = new History();
const fleet = new Fleet(await RedisServer.create(), history);
await fleet.start();
const usages = new Map<string, Usage>();
const plans = () => [...usages.values()].filter(({ limit }) => limit === PLAN);
const heaps = fleet.veterans.map((): number[] => []);

/** The end is left calm, so that no restart wipes away the permits that leaked after the last. */
async function makeTrouble(): Promise<void> {
  const start = performance.now();
  for (let step = 1; (step + 1) * STEP_MS <= seconds * 1000; step++) {
    await sleep(Math.max(0, start + step * STEP_MS - performance.now()));
    for (const [at, worker] of fleet.veterans.entries()) {
      heaps[at]!.push(await worker.call('liveBytes'));
    }
    // What only a killed worker remembers is lost in the next restart, so a veteran keeps up.
    for (const { tenant } of plans()) await fleet.workers[0]!.call('charged', tenant);
    const isLast = (step + 2) * STEP_MS > seconds * 1000;
    if (step % 2 === 1 || isLast) {
      progress('Killing a worker');
      await fleet.replaceWorker();
    } else {
      const downMs = step % 4 === 0 ? 0 : 2000;
      progress(`Restarting Redis after ${downMs} ms`);
      await fleet.restartRedis(downMs);
    }
  }
}

progress(`Sending ${seconds} s of traffic to ${fleet.workers.length} workers`);
const [outcomes] = await Promise.all([sendTraffic(fleet, seconds, usages), makeTrouble()]);

// Less than a lease's life, so that a permit nobody released can't pass by expiring.
const leftovers = () => Promise.all(fleet.workers.map((worker) => worker.call('leftovers')));
await until(
  async () => (await leftovers()).every(({ held, queued, taken }) => held + queued + taken === 0),
  LEASE_TTL_MS / 2,
);
const results = checks.checkLeftovers(await leftovers(), history);
const charged: number[] = [];
for (const { tenant } of plans()) charged.push(await fleet.workers[0]!.call('charged', tenant));
await fleet.stop();
results.push(
  ...checks.checkAnswers(outcomes, history),
  ...checks.checkQuotas([...usages.values()], history),
  checks.checkCharges(plans(), charged),
  checks.checkConcurrency(history),
  ...heaps.map(checks.checkHeap),
);

progress(`Flooding a memory store with ${figure(FLOOD_KEYS)} keys in a 256 MB heap`);
const flooded = new Child<FloodApi>('soak/flood', ['--max-old-space-size=256']);
results.push(
  ...(await flooded.callOnce('flood', FLOOD_KEYS).then(
    (flood) => checks.checkFlood(FLOOD_KEYS, flood),
    (error: Error): checks.Check[] => [[false, 'The process survived the flood', error.message]],
  )),
);

progress('Done\n');
for (const [passed, claim, evidence] of results) {
  console.log(`${passed ? 'ok    ' : 'FAILED'} ${claim}${evidence && ` (${evidence})`}`);
}
console.log(`\n${hardware()}.`);
process.exitCode = results.every(([passed]) => passed) ? 0 : 1;
