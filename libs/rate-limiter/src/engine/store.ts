// The contract between the engine and a store. The engine sends a `Claim` for each policy of a call, and
// the store charges all of them or none. A store knows nothing of costs, users or queues: only of keys,
// limits and amounts. Each charge comes with a receipt, which the engine hands back to correct or end it.

import type { Calendars } from '../limits/calendar.js';
import type { Amounts } from '../limits/limit-set.js';
import type { Limit } from '../limits/limit.js';
import type { Clock } from './clock.js';
import type { MaybePromise } from './maybe-promise.js';

/** The most windows and buckets of different shapes that one key has in use under one policy. */
export const MAX_SHAPES = 100;

/** A family of keys: those of one kind, under one policy and perhaps one route. */
export interface Scope {
  /** Unique to the scope, and plain ASCII without braces. */
  readonly id: string;
  /** Identities may be secret or personal: a shared store must not keep them in the clear. */
  readonly kind: 'address' | 'identity' | 'shared';
}

/** Whose counts are meant. */
export interface Owner {
  readonly scope: Scope;
  /** At most 44 characters. */
  readonly key: string;
}

/** What one policy asks of a store for one call. */
export interface Claim extends Owner {
  /** Equal limits mostly come as the very same list, so a store can cache on it. */
  readonly limits: readonly Limit[];
  /** What to take from each limit. One with `null` is read, but not checked or charged. */
  readonly amounts: Amounts;
  /** For each limit that `hasCalendar`, where this owner's periods lie. */
  readonly calendars?: Calendars | undefined;
  /** How far ahead a leaky bucket may book a turn. If its next is later, the wait is until that turn. */
  readonly maxDelayMs: number;
  /** A shadow claim that is refused stops no other claim. */
  readonly shadow: boolean;
  /**
   * If not 0, a refusal by a window or bucket blocks the key for so long, unless only pending
   * charges cause it or an amount could never fit. Then, and if the key was blocked already, no
   * block starts until that refusal's wait has passed or a window or bucket has been charged.
   */
  readonly blockMs: number;
  /** Whose charges may yet be refunded: nobody's, other calls', or also this one's until `confirm`. */
  readonly pending: 'none' | 'others' | 'own';
  /** Set if the claim has to let the waiters of other processes go first. */
  readonly place: Place | undefined;
}

/**
 * A claim's queue position among the processes that wait for its key (see `stand`). Another process is ahead
 * if its priority is higher, or the same and it has waited longer.
 */
export interface Place {
  readonly process: string;
  readonly priority: number;
  /** Undefined for a call that has just come, and so is behind all who wait at its priority. */
  readonly waitedMs: number | undefined;
}

/** The heartbeat TTL of a queue position: how long a process keeps it without calling `stand` again. */
export interface Stay {
  readonly forMs: number;
  /** The most that is left of `forMs` once the position has held back a claim that fits. */
  readonly graceMs: number;
}

/** The state of one limit after a call. */
export interface Reading {
  /** Permits in use. More than the capacity after a settlement, a `record` or a lowered limit. */
  readonly used: number;
  /** Time until more permits are left than now. 0 if none is in use or time frees none. */
  readonly resetMs: number;
  /** Time until the amount fits: 0 if it does, `Infinity` if time alone won't help. */
  readonly waitMs: number;
  /** Whether the amount would fit but for pending charges. */
  readonly isPending: boolean;
}

/** A store's answer to one claim. `readings` has one for each of its limits. */
export type Answer<Receipt = unknown> = Charged<Receipt> | Fits | Refused;

/** The claim's amounts were taken. */
export interface Charged<Receipt = unknown> {
  readonly status: 'charged';
  readonly readings: readonly Reading[];
  /** Time until the turn that a leaky bucket booked. */
  readonly delayMs: number;
  /** Names the charge to the store that made it. Nothing else reads it. */
  readonly receipt: Receipt;
}

/** The claim could have been charged, but it was a peek or another claim was refused. */
export interface Fits {
  readonly status: 'fits';
  readonly readings: readonly Reading[];
}

/** A limit, a block or a waiter stands in the claim's way. */
export interface Refused {
  readonly status: 'refused';
  readonly readings: readonly Reading[];
  /** What is left of the key's block. */
  readonly blockedMs: number;
  /** Whether that block is a pause, which calls may wait out. */
  readonly isPaused?: boolean;
  /** Whether this claim started that block. */
  readonly startedBlock: boolean;
  /** How many processes wait ahead of the claim's `place`. */
  readonly ahead: number;
  /** Whether a charge would give the key more than 100 shapes, not counting processes' own. */
  readonly hasTooManyShapes: boolean;
}

/** A store's answer to a correction. */
export interface Adjusted<Receipt = unknown> {
  readonly readings: readonly Reading[];
  readonly blockedMs: number;
  readonly isPaused?: boolean;
  /** For what was added. */
  readonly receipt: Receipt;
}

/** A store's answer to `alert`. */
export interface Alerted {
  /** For a limit with alerts, `used` is its final usage. */
  readonly readings: readonly Reading[];
  /** For each limit, the highest alert `mark` that its window had reached before, or 0. */
  readonly marks: readonly number[];
}

