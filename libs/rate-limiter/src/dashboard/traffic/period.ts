import type { Ticket } from '../../engine/admission/ticket.js';
import { KnownKey } from '../../engine/policy/identity.js';
import { keyIdOf } from '../../engine/policy/key-id.js';
import type { LimitSet } from '../../limits/limit-set.js';
import type { Calls } from '../api/views.js';
import { BusiestKeys, countCall } from './busiest-keys.js';
import { definitionsOf } from './definitions.js';
import {
  MINUTE,
  noCalls,
  PERIOD_MINUTES,
  topBy,
  type PeriodReport,
  type ReportedKey,
} from './reports.js';

/** This process's calls under one policy, in the period that is running. */
export class Period {
  hasNews = false;
  private readonly minutes = Array.from({ length: PERIOD_MINUTES }, noCalls);
  private readonly keys = new BusiestKeys();

  constructor(
    readonly policy: string,
    readonly start: number,
  ) {}

  count(ticket: Ticket, isRejected: boolean, now: number): void {
    countCall(this.minuteOf(now), isRejected, ticket.demand.shadow);
    this.keys.count(ticket, isRejected, now);
    this.hasNews = true;
  }

  /** Takes back a call that was counted at that time, and has passed: if it was rejected, then in shadow. */
  uncount(ticket: Ticket, isRejected: boolean, at: number): void {
    countCall(this.minuteOf(at), isRejected, ticket.demand.shadow, -1);
    this.keys.uncount(ticket, isRejected);
    this.hasNews = true;
  }

  /** What the others are told, and by their ids the keys themselves, which they are not. */
  report(): { report: PeriodReport; known: Map<string, KnownKey> } {
    const { all } = this.keys;
    const known = new Map<string, KnownKey>();
    const sets: LimitSet[] = [];
    const placeOf = (set: LimitSet) =>
      sets.includes(set) ? sets.indexOf(set) : sets.push(set) - 1;
    const busiest = new Set([...topBy(all, 'rejected'), ...topBy(all, 'admitted')]);
    const keys = Array.from(busiest, (each): ReportedKey => {
      const { kind, key, label, at, admitted, rejected, shadowed } = each;
      const id = (each.id ??= keyIdOf(kind, key));
      const limits =
        each.limits &&
        Array.from(each.limits, ([handler, set]) => [handler, placeOf(set)] as const);
      known.set(id, new KnownKey(kind, key));
      return { id, label, at, admitted, rejected, shadowed, limits };
    });
    const { policy, start } = this;
    const minutes = this.minutes.map((calls) => ({ ...calls }));
    const limits = sets.map(definitionsOf);
    return { report: { kind: 'period', policy, start, minutes, keys, limits }, known };
  }

  /** A clock that is set back adds to the period's first minute. */
  private minuteOf(time: number): Calls {
    return this.minutes[Math.max(0, Math.floor((time - this.start) / MINUTE))]!;
  }
}
