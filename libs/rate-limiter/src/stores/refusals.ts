// The rules about a refusal that the memory store and the fail-over's local fallback have in common.
import type { Claim, Reading, Refused } from '../engine/store.js';

/** A refusal by the limits, and by the key's block if it has one. */
export function refusalOf(readings: readonly Reading[], blockedMs = 0, isPaused = false): Refused {
  return {
    status: 'refused',
    readings,
    blockedMs,
    isPaused,
    startedBlock: false,
    ahead: 0,
    hasTooManyShapes: false,
  };
}

/**
 * The cooldown that goes with a refusal's block, or 0 if the refusal deserves no block.
 *
 * Only a window or bucket that is really spent deserves one. A full concurrency limit doesn't, nor does
 * a cost that could never fit, nor usage that is pending or `isDoubtful`. The cooldown lasts until the
 * limits have room again. Without it, a block of 10 s under a limit of 5 an hour would start anew with
 * each retry.
 */
export function cooldownFor(
  { blockMs, limits, amounts }: Claim,
  readings: readonly Reading[],
  isDoubtful?: (at: number) => boolean,
): number {
  if (blockMs === 0 || limits.some(({ maxCharge }, at) => (amounts[at] ?? -1) > maxCharge)) {
    return 0;
  }
  const waits = readings.map(({ waitMs }) => (waitMs < Infinity ? waitMs : 0));
  const isSpent = ({ isPending }: Reading, at: number) =>
    waits[at]! > 0 && !isPending && !isDoubtful?.(at);
  return readings.some(isSpent) ? Math.max(...waits) : 0;
}
