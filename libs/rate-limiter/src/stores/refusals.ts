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
 * a cost that could never fit, nor usage that is still pending. The cooldown lasts until the limits have
 * room again. Without it, a block of 10 s under a limit of 5 an hour would start anew with each retry.
 */
export function cooldownFor(
  { blockMs, limits, amounts }: Claim,
  readings: readonly Reading[],
): number {
  if (blockMs === 0 || limits.some(({ maxCharge }, at) => (amounts[at] ?? -1) > maxCharge)) {
    return 0;
  }
  const spent = readings.filter(({ waitMs }) => waitMs > 0 && waitMs < Infinity);
  if (spent.every(({ isPending }) => isPending)) return 0;
  return Math.max(...spent.map(({ waitMs }) => waitMs));
}
