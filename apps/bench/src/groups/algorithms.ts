import { HOUR, type Algorithm } from '../contenders/contender.js';
import { figure, type Group, type Row } from '../harness/report.js';
import { median, pairedRatio } from '../harness/statistics.js';
import { timeDecisions } from '../harness/time-decisions.js';
import type { Workload } from '../workers/decisions.js';

// These bounds guard against regressions: each is the last published figure, plus the tenth by which ratios
// move between runs.
const OTHERS: [Algorithm, atMost: number][] = [
  ['slidingWindow', 1.05],
  ['tokenBucket', 1.3],
  ['leakyBucket', 2.4],
  ['concurrency', 1.6],
  ['slidingLog', 1.2],
];

/** Each algorithm against our fixed window. */
export const algorithms: Group = async function* ({ quick }) {
  const names = OTHERS.map(([algorithm]) => algorithm);
  const workloads = ['fixedWindow' as const, ...names].map((algorithm): Workload => {
    // A leaky bucket admits only if a key's turn has come round again: here, after 1 ms.
    const limit = algorithm === 'leakyBucket' ? 3_600_000 : 10_000;
    return { name: 'nestjs-sluice', algorithm, limit, keys: 100_000 };
  });
  const [fixed, ...others] = await timeDecisions(workloads, quick);
  for (const [at, [algorithm, atMost]] of OTHERS.entries()) {
    const measure = `${algorithm}${algorithm === 'concurrency' ? ' with release' : ''}, 100,000 keys`;
    yield { ...costRow(measure, others[at]!, 'fixedWindow', fixed!), target: { atMost } };
  }
  const [three, one] = await timeDecisions(
    [{ ...workloads[0]!, windows: [HOUR, 2 * HOUR, 24 * HOUR] }, workloads[0]!],
    quick,
  );
  yield { ...costRow('Three limits, 100,000 keys', three!, 'one', one!), target: { atMost: 1.6 } };
};

const LARGE_LIMITS: [Algorithm, number][] = [
  ['fixedWindow', 1_000_000],
  ['slidingWindow', 1_000_000],
  ['tokenBucket', 1_000_000],
  ['slidingLog', 100_000],
];

/**
 * A large limit against a small one, on one key. Time moves 1 ms a call and the rate is one a
 * millisecond, so the key is used at exactly its limit and a log holds an entry for each permit.
 */
export const limits: Group = async function* ({ quick }) {
  for (const [algorithm, large] of LARGE_LIMITS) {
    for (const rejecting of [false, true]) {
      const workloads = [large, 100].map((limit): Workload => {
        const ticks = rejecting ? limit - 1 : Infinity;
        const setup = { algorithm, limit, windows: [limit], ticks };
        return { name: 'nestjs-sluice', keys: 1, rejecting, ...setup };
      });
      const [atLarge, atSmall] = await timeDecisions(workloads, quick);
      const measure = `${algorithm} at limit ${figure(large)}, ${rejecting ? 'rejecting' : 'admitting'}`;
      yield { ...costRow(measure, atLarge!, 'limit 100', atSmall!), target: { atMost: 1.3 } };
    }
  }
};

function costRow(measure: string, samples: number[], baseline: string, base: number[]): Row {
  return {
    measure,
    ours: `${figure(median(samples))} ns`,
    against: `${baseline}: ${figure(median(base))} ns`,
    result: [pairedRatio(samples, base), '× the cost'],
  };
}
