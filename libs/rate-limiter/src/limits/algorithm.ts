import type { Limit } from './limit.js';

/** What one key has used of one limit. All of it is integers; an algorithm uses what it needs. */
export interface Usage {
  /** From this time on nothing is in use, whatever the other fields say. */
  expiresAt: number;
  used: number;
  since: number;
  position: number;
  /** Takes the place of the segments. */
  openedAt: number;
  log: number[];
  segment(age: number): number;
  setSegment(age: number, permits: number): void;
}

/** The arithmetic of a limit: functions of usage, time and amount, and of nothing else. */
export interface Algorithm {
  /** How many of `used`, `since`, `position` and `openedAt` it stores, in that order. */
  readonly fields: number;
  /** The permits in use at `now`, a time before `usage.expiresAt`. */
  inUse(usage: Usage, limit: Limit, now: number): number;
  /** Milliseconds until at most `target` permits are in use, given that more are in use now. */
  timeUntil(usage: Usage, limit: Limit, now: number, target: number): number;
  /** Adds permits to the `inUse` there are, even past the limit. Returns when the charge lapses. */
  charge(usage: Usage, limit: Limit, now: number, inUse: number, amount: number): number;
  /** Takes back permits of a charge that has not lapsed yet. */
  refund(
    usage: Usage,
    limit: Limit,
    now: number,
    amount: number,
    lapsesAt: number,
    chargedAt: number,
  ): void;
}
