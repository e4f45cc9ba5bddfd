import type { MapOptions } from '../../engine/replicated-map.js';
import type { Calls } from '../api/views.js';

// What each process tells the others. docs/contributors/redis-format.md describes it.

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const PERIOD_MINUTES = 5;
export const PERIOD = PERIOD_MINUTES * MINUTE;

/** The length of each list, in a report and on the page. */
export const TOP = 25;

export const TRAFFIC_MAP: MapOptions = { name: 'traffic', max: 10_000, whenFull: 'dropOldest' };

export type Report = PeriodReport | ProcessReport;

/** One process's calls under one policy in one period. */
export interface PeriodReport {
  kind: 'period';
  policy: string;
  /** In milliseconds since 1970. */
  start: number;
  /** Here and in `keys`, calls are in their stored form: see `toStored`. */
  minutes: Calls[];
  keys: ReportedKey[];
  /** The limits that some of the keys were given, as they would be written. */
  limits: unknown[];
}

export interface ReportedKey extends Calls {
  id: string;
  label?: string;
  /** When it was last seen. */
  at: number;
  /** For each count whose limits depend on the call: its handler or '', and their place in the report. */
  limits?: (readonly [string, number])[];
}

/** That a process is alive, and what it holds. */
export interface ProcessReport {
  kind: 'process';
  /** Those with neither are left out. */
  policies: { policy: string; held: number; queued: number }[];
}

export const OUTCOMES = ['admitted', 'rejected', 'shadowed'] as const;

export function noCalls(): Calls {
  return { admitted: 0, rejected: 0, shadowed: 0 };
}

/** In a stored report, `rejected` includes the calls that are `shadowed`. */
export function toStored({ admitted, rejected, shadowed }: Calls): Calls {
  return { admitted, rejected: rejected + shadowed, shadowed };
}

export function fromStored({ admitted, rejected, shadowed }: Calls): Calls {
  return { admitted, rejected: rejected - shadowed, shadowed };
}

export function addCalls(sum: Calls, calls: Calls): Calls {
  sum.admitted += calls.admitted;
  sum.rejected += calls.rejected;
  sum.shadowed += calls.shadowed;
  return sum;
}

/** The keys with most such calls, most first. */
export function topBy<T extends Calls>(keys: readonly T[], by: keyof Calls): T[] {
  return keys
    .filter((key) => key[by] > 0)
    .sort((one, other) => other[by] - one[by])
    .slice(0, TOP);
}
