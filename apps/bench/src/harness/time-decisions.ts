import type { DecisionsApi, Workload } from '../workers/decisions.js';
import { Child } from './child.js';
import { interleave } from './rounds.js';

/** Nanoseconds per decision for each workload, round by round. Throws if one decides wrongly. */
export async function timeDecisions(workloads: Workload[], quick: boolean): Promise<number[][]> {
  const [rounds, roundMs, warmUpMs] = quick ? [3, 20, 50] : [11, 60, 250];
  const children = workloads.map(() => new Child<DecisionsApi>('workers/decisions'));
  await Promise.all(children.map((child, at) => child.call('start', workloads[at]!)));
  for (const child of children) await child.call('round', warmUpMs);
  const samples = await interleave(children, rounds, (child) => child.call('round', roundMs));
  await Promise.all(children.map((child) => child.callOnce('checkLimit')));
  return samples;
}
