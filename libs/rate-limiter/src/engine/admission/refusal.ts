import type { Demand } from '../policy/applied-policy.js';
import type { PolicyClaim, Decision } from '../safe-store.js';
import type { Rejection, RejectionReason } from './lease.js';

/** The longest retry time that pending charges alone may cause. */
export const MAX_PENDING_WAIT_MS = 60_000;

/** What stands in one ticket's way. */
export interface Refusal {
  readonly reason: RejectionReason;
  readonly rejectedBy: string | undefined;
  /** The longest wait that is known, or 0. */
  readonly waitMs: number;
  /** The part of that wait which no pending refund could shorten. */
  readonly certainMs: number;
  /** Whether the limits will have room once `waitMs` has passed. */
  readonly isTimed: boolean;
  /** Whether waiters may take that room first. */
  readonly isContested: boolean;
  /** Whether the key is blocked by a pause. */
  readonly isPaused?: boolean | undefined;
}

/** A refusal that says nothing of when it ends. */
export function untimed(reason: RejectionReason, rejectedBy?: string): Refusal {
  return { reason, rejectedBy, waitMs: 0, certainMs: 0, isTimed: false, isContested: false };
}

/** Reads the store's answer to a claim. Undefined if nothing stands in its way. */
export function refusalOf(claim: PolicyClaim, answer: Decision): Refusal | undefined {
  if (answer.status === 'storeDown') return untimed('storeDown');
  if (answer.status !== 'refused') return undefined;
  const { readings, blockedMs, isPaused, startedBlock, ahead } = answer;
  let longest = -1;
  let rejectedBy: string | undefined;
  let reason: RejectionReason = 'limit';
  let certainMs = blockedMs;
  let isTimed = true;
  for (let at = 0; at < readings.length; at++) {
    const { waitMs, isPending } = readings[at]!;
    if (waitMs === 0) continue;
    const limit = claim.limits[at]!;
    if (claim.amounts[at]! > limit.maxCharge) return untimed('tooCostly', limit.name);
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
    isContested: ahead > 0 && blockedMs === 0,
    isPaused,
  };
}

/** An override's refusal is certain only until it ends. So a call may wait for that, even if it costs too much. */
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

/** What a call is told of a refusal that is its only one. */
export function rejectionOf({ reason, rejectedBy, isTimed, waitMs }: Refusal): Rejection {
  return { reason, rejectedBy, retryAfterMs: isTimed ? waitMs : undefined };
}

/** A cost that can never pass comes first, then the longest known wait. */
export function severityOf({ reason, waitMs }: Refusal): number {
  return reason === 'tooCostly' ? Infinity : waitMs;
}
