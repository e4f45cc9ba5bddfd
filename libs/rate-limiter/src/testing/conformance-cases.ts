import {
  concurrency,
  fixedWindow,
  leakyBucket,
  slidingLog,
  slidingWindow,
  tokenBucket,
  type Limits,
} from '../limits/factories.js';

/** One thing to do, `at` so many milliseconds from the start, and what must come of it. */
export interface Step {
  at?: number;
  /** Default `'acquire'`. `'try'` books no turn; the last three act on the grant called `grant`. */
  do?: 'acquire' | 'try' | 'peek' | 'block' | 'reset' | 'release' | 'adjust' | 'confirm';
  key?: string;
  cost?: number;
  /** How far ahead a leaky bucket may book. Default a minute. */
  maxDelay?: number;
  /** The places of the limits that the claim leaves alone. */
  leave?: number[];
  pending?: 'others' | 'own';
  /** Replaces the case's limits from here on. */
  limits?: Limits;
  /** A name for the grant that this step makes, or acts on. */
  grant?: string;
  /** An adjustment of every limit, or the length of a block. */
  by?: number;
  /** What is left of each limit afterwards. */
  left?: number | number[];
  /** The longest wait. Absent: the claim must fit. */
  wait?: number;
  /** Whether only pending charges cause it. */
  isPending?: boolean;
  blocked?: number;
  /** Whether this step starts that block. */
  starts?: boolean;
  delay?: number;
  reset?: number;
}

export interface Case {
  name: string;
  limits: Limits;
  /** Default: a Monday noon that is on no other boundary. */
  start?: string;
  blockMs?: number;
  steps: Step[];
}

const SECOND = 1000;
const DAY = 86_400_000;
const NEVER = Infinity;

