// A refusal is what stands in one ticket's way after one answer of the store. It is not yet a
// rejection: the call may wait until the refusal has ended, or its policy may be in shadow.

import type { Demand } from '../policy/applied-policy.js';
import type { PolicyClaim, Decision } from '../safe-store.js';
import type { Rejection, RejectionReason } from './lease.js';

/** The longest retry time that pending charges alone may cause. */
export const MAX_PENDING_WAIT_MS = 60_000;

export interface Refusal {
  readonly reason: RejectionReason;
  readonly rejectedBy: string | undefined;
  /** The longest wait that is known, or 0. */
  readonly waitMs: number;
  /** The part of that wait which no refund of a pending charge could shorten. */
  readonly certainMs: number;
  /** Whether the limits will have room once `waitMs` has passed. A full concurrency limit may not. */
  readonly isTimed: boolean;
  /** Whether waiters may take that room first, so that a retry can't count on it. */
  readonly isContested: boolean;
  /** Whether this refusal has begun the key's block. */
  readonly startedBlock: boolean;
  /** Whether the key is blocked by a pause, which a queue waits out. */
  readonly isPaused: boolean;
  /** How many other processes have a waiter ahead of the call. */
  readonly ahead: number;
  /** Whether any waiter is ahead of the call, in this process or another. */
  readonly isBehind: boolean;
  /** Time until the policy's leaky bucket has its next turn, or 0. */
  readonly turnInMs: number;
}

/** A refusal that says nothing of when it ends. */
export function untimed(reason: RejectionReason, rejectedBy?: string): Refusal {
  return {
    reason,
    rejectedBy,
    waitMs: 0,
    certainMs: 0,
    isTimed: false,
    isContested: false,
    startedBlock: false,
    isPaused: false,
    ahead: 0,
    isBehind: false,
    turnInMs: 0,
  };
}

/** Reads the store's answer to a claim. Undefined if nothing stands in the claim's way. */
export function refusalOf(claim: PolicyClaim, answer: Decision, turnInMs = 0): Refusal | undefined {
  if (answer.status === 'storeDown') return untimed('storeDown');
  if (answer.status !== 'refused') return undefined;
  const { readings, blockedMs, isPaused = false, startedBlock, ahead } = answer;
  const isBehind = ahead > 0;
  let longest = -1;
  let rejectedBy: string | undefined;
  let reason: RejectionReason = 'limit';
  let certainMs = blockedMs;
  let isTimed = true;
  for (let at = 0; at < readings.length; at++) {
    const { waitMs, isPending } = readings[at]!;
    if (waitMs === 0) continue;
    const limit = claim.limits[at]!;
    if (claim.amounts[at]! > limit.maxCharge) {
      return { ...untimed('tooCostly', limit.name), ahead, isBehind, turnInMs };
    }
    const knownMs = waitMs > (isPending ? MAX_PENDING_WAIT_MS : Number.MAX_VALUE) ? 0 : waitMs;
    if (knownMs === 0) isTimed = false;
    if (!isPending) certainMs = Math.max(certainMs, knownMs);
    if (knownMs <= longest) continue;
    longest = knownMs;
    rejectedBy = limit.name;
    reason = limit.paced && claim.shadow && claim.maxDelayMs > 0 ? 'queueFull' : 'limit';
  }
  const waitMs = Math.max(longest, blockedMs);
  return {
    reason: blockedMs > 0 && !startedBlock ? 'blocked' : reason,
    rejectedBy,
    waitMs,
    certainMs,
    isTimed: isTimed && waitMs > 0,
    // A block turns all waiters away.
    isContested: isBehind && blockedMs === 0,
    startedBlock,
    isPaused,
    ahead,
    isBehind,
    turnInMs,
  };
}

/**
 * A refusal under an override is certain only until the override ends. So a call of cost 5 may wait
 * while a limit of 100 is overridden to 0, though it is too costly for the moment.
 */
export function untilOverrideEnds(
  refusal: Refusal,
  { base, amounts }: Demand,
  blockedMs: number,
  now: number,
): Refusal {
  const leftMs = Math.max(1, base!.overrideEndsAt - now, blockedMs);
  if (refusal.reason !== 'tooCostly') {
    return { ...refusal, certainMs: Math.min(refusal.certainMs, leftMs) };
  }
  if (base!.limits.all.some(({ maxCharge }, at) => amounts[at]! > maxCharge)) return refusal;
  const reason = blockedMs > 0 ? 'blocked' : 'limit';
  return { ...refusal, reason, waitMs: leftMs, certainMs: leftMs, isTimed: true };
}

/** What a call is told if this refusal is its only one. */
export function rejectionOf({ reason, rejectedBy, isTimed, waitMs }: Refusal): Rejection {
  return { reason, rejectedBy, retryAfterMs: isTimed ? waitMs : undefined };
}

/** Ranks refusals: a cost that can never pass comes first, then the longest known wait. */
export function severityOf({ reason, waitMs }: Refusal): number {
  return reason === 'tooCostly' ? Infinity : waitMs;
}
