import type { LimitSet } from '../../limits/limit-set.js';
import type { Limit } from '../../limits/limit.js';
import type { Demand } from '../policy/applied-policy.js';
import type { Policy } from '../policy/policy.js';
import type { Reading } from '../store.js';
import type { Issuer } from './charge.js';
import type { Quota } from './lease.js';
import { MAX_PENDING_WAIT_MS } from './refusal.js';

/** What headers need of a ticket. */
export interface Counted {
  readonly policy: Policy;
  readonly demand: Demand;
  readonly issuer: Issuer;
  readonly readings: readonly Reading[];
  readonly blockedMs: number;
}

/** A store's readings as a client sees them. There are none for a call that was not counted. */
export function quotasOf(
  { all, shown }: LimitSet,
  readings: readonly Reading[],
  blockedMs: number,
): Quota[] {
  const quotas = new Array<Quota>(Math.min(shown.length, readings.length));
  for (let at = 0; at < readings.length; at++) {
    const quota = quotaOf(all[at]!, readings[at]!, blockedMs);
    if (at < shown.length) quotas[at] = quota;
    else {
      const scaled = quotas.find(({ name }) => name === quota.name)!;
      if (isTighter(quota, scaled)) Object.assign(scaled, quota, { limit: scaled.limit });
    }
  }
  return quotas;
}

export function quotaOf(limit: Limit, reading: Reading, blockedMs: number): Quota {
  const { name, allowance, window: windowMs, unit } = limit;
  const { used } = reading;
  const left = Math.max(0, allowance - used);
  const resetMs = reading.isPending
    ? Math.min(reading.resetMs, MAX_PENDING_WAIT_MS)
    : reading.resetMs;
  if (blockedMs === 0) {
    return { name, limit: allowance, remaining: left, used, resetMs, windowMs, unit };
  }
  return {
    name,
    limit: allowance,
    remaining: 0,
    used,
    resetMs: Math.max(blockedMs, left > 0 ? 0 : resetMs),
    windowMs,
    unit,
  };
}

/** The one with less left, or of equals the one that frees later. */
export function isTighter(quota: Quota, other: Quota): boolean {
  return quota.remaining === other.remaining
    ? quota.resetMs > other.resetMs
    : quota.remaining < other.remaining;
}

export function leastRemaining({ shown }: LimitSet, quotas: readonly Quota[]): number {
  let least = Infinity;
  quotas.forEach(({ remaining }, at) => {
    if (remaining < least && !shown[at]!.soft) least = remaining;
  });
  return least;
}
