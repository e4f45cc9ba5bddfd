import type { Ticket } from '../../engine/admission/ticket.js';
import { KnownKey } from '../../engine/policy/identity.js';
import { keyIdOf } from '../../engine/policy/key-id.js';
import type { Calls } from '../api/views.js';
import { BusiestKeys } from './busiest-keys.js';
import { definitionsOf, type GivenLimits } from './definitions.js';
import {
  MINUTE,
  noCalls,
  PERIOD_MINUTES,
  OUTCOMES,
  topBy,
  toStored,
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

  count(ticket: Ticket, outcome: keyof Calls, now: number): void {
    this.minuteOf(now)[outcome]++;
    this.keys.count(ticket, outcome, now);
    this.hasNews = true;
  }

  /** Takes back a call that was counted at that time. */
  uncount(ticket: Ticket, outcome: keyof Calls, at: number): void {
    this.minuteOf(at)[outcome]--;
    this.keys.uncount(ticket, outcome);
    this.hasNews = true;
  }

  /** What the others are told, and by their ids the keys themselves, which they are not. */
  report(): { report: PeriodReport; known: Map<string, KnownKey> } {
    const { all } = this.keys;
    const known = new Map<string, KnownKey>();
    // Customers of one plan and zone share one copy of its limits.
    const texts: string[] = [];
    const placeOf = (given: GivenLimits) => {
      const text = JSON.stringify(definitionsOf(given));
      return texts.includes(text) ? texts.indexOf(text) : texts.push(text) - 1;
    };
    const busiest = new Set(OUTCOMES.flatMap((outcome) => topBy(all, outcome)));
    const keys = Array.from(busiest, (each): ReportedKey => {
      const { kind, key, label, at } = each;
      const id = (each.id ??= keyIdOf(kind, key));
      const limits =
        each.limits &&
        Array.from(each.limits, ([handler, given]) => [handler, placeOf(given)] as const);
      known.set(id, new KnownKey(kind, key));
      return { id, label, at, ...toStored(each), limits };
    });
    const { policy, start } = this;
    const minutes = this.minutes.map(toStored);
    const limits = texts.map((text) => JSON.parse(text) as unknown);
    return { report: { kind: 'period', policy, start, minutes, keys, limits }, known };
  }

  /** A clock that is set back adds to the period's first minute. */
  private minuteOf(time: number): Calls {
    return this.minutes[Math.max(0, Math.floor((time - this.start) / MINUTE))]!;
  }
}
