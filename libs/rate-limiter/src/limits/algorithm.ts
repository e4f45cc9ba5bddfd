import type { Span } from '../options/duration.js';
import { asGiven, readFlag, readName } from '../options/setting.js';
import type { Calendar } from './calendar.js';
import type { Limit } from './limit.js';
import { parseRate } from './rate.js';

/** The options that every limit takes. */
export const COMMON_OPTIONS = {
  algorithm: asGiven,
  name: readName,
  weighted: readFlag,
  unit: readName,
  soft: readFlag,
};

/** Those of every limit that time refills. */
export const RATE_OPTIONS = { ...COMMON_OPTIONS, rate: parseRate };

/** What a limit's options come to. */
export interface LimitTerms {
  count: number;
  window: Span;
  /** The size of a bucket, which is apart from its rate. */
  room?: number;
  name?: string;
  weighted?: boolean;
  unit?: string;
  soft?: boolean;
  alertAt?: number[];
  segments?: number;
  calendar?: boolean;
  hasCalendar?: boolean;
  stepped?: boolean;
}

/** A kind of limit: its options and its traits. */
export interface Algorithm {
  /** Starts a limit's id, and so is part of the format stored in Redis. */
  readonly code: string;
  readonly held?: true;
  readonly paced?: true;
  /** Whether the algorithm keeps an entry for each use, beside its few numbers. */
  readonly logged?: true;
  /** Whether charges at one moment differ only in what is then in use, so that they can be merged. */
  readonly mergeable?: true;
  read(definition: unknown): LimitTerms;
}

/** What one key has used of one limit. All of it is integers; an algorithm uses what it needs. */
export interface Usage {
  /** From this time on nothing is in use, whatever the other fields say. */
  expiresAt: number;
  used: number;
  since: number;
  position: number;
  /** A bucket's. It shares its cell with a sliding window's first segment. */
  openedAt: number;
  log: number[];
  segment(age: number): number;
  setSegment(age: number, permits: number): void;
}

/** An algorithm that time refills. Its arithmetic is of usage, time and amount, and nothing else. */
export interface TimedAlgorithm extends Algorithm {
  /** How many of `used`, `since`, `position` and `openedAt` the algorithm stores, in that order. */
  readonly fields: number;
  /** The permits in use at `now`, a time before `usage.expiresAt`. */
  inUse(usage: Usage, limit: Limit, now: number): number;
  /** Milliseconds until at most `target` permits are in use, given that more are in use now. */
  timeUntil(usage: Usage, limit: Limit, now: number, target: number): number;
  /** Adds permits to the `inUse` there are, even past the limit. Returns when the charge expires. */
  charge(
    usage: Usage,
    limit: Limit,
    now: number,
    inUse: number,
    amount: number,
    calendar?: Calendar,
  ): number;
  /** Like `charge`, for use that was made earlier and expires at about `expiresAt`, after `now`. */
  chargeLate(
    usage: Usage,
    limit: Limit,
    now: number,
    inUse: number,
    amount: number,
    expiresAt: number,
  ): number;
  /** For a bucket: whether it was last charged under another plan. A charge of 0 starts the new rate. */
  hasOldRate?(usage: Usage, limit: Limit): boolean;
  /** Time until the latest charge expires, from what a store's reading shows right after it. */
  timeToExpiry(limit: Limit, used: number, resetMs: number): number;
  /** Only buckets have this: how much of `used` is still missing `expiresInMs` before the bucket is full. */
  draining?(limit: Limit, used: number, expiresInMs: number): number;
  /** Takes back permits of a charge that `mayRefund` allows. */
  refund(
    usage: Usage,
    limit: Limit,
    now: number,
    amount: number,
    expiresAt: number,
    chargedAt: number,
  ): void;
}

/** Whether a charge may still be in use. An override may have slowed a bucket's refill since the charge. */
export function mayRefund(limit: Limit, expiresAt: number, now: number): boolean {
  return expiresAt > now || limit.rates !== undefined;
}