// prettier-ignore
export const CASES: Case[] = [
  { name: 'a fixed window opens at its first charge', limits: fixedWindow('10/minute'), steps: [
    { at: 0, left: 9, reset: 60_000 },
    { at: 59_000, cost: 9, left: 0, reset: 1000 },
    { at: 59_999, wait: 1 },
    { at: 60_000, cost: 10, left: 0, reset: 60_000 },
    { at: 150_000, left: 9, reset: 60_000 },
  ] },
  { name: 'a window of a year lasts a year', limits: fixedWindow('2 per 365 days'), steps: [
    { cost: 2, left: 0 },
    { at: 364 * DAY, wait: DAY },
    { at: 366 * DAY, left: 1 },
  ] },
  { name: 'a calendar month ends with the month', start: '2028-01-31T23:59:00Z', limits: fixedWindow('1/month', { align: 'calendar' }), steps: [
    { left: 0, reset: 60_000 },
    { wait: 60_000 },
    { at: 60_000, left: 0, reset: 29 * DAY },
  ] },
  { name: 'calendar weeks start on Monday, quarters and years in January', start: '2027-05-15T00:00:00Z', limits: [], steps: [
    { limits: fixedWindow('1/week', { align: 'calendar' }), reset: 2 * DAY },
    { limits: fixedWindow('1/3 months', { align: 'calendar' }), reset: 47 * DAY },
    { limits: fixedWindow('1/year', { align: 'calendar' }), reset: 231 * DAY },
    { at: 5000, limits: fixedWindow('1/15m', { align: 'calendar' }), reset: 895_000 },
  ] },
  { name: 'a sliding window returns permits by the segment', limits: slidingWindow('100/minute'), steps: [
    { at: 0, cost: 60, left: 40 },
    { at: 25_000, cost: 40, left: 0 },
    { at: 30_000, wait: 30_000 },
    { at: 30_000, cost: 61, wait: 50_000 },
    { at: 60_000, do: 'peek', left: 60, reset: 20_000 },
    { at: 80_000, do: 'peek', left: 100, reset: 0 },
  ] },
  { name: 'segments fall on whole milliseconds', limits: slidingWindow('2/second', { segments: 3 }), steps: [
    { at: 0, left: 1 },
    { at: 400, left: 0 },
    { at: 1000, left: 0, reset: 334 },
    { at: 1333, wait: 1 },
    { at: 1334, left: 0, reset: 666 },
  ] },
  { name: 'a log returns each permit one window after its use', limits: slidingLog('10/minute'), steps: [
    { at: 0, left: 9 },
    { at: 59_000, cost: 9, left: 0 },
    { at: 60_000, left: 0, reset: 59_000 },
    { at: 60_000, wait: 59_000 },
    { at: 60_000, cost: 10, wait: 60_000 },
    { at: 119_000, cost: 9, left: 0, reset: 1000 },
  ] },
  { name: 'a token bucket refills evenly, up to its burst', limits: tokenBucket('20/hour'), steps: [
    { cost: 20, left: 0, reset: 180_000 },
    { wait: 180_000 },
    { at: 200_000, left: 0, reset: 160_000 },
    { at: DAY, cost: 20, left: 0 },
    { at: DAY, wait: 180_000 },
  ] },
  { name: 'a smooth bucket carries fractions of a token', limits: tokenBucket('3/second'), steps: [
    { cost: 3, left: 0, reset: 334 },
    { at: 333, wait: 1 },
    { at: 334, left: 0, reset: 333 },
    { at: 667, left: 0, reset: 333 },
    { at: 1000, left: 0, reset: 334 },
  ] },
  { name: 'a stepped bucket refills once per period', limits: tokenBucket('5/5s', { burst: 10, refill: 'stepped' }), steps: [
    { cost: 10, left: 0 },
    { at: 3000, left: 0, wait: 2000 },
    { at: 5000, do: 'peek', left: 5 },
    { at: 7000, cost: 5, left: 0, reset: 3000 },
    { at: 7000, cost: 6, wait: 8000 },
  ] },
  { name: 'a billion a year is exact', limits: tokenBucket('999999937/year'), steps: [
    { cost: 999_999_937, left: 0, reset: 32 },
    { at: 365 * DAY - 1, do: 'peek', left: 999_999_936, reset: 1 },
    { at: 365 * DAY - 1, cost: 999_999_937, wait: 1 },
    { at: 365 * DAY - 1, cost: 999_999_936, left: 0, reset: 1 },
  ] },
  { name: 'a leaky bucket books evenly spaced turns', limits: leakyBucket('1/second', { capacity: 2 }), steps: [
    { delay: 0 },
    { do: 'try', wait: 1000 },
    { delay: 1000 },
    { delay: 2000 },
    { wait: 1000 },
    { at: 1500, delay: 1500 },
    { at: 4000, do: 'try', cost: 2, delay: 0 },
    { at: 4000, delay: 2000 },
  ] },
  { name: 'a turn is booked no further ahead than the claim allows', limits: leakyBucket('1/second', { capacity: 5 }), steps: [
    { maxDelay: 20, delay: 0 },
    { at: 979, maxDelay: 20, wait: 21 },
    { at: 980, maxDelay: 20, delay: 20 },
    { maxDelay: 20, wait: 1020 },
  ] },
  { name: 'only the last turn can be handed back', limits: leakyBucket('1/second', { capacity: 5 }), steps: [
    { grant: 'first' },
    { grant: 'last', delay: 1000 },
    { do: 'adjust', grant: 'first', by: -1, left: 4 },
    { do: 'adjust', grant: 'last', by: -1, left: 5 },
  ] },
  { name: 'concurrency permits return only on release', limits: concurrency(2), steps: [
    { grant: 'a', cost: 50, left: 1 },
    { grant: 'b', left: 0 },
    { at: 5000, wait: NEVER },
    { do: 'reset' },
    { wait: NEVER },
    { do: 'release', grant: 'a' },
    { left: 0 },
  ] },
  { name: 'weighted concurrency holds the cost', limits: concurrency(10, { weighted: true }), steps: [
    { grant: 'a', cost: 7, left: 3 },
    { cost: 4, wait: NEVER },
    { do: 'release', grant: 'a' },
    { cost: 10, left: 0 },
  ] },
  { name: 'a rejection charges nothing', limits: [tokenBucket('10/minute'), fixedWindow('100/day'), concurrency(5)], steps: [
    { cost: 8, left: [2, 92, 4] },
    { cost: 5, wait: 18_000, left: [2, 92, 4] },
    { cost: 11, wait: NEVER, left: [2, 92, 4] },
    { cost: 2, left: [0, 90, 3] },
    { key: 'other', cost: 0, left: [10, 100, 4] },
  ] },
  { name: 'a limit that is not weighted is charged 1', limits: [fixedWindow('2/minute', { weighted: false }), fixedWindow('100/minute')], steps: [
    { cost: 30, left: [1, 70] },
    { cost: 0, left: [0, 70] },
    { cost: 0, wait: 60_000 },
  ] },
  { name: 'a limit of 0 rejects everything', limits: tokenBucket('0/second', { burst: 5 }), steps: [
    { cost: 0, wait: NEVER, left: 0 },
    { limits: concurrency(0), wait: NEVER },
    { limits: [] },
  ] },
  ...[fixedWindow, slidingWindow, slidingLog].flatMap((factory): Case[] => [
    { name: `${factory.name} is exact for a billion a year`, limits: factory('1000000000/year'), steps: [
      { cost: 999_999_999, left: 1 },
      { at: 365 * DAY - 1, cost: 2, wait: 1 },
      { at: 365 * DAY, cost: 1_000_000_000, left: 0 },
    ] },
    { name: `${factory.name} keeps its usage when its count changes`, limits: factory('2/minute'), steps: [
      { cost: 2, left: 0 },
      { limits: factory('5/minute'), cost: 3, left: 0 },
      { at: SECOND, limits: factory('1/minute'), left: 0, wait: 59_000 },
      { limits: factory('1/hour'), left: 0 },
      { limits: factory('1/hour', { name: 'named' }), left: 0 },
    ] },
    { name: `${factory.name} refunds to the window that was charged`, limits: factory('1000/10s'), steps: [
      { grant: 'a', cost: 400, left: 600 },
      { grant: 'b', cost: 400, left: 200 },
      { at: 9000, do: 'adjust', grant: 'a', by: -300, left: 500 },
      { at: 10_000, cost: 1000, left: 0 },
      { at: 11_000, do: 'adjust', grant: 'b', by: -400, left: 0 },
    ] },
    { name: `${factory.name} runs into debt, which ends with the window`, limits: factory('10/10s'), steps: [
      { grant: 'a', left: 9 },
      { do: 'adjust', grant: 'a', by: 50, left: 0 },
      { at: SECOND, cost: 0, wait: 9000 },
      { at: 10_000, cost: 10, left: 0 },
    ] },
  ]),
  { name: "a bucket's debt drains", limits: tokenBucket('10/10s'), steps: [
    { grant: 'a', cost: 10 },
    { do: 'adjust', grant: 'a', by: 20, left: 0, reset: 21_000 },
    { at: 20_000, wait: SECOND },
    { at: 21_000, left: 0 },
  ] },
  { name: 'a bucket refunds no more than it has yet to refill', limits: tokenBucket('10/10s'), steps: [
    { grant: 'a', cost: 5 },
    { at: 3000, cost: 8, left: 0 },
    { do: 'adjust', grant: 'a', by: -5, left: 2 },
  ] },
  { name: 'a refund lapses once its bucket has been full', limits: tokenBucket('10/10s'), steps: [
    { grant: 'a', cost: 5 },
    { grant: 'b', cost: 5 },
    { do: 'adjust', grant: 'a', by: -5, left: 5 },
    { at: 5000, cost: 10, left: 0 },
    { do: 'adjust', grant: 'b', by: -5, left: 0 },
  ] },
  { name: 'a rejection starts a block that retries do not extend', limits: fixedWindow('5/10s'), blockMs: 30_000, steps: [
    { cost: 6, wait: NEVER },
    { cost: 5, left: 0 },
    { at: SECOND, wait: 9000, blocked: 30_000, starts: true },
    { at: 2000, blocked: 29_000, wait: 8000 },
    { at: 30_999, blocked: 1 },
    { at: 31_000, left: 4 },
  ] },
  { name: 'a block is not started again until the first wait has passed', limits: fixedWindow('1/hour'), blockMs: SECOND, steps: [
    {},
    { do: 'peek', wait: 3_600_000, blocked: SECOND, starts: true },
    { at: 3_599_999, wait: 1 },
    { at: 3_600_000, left: 0 },
    { wait: 3_600_000, blocked: SECOND, starts: true },
  ] },
  { name: 'a raised limit lets a key pass after its block, and block it anew', limits: fixedWindow('1/month'), blockMs: 60_000, steps: [
    {},
    { wait: 30 * DAY, blocked: 60_000, starts: true },
    { limits: fixedWindow('2/month'), blocked: 60_000 },
    { at: 60_000, left: 0 },
    { wait: 30 * DAY - 60_000, blocked: 60_000, starts: true },
  ] },
  { name: 'a block is never shortened, and a rejection during one starts no other', limits: fixedWindow('1/10s'), blockMs: DAY, steps: [
    {},
    { do: 'block', by: 5000 },
    { do: 'block', by: 100 },
    { wait: 10_000, blocked: 5000 },
    { at: 9999, wait: 1 },
  ] },
  { name: 'a limit that is left alone is read, but not checked or charged', limits: [fixedWindow('1/minute'), concurrency(1)], steps: [
    { leave: [1], left: [0, 1] },
    { leave: [0], left: [0, 0] },
    { leave: [0, 1], left: [0, 0] },
  ] },
  { name: 'a limit keeps its usage when others come and go beside it', limits: [fixedWindow('5/hour'), slidingLog('5/minute')], steps: [
    { grant: 'a', cost: 2, left: [3, 3] },
    { limits: [slidingLog('5/day'), tokenBucket('5/day'), slidingLog('5/minute')], left: [4, 4, 2] },
    { limits: fixedWindow('5/hour'), left: 2 },
    { limits: [fixedWindow('5/hour'), slidingLog('5/minute')], do: 'adjust', grant: 'a', by: -1, left: [3, 3] },
    { limits: [slidingLog('5/minute'), slidingLog('5/day')], left: [2, 3] },
  ] },
  ...[fixedWindow('1000/month', { align: 'calendar' }), fixedWindow('1000/day'), slidingWindow('1000/day'), slidingLog('1000/day'), tokenBucket('1000/day')].flatMap((limit, at): Case[] => [
    { name: `${limit.algorithm}${at ? '' : ' by the calendar'} refunds nothing from before a reset`, limits: limit, steps: [
      { grant: 'old', cost: 900 },
      { do: 'reset' },
      { grant: 'new', cost: 800 },
      { do: 'adjust', grant: 'old', by: -890, left: 200 },
      { do: 'adjust', grant: 'new', by: -100, left: 300 },
      { do: 'reset' },
      { cost: 500 },
      { do: 'adjust', grant: 'new', by: -100, left: 500 },
    ] },
  ]),
  { name: 'pending charges count, but start no block until they are final', limits: fixedWindow('4/hour'), blockMs: DAY, steps: [
    { pending: 'others' },
    { pending: 'own', grant: 'a', cost: 2 },
    { pending: 'own', grant: 'b', left: 0 },
    { pending: 'others', wait: 3_600_000, isPending: true },
    { do: 'confirm', grant: 'a' },
    { pending: 'others', wait: 3_600_000, isPending: true },
    { pending: 'others', cost: 2, wait: 3_600_000, blocked: DAY, starts: true },
  ] },
  { name: 'a correction is pending while its charge is', limits: fixedWindow('10/hour'), steps: [
    { pending: 'others', cost: 4 },
    { pending: 'own', grant: 'a', cost: 4 },
    { do: 'adjust', grant: 'a', by: -3, left: 5 },
    { pending: 'others', cost: 7, wait: 3_600_000 },
    { do: 'adjust', grant: 'a', by: 20, left: 0 },
    { pending: 'others', cost: 6, wait: 3_600_000, isPending: true },
    { do: 'confirm', grant: 'a' },
    { pending: 'others', wait: 3_600_000 },
  ] },
  { name: 'a pending charge excuses nothing once it has lapsed or been reset', limits: slidingLog('2/10s'), steps: [
    { pending: 'own' },
    { at: 5000, pending: 'others' },
    { at: 10_000, pending: 'others', left: 0 },
    { pending: 'others', wait: 5000 },
    { at: 15_000, pending: 'own' },
    { do: 'reset' },
    { pending: 'others', cost: 2 },
    { pending: 'others', wait: 10_000 },
  ] },
  { name: 'a reset clears counts and block, for one key', limits: [slidingLog('5/minute'), tokenBucket('5/hour')], steps: [
    { cost: 3, left: [2, 2] },
    { key: 'other', left: [4, 4] },
    { do: 'block', by: 5000 },
    { blocked: 5000, left: [2, 2] },
    { do: 'reset' },
    { left: [4, 4] },
    { key: 'other', left: [3, 3] },
  ] },
];
