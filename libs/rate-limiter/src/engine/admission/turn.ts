import { leakyBucket } from '../../limits/algorithms/leaky-bucket.js';
import type { Decision, PolicyClaim } from '../safe-store.js';
import type { Reading, Refused } from '../store.js';

/** Time until all leaky buckets of a claim have their next turn, by an answer that charged nothing. */
export function timeToTurn({ limits, amounts }: PolicyClaim, { readings }: Decision): number {
  const times = readings.map(({ used, resetMs, waitMs }, at) => {
    const limit = limits[at]!;
    if (!limit.paced || amounts[at] === null || used === 0 || waitMs === Infinity) return 0;
    return waitMs || leakyBucket.timeToExpiry(limit, used, resetMs);
  });
  return Math.max(0, ...times);
}

/**
 * An answer that charged nothing, as a call that can wait for its turn reads it. A turn that is near
 * enough to book still has to be waited for. But beside a block or a spent window, the turn
 * doesn't matter.
 */
export function withTurn(claim: PolicyClaim, answer: Decision, turnInMs: number): Decision {
  const { limits } = claim;
  const isSpent = ({ waitMs }: Reading, at: number) =>
    waitMs > 0 && !limits[at]!.paced && !limits[at]!.held;
  const isBlocked = answer.status === 'refused' && answer.blockedMs > 0 && !answer.isPaused;
  const waitMs = isBlocked || answer.readings.some(isSpent) ? 0 : turnInMs;
  const readings = answer.readings.map((reading, at) =>
    limits[at]!.paced && reading.used > 0 && reading.waitMs < Infinity
      ? { ...reading, waitMs }
      : reading,
  );
  return { ...NO_OTHER_CAUSE, ...answer, status: 'refused', readings };
}

const NO_OTHER_CAUSE: Omit<Refused, 'status' | 'readings'> = {
  blockedMs: 0,
  startedBlock: false,
  ahead: 0,
  hasTooManyShapes: false,
};