/**
 * Where counts live. A rejection is a value: a method throws only on a fault, and then the
 * policy's `onStoreFailure` applies. A call that throws counts as not made, and may be made again,
 * unless its `StoreFault` says more. Calls take effect in the order they were made.
 */
export interface RateLimitStore<Receipt = unknown> {
  /** Times the waiters of this process. */
  readonly clock: Clock;
  /** Charges all claims or none. No two of them have the same scope. */
  acquire(claims: readonly Claim[]): MaybePromise<Answer<Receipt>[]>;
  /** Answers and starts blocks as `acquire` would, but charges nothing. */
  peek(claims: readonly Claim[]): MaybePromise<Answer<Receipt>[]>;
  /**
   * Corrects a charge by one amount for each limit, 0 for concurrency. More is charged now, even
   * past the limit, and is pending while the charge is. Less goes back to the charge, unless that
   * has expired or the key has been reset since.
   */
  adjust(
    claim: Claim,
    receipt: Receipt,
    amounts: readonly number[],
  ): MaybePromise<Adjusted<Receipt>>;
  /**
   * Charges a claim whatever its limits and its key's block say. With `expiresInMs`, the claim is for
   * earlier use of one limit, all of which comes back after that time. Without this method, what is
   * admitted in an outage is never charged.
   */
  record?(claim: Claim, expiresInMs?: number): MaybePromise<Adjusted<Receipt>>;
  /** Frees the concurrency permits of a charge. Called again only if it throws. */
  release(claim: Claim, receipt: Receipt): MaybePromise<void>;
  /** Makes a pending charge final. A store without it has no pending charges. */
  confirm?(claim: Claim, receipt: Receipt): MaybePromise<void>;
  /**
   * Notes that the process of the claim's `place` has a waiter for its key, or with no `stay` that
   * it has none. Without it, queues keep their order within each process only.
   */
  stand?(claim: Claim, stay?: Stay): MaybePromise<void>;
  /**
   * Refuses the owner's claims until `durationMs` have passed, and lets none start another block for
   * `cooldownMs`. Neither time is ever shortened. While a pause lasts, the key's block counts as one.
   */
  block(
    owner: Owner,
    durationMs: number,
    cooldownMs?: number,
    isPause?: boolean,
  ): MaybePromise<unknown>;
  /** Ends the owner's block. Until it would have ended, or a window or bucket is charged, none starts. */
  unblock(owner: Owner): MaybePromise<unknown>;
  /**
   * Raises the mark of each open window to that of the highest of its `alerts` that final usage has
   * reached. A mark ends with its window, or a reset. Without it, no `onAlert` runs.
   */
  alert?(claim: Claim): MaybePromise<Alerted>;
  /** Forgets the owner's block, windows and buckets. Held permits stay held. */
  reset(owner: Owner): MaybePromise<unknown>;
  /** Proves with a write that the store works, or throws. */
  probe?(): MaybePromise<void>;
  /** Called as each app that uses the store starts. */
  open?(): MaybePromise<void>;
  /** Called as each app that opened the store shuts down. */
  close?(): MaybePromise<void>;
}

/** A fault that will pass, such as a lost connection. What it held up is tried again without end. */
export class StoreFault extends Error {
  override readonly name = 'StoreFault';
  // Private at run time, as a fault is given to event listeners and an answer may hold keys.
  readonly #late: Promise<unknown> | undefined;
  /** Whether the store still serves other keys. */
  readonly isOfKey: boolean;

  /** `late` is for a call that may have been made: it gives the call's result, or else rejects. */
  constructor(message: string, { late, isOfKey = false }: StoreFaultOptions = {}) {
    super(message);
    this.isOfKey = isOfKey;
    this.#late = late;
    late?.catch(() => {});
  }

  get late(): Promise<unknown> | undefined {
    return this.#late;
  }
}

interface StoreFaultOptions {
  late?: Promise<unknown> | undefined;
  isOfKey?: boolean;
}

/** The result that a failed call may yet have. */
export function lateResultOf<T>(error: unknown): Promise<T> | undefined {
  return error instanceof StoreFault ? (error.late as Promise<T> | undefined) : undefined;
}

/** Whether a claim takes from a window or bucket. */
export function chargesRates({ limits, amounts }: Claim): boolean {
  return limits.some(({ held }, at) => !held && amounts[at] !== null);
}

/** Whether a claim takes from a concurrency limit. */
export function takesPermits({ limits, amounts }: Claim): boolean {
  for (let at = 0; at < limits.length; at++) if (limits[at]!.held && amounts[at]) return true;
  return false;
}

/** The amounts for `adjust` that undo all of a claim's charge. */
export function refundOf({ limits, amounts }: Claim): number[] {
  return limits.map(({ held }, at) => (held ? 0 : 0 - (amounts[at] ?? 0)));
}

/** Text that is unique to an owner. */
export function idOf({ scope, key }: Owner): string {
  return `${scope.id}:${key}`;
}
