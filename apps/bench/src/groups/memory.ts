import type { ContenderName } from '../contenders/index.js';
import { figure, type Group, type Row } from '../harness/report.js';
import { median, pairedRatio } from '../harness/statistics.js';
import { timeDecisions } from '../harness/time-decisions.js';

// One key has a target. The other bounds guard against regressions: each is the last published figure, less
// the tenth by which ratios move between runs.
const CASES = [
  { label: 'one key', keys: 1, limit: 1e9, atLeast: 0.8 },
  { label: '100,000 keys', keys: 100_000, limit: 10_000, atLeast: 0.78 },
  {
    label: '100,000 keys as fresh strings',
    keys: 100_000,
    limit: 10_000,
    freshKeys: true,
    atLeast: 0.72,
  },
  { label: 'one key, rejecting', keys: 1, limit: 100, rejecting: true, atLeast: 2.1 },
];
const PEERS: ContenderName[] = [
  'rate-limiter-flexible',
  'express-rate-limit',
  '@fastify/rate-limit',
];

/** `await tryAcquire` on a fixed window, against the peers' memory stores. */
export const memory: Group = async function* ({ quick }) {
  for (const { label, atLeast, ...load } of CASES) {
    const names: ContenderName[] = ['nestjs-sluice', ...PEERS];
    const [ours, ...theirs] = await timeDecisions(
      names.map((name) => ({ name, algorithm: 'fixedWindow', ...load })),
      quick,
    );
    for (const [at, peer] of PEERS.entries()) {
      const target = peer === 'rate-limiter-flexible' ? { atLeast } : undefined;
      yield { ...speedRow(`Memory, fixed window, ${label}`, ours!, peer, theirs[at]!), target };
    }
  }
};

/** The whole guard with the default algorithm and headers. */
export const guard: Group = async function* ({ quick }) {
  const load = { keys: 100_000, limit: 10_000 };
  const [ours, theirs] = await timeDecisions(
    [
      { name: 'nestjs-sluice guard', ...load },
      { name: '@nestjs/throttler guard', ...load },
    ],
    quick,
  );
  const row = speedRow('Whole guard, 100,000 addresses', ours!, '@nestjs/throttler', theirs!);
  yield { ...row, target: { atLeast: 5 } };
};

function speedRow(measure: string, ours: number[], peer: string, theirs: number[]): Row {
  return {
    measure,
    ours: `${figure(median(ours))} ns`,
    against: `${peer} ${figure(median(theirs))} ns`,
    result: [pairedRatio(theirs, ours), '× the speed'],
  };
}
