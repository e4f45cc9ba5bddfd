import type { Answer, Claim } from '../../engine/store.js';
import { refusalOf } from '../refusals.js';
import { tallyOf, type Receipt } from './receipt.js';
import type { ScopeCounts } from './scope-counts.js';
import { Tier } from './shard.js';

/**
 * A short cut that gives the same answers as `ScopeCounts.read` and `charge`. Without it, a decision
 * on one key takes a quarter longer. It takes the usual call: one window or token bucket, for a key whose
 * row has just that limit, with no block, queue or pending charge to mind. Undefined for any other call.
 */
export function decidePlain(
  scope: ScopeCounts,
  claim: Claim,
  now: number,
): Answer<Receipt> | undefined {
  const limit = claim.limits[0]!;
  const amount = claim.amounts[0];
  if (claim.limits.length !== 1 || !amount || amount > limit.maxCharge || limit.paced) return;
  if (scope.blocks || claim.blockMs > 0 || claim.pending !== 'none' || claim.place) return;
  const { layout } = scope.rows.placementOf(claim.limits);
  const column = layout.columns[0];
  const row = column && scope.rows.find(claim.key);
  if (!row || row.layout !== layout.text) return;

  const { algorithm } = column;
  const { capacity } = limit;
  const time = column.calendar ? scope.host.clock.wallTime() : now;
  const used = row.enter(column).expiresAt > time ? algorithm.inUse(row, limit, time) : 0;
  if (used + amount > capacity) {
    if (algorithm.hasOldRate?.(row, limit)) return;
    row.tier = Tier.rejected;
    const tally = tallyOf(used, algorithm.timeUntil(row, limit, time, capacity - amount), false);
    tally.resetMs = algorithm.timeUntil(row, limit, time, Math.min(used, capacity) - 1);
    return refusalOf([tally]);
  }
  if (row.rowExpiresAt <= now) row.tier = Tier.ordinary;
  const tally = tallyOf(used + amount, 0, false);
  tally.expiresAt = algorithm.charge(row, limit, time, used, amount, claim.calendars?.[0]);
  tally.resetMs = algorithm.timeUntil(row, limit, time, used + amount - 1);
  row.keepUntil(now + row.expiresAt - time + limit.shortestPeriod, now);
  const readings = [tally];
  const receipt = { scope, serial: row.serial, chargedAt: now, readings, pending: undefined };
  return { status: 'charged', readings, delayMs: 0, receipt };
}
