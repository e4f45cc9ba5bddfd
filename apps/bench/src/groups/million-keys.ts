import type { Algorithm } from '../contenders/contender.js';
import type { ContenderName } from '../contenders/index.js';
import { Child } from '../harness/child.js';
import { figure, type Group } from '../harness/report.js';
import { interleave } from '../harness/rounds.js';
import { median } from '../harness/statistics.js';
import type { MillionKeysApi } from '../workers/million-keys.js';

const PEERS: ContenderName[] = [
  '@fastify/rate-limit',
  'express-rate-limit',
  'rate-limiter-flexible',
  '@nestjs/throttler',
];
/** Bytes per key. They guard against regressions, a few bytes above the last published figures. */
const BUDGETS: [Algorithm, number][] = [
  ['fixedWindow', 110],
  ['tokenBucket', 135],
  ['slidingWindow', 180],
];

const freshProcess = () => new Child<MillionKeysApi>('workers/million-keys');

/** Heap, typed arrays and key strings. It doesn't vary with load, so each runs once, side by side. */
export const heap: Group = async function* () {
  const weigh = (name: ContenderName, algorithm?: Algorithm) =>
    freshProcess().callOnce('bytesPerKey', name, algorithm);
  const peers = await Promise.all(
    PEERS.map(async (name) => `${name} ${figure(await weigh(name))}`),
  );
  const ours = await Promise.all(BUDGETS.map(([algorithm]) => weigh('nestjs-sluice', algorithm)));
  for (const [at, [algorithm, atMost]] of BUDGETS.entries()) {
    yield {
      measure: `Heap per key at 1M keys, ${algorithm}`,
      ours: `${figure(ours[at]!)} bytes`,
      against: at === 0 ? peers.join(', ') : '',
      result: [ours[at]!, ' bytes'],
      target: { atMost },
    };
  }
};

/** The longest event-loop gap in each run, with the default algorithm and cap. */
export const stall: Group = async function* ({ quick }) {
  const samples = await interleave(
    ['sweepStall', 'evictionStall'] as const,
    quick ? 1 : 3,
    (method) => freshProcess().callOnce(method),
  );
  for (const [at, label] of ['sweeping 1M expired keys', 'evicting at the cap of 1M'].entries()) {
    yield {
      measure: `Longest stall, ${label}`,
      ours: `${samples[at]!.map(figure).join(', ')} ms`,
      result: [median(samples[at]!), ' ms'],
      target: { atMost: 10 },
    };
  }
};
