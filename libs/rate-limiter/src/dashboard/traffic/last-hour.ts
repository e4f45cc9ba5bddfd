import type { Calls } from '../api/views.js';
import {
  addCalls,
  fromStored,
  HOUR,
  MINUTE,
  noCalls,
  PERIOD,
  type PeriodReport,
  type ProcessReport,
  type Report,
} from './reports.js';

/** A key as all reports together show it. */
export interface SeenKey extends Calls {
  readonly id: string;
  label: string | undefined;
  /** The limits that it was last given, by the handler that has that count, or else by ''. */
  readonly limits: Map<string, { at: number; definitions: unknown }>;
}

/** The sum of all processes' reports. It goes back 55 to 60 minutes, to the start of a period. */
export class LastHour {
  /** When its first minute began. */
  readonly start: number;
  readonly processes: ProcessReport[] = [];
  private readonly periods = new Map<string, PeriodReport[]>();
  private readonly keys = new Map<string, Map<string, SeenKey>>();

  constructor(
    reports: readonly Report[],
    private readonly now: number,
  ) {
    this.start = now - (now % PERIOD) + PERIOD - HOUR;
    for (const report of reports) {
      if (report.kind === 'process') this.processes.push(report);
      if (report.kind !== 'period' || report.start < this.start) continue;
      if (!this.periods.has(report.policy)) this.periods.set(report.policy, []);
      this.periods.get(report.policy)!.push(report);
    }
  }

  minutesOf(policy: string): Calls[] {
    const length = Math.floor((this.now - this.start) / MINUTE) + 1;
    const sums = Array.from({ length }, noCalls);
    for (const { start, minutes } of this.periods.get(policy) ?? []) {
      const first = (start - this.start) / MINUTE;
      // Another process's clock may be ahead.
      minutes.forEach((calls, at) =>
        addCalls(sums[Math.min(first + at, length - 1)]!, fromStored(calls)),
      );
    }
    return sums;
  }

  /** Its permits that are held, and its calls that wait, in all processes. */
  loadOf(policy: string): { held: number; queued: number } {
    const load = { held: 0, queued: 0 };
    for (const each of this.processes.flatMap(({ policies }) => policies)) {
      if (each.policy !== policy) continue;
      load.held += each.held;
      load.queued += each.queued;
    }
    return load;
  }

  keysOf(policy: string): Map<string, SeenKey> {
    if (this.keys.has(policy)) return this.keys.get(policy)!;
    const keys = new Map<string, SeenKey>();
    for (const report of this.periods.get(policy) ?? []) {
      for (const reported of report.keys) {
        const { id, label, at, limits = [] } = reported;
        const key: SeenKey = keys.get(id) ?? { id, label, limits: new Map(), ...noCalls() };
        keys.set(id, key);
        addCalls(key, fromStored(reported));
        key.label = label ?? key.label;
        for (const [handler, place] of limits) {
          if (at < (key.limits.get(handler)?.at ?? 0)) continue;
          key.limits.set(handler, { at, definitions: report.limits[place] });
        }
      }
    }
    this.keys.set(policy, keys);
    return keys;
  }
}
