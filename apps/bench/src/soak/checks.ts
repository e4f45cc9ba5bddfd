import { figure } from '../harness/report.js';
import { median } from '../harness/statistics.js';
import type { FloodApi } from './flood.js';
import type { History } from './history.js';
import { PERMITS, PLAN } from './plan.js';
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

/** A worker's notice and its answers travel apart. */
const SKEW_MS = 50;

export function checkQuotas(usages: Usage[], history: History): Check[] {
  const calm = usages.filter((usage) => history.countsDuring(usage) === 1);
  const isExact = ({ admitted, rejected, lost, limit }: Usage) =>
    admitted <= limit && (rejected === 0 || admitted + lost >= limit);
  const stretches = usages.flatMap((usage) => stretchesAlone(usage, history));
  const unseen = stretches.filter(({ saw }) => saw === undefined);
  const known = usages.filter(
    (usage) =>
      usage.limit === PLAN &&
      stretches.some((it) => it.usage === usage) &&
      stretches.every((it) => it.usage !== usage || (it.saw ?? PLAN) <= 0.75 * PLAN),
  );
  return [
    [
      calm.length > 0 && calm.every(isExact),
      'With Redis up, each key got exactly its limit',
      `${calm.length} keys`,
    ],
    [
      stretches.length > unseen.length &&
        stretches.every(({ usage, saw, admitted }) => admitted <= (saw ?? usage.limit)),
      'In an outage no process admitted more than it had seen left, or than the limit of a new key',
      `${stretches.length - unseen.length} times a known key, ${unseen.length} times a new one`,
    ],
    [
      known.length > 0 && known.every(({ admitted }) => admitted <= 1.1 * PLAN),
      `Through an outage, a key that was a quarter used got its ${PLAN}, within a tenth`,
      known.map(({ admitted }) => admitted).join(', '),
    ],
  ];
}

/** For each outage of a process in which it was asked for a key: what it had seen left, and admitted. */
function stretchesAlone(usage: Usage, history: History) {
  return [...history.outages].flatMap(([worker, spans]) =>
    spans.flatMap(({ from, to }) => {
      const own = usage.answers.filter((answer) => answer.worker === worker);
      const before = own.filter(({ at }) => at < from - SKEW_MS).map(({ left }) => left);
      const during = own.filter(({ at }) => at >= from - SKEW_MS && at <= to);
      const saw = before.length > 0 ? Math.min(...before) : undefined;
      const admitted = during.filter(({ isAdmitted }) => isAdmitted).length;
      return during.length > 0 ? { usage, saw, admitted } : [];
    }),
  );
}

/** A request to a worker that was killed may have been charged. */
export function checkCharges(plans: Usage[], charged: number[]): Check {
  const isRight = ({ admitted, lost }: Usage, at: number) =>
    charged[at]! >= admitted && charged[at]! <= admitted + lost;
  const sum = (numbers: number[]) => figure(numbers.reduce((a, b) => a + b, 0));
  return [
    plans.every(isRight),
    'Through all restarts, Redis has every call of each plan once',
    `${sum(charged)} charged, ${sum(plans.map(({ admitted }) => admitted))} admitted`,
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
