import { figure } from '../harness/report.js';
import { median } from '../harness/statistics.js';
import type { FloodApi } from './flood.js';
import type { History } from './history.js';
import { PERMITS, QUOTA } from './plan.js';
import type { Usage } from './traffic.js';
import type { WorkerApi } from './worker.js';

export type Check = [passed: boolean, claim: string, evidence: string];

const MB = 2 ** 20;
const megabytes = (samples: number[]) => `${samples.map((n) => figure(n / MB)).join(', ')} MB`;

export function checkAnswers(outcomes: Record<string, number>, { errors }: History): Check[] {
  const required = ['200', '400', '429', 'aborted'];
  const isAsExpected =
    required.every((outcome) => outcome in outcomes) &&
    Object.keys(outcomes).every((outcome) => required.includes(outcome) || outcome === 'lost');
  return [
    [isAsExpected, 'No request hung or failed', JSON.stringify(outcomes)],
    [errors.length === 0, 'Only outages were logged as errors', [...new Set(errors)].join('; ')],
  ];
}

export function checkQuotas(usages: Usage[], history: History): Check[] {
  const calm = usages.filter((usage) => history.countsDuring(usage) === 1);
  const troubled = usages.filter((usage) => !calm.includes(usage));
  const isExact = ({ admitted, rejected, lost }: Usage) =>
    admitted <= QUOTA && (rejected === 0 || admitted + lost >= QUOTA);
  const most = (some: Usage[]) =>
    `${some.length} keys, at most ${Math.max(...some.map(({ admitted }) => admitted))} admitted`;
  return [
    [
      calm.length > 0 && calm.every(isExact),
      `With Redis up, each key got exactly its ${QUOTA}`,
      most(calm),
    ],
    [
      troubled.length > 0 &&
        troubled.every((usage) => usage.admitted <= QUOTA * history.countsDuring(usage)),
      `Around an outage, at most ${QUOTA} more for each restart and each process on its own`,
      most(troubled),
    ],
  ];
}

export function checkConcurrency(history: History): Check {
  const moments = history.jobs.map(({ from: now }) => {
    const running = history.jobs.filter(({ from, to }) => from <= now && now < to);
    const span = { from: Math.min(now, ...running.map(({ from }) => from)), to: now };
    return { running: running.length, allowed: PERMITS * history.countsDuring(span) };
  });
  const peak = (some: typeof moments) => some.reduce((a, { running }) => Math.max(a, running), 0);
  const calmPeak = peak(moments.filter(({ allowed }) => allowed === PERMITS));
  return [
    calmPeak === PERMITS && moments.every(({ running, allowed }) => running <= allowed),
    `Jobs at once reached ${PERMITS}, and passed it only as far as outages allow`,
    `${moments.length} jobs, peak ${calmPeak} with Redis up, ${peak(moments)} in all`,
  ];
}

export function checkLeftovers(
  workers: Awaited<ReturnType<WorkerApi['leftovers']>>[],
  history: History,
): Check[] {
  const none = (field: 'held' | 'queued' | 'taken', claim: string): Check => {
    const counts = workers.map((worker) => worker[field]);
    return [counts.every((count) => count === 0), claim, counts.join(', ')];
  };
  return [
    [!history.isAnyoneAlone, 'Every process is back on Redis', ''],
    none('held', 'No process holds a permit'),
    none('taken', 'Redis counts no permit as held'),
    none('queued', 'No waiter is left'),
  ];
}

/** The first third of the samples is warm-up. */
export function checkHeap(samples: number[]): Check {
  const third = Math.ceil(samples.length / 3);
  const growth = median(samples.slice(-third)) - median(samples.slice(third, 2 * third));
  return [growth < MB, "A worker's heap is flat, within 1 MB", megabytes(samples)];
}

export function checkFlood(keys: number, flood: Awaited<ReturnType<FloodApi['flood']>>): Check[] {
  const { admitted, mostKept, bytesAtEachMillion, offenderGotIn } = flood;
  // The first million only fills the store. Its tables reach their full size as it starts to evict.
  const [, atCap, ...later] = bytesAtEachMillion;
  return [
    [admitted === keys, 'The flood admitted every new key', figure(admitted)],
    [mostKept <= 1_000_000, 'The store kept to its cap', figure(mostKept)],
    [!offenderGotIn, 'A rejected key stayed rejected through the flood', ''],
    [
      later.every((bytes) => bytes <= 1.1 * atCap!),
      "The flood's heap is flat, within 10%",
      megabytes(bytesAtEachMillion),
    ],
  ];
}
