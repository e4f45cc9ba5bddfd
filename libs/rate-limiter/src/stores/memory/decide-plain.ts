import type { Answer, Claim } from '../../engine/store.js';
import type { Receipt, Tally } from './receipt.js';
import type { ScopeCounts } from './scope-counts.js';
import { Tier } from './shard.js';
import { keepUntil, type TableHost } from './table.js';

/**
 * The usual call in a straight line, which saves a fifth of a decision's time: one window or token
 * bucket, for a key that has a row of just that, with no block, queue or pending charge to mind.
 * Undefined for any other call.
 */
export function decidePlain(
  host: TableHost,
  scope: ScopeCounts,
  claim: Claim,
  now: number,
): Answer<Receipt> | undefined {
  const { limits, amounts } = claim;
  const limit = limits[0];
  const amount = amounts[0];
  if (limits.length !== 1 || !amount || amount > limit!.maxCharge || limit!.paced) return undefined;
  if (scope.blocks || claim.blockMs > 0 || claim.pending !== 'none' || claim.place) {
    return undefined;
  }
  const { layout } = scope.rows.placementOf(limits);
  const column = layout.columns[0];
  const row = column && scope.rows.find(claim.key);
  if (!row || row.layout !== layout.text) return undefined;

  const { algorithm } = column;
  const { capacity } = limit!;
  const time = column.calendar ? host.clock.wallTime() : now;
  const used = row.enter(column).expiresAt > time ? algorithm.inUse(row, limit!, time) : 0;
  if (used + amount > capacity) {
    if (algorithm.hasOldRate?.(row, limit!)) return undefined;
    row.tier = Tier.rejected;
    const waitMs = algorithm.timeUntil(row, limit!, time, capacity - amount);
    const resetMs = algorithm.timeUntil(row, limit!, time, Math.min(used, capacity) - 1);
    const tally: Tally = {
      used,
      resetMs,
      waitMs,
      isPending: false,
      expiresAt: 0,
      share: undefined,
    };
    const readings = [tally];
    return {
      status: 'refused',
      readings,
      blockedMs: 0,
      startedBlock: false,
      ahead: 0,
      hasTooManyShapes: false,
    };
  }
  if (row.rowExpiresAt <= now) row.tier = Tier.ordinary;
  const expiresAt = algorithm.charge(row, limit!, time, used, amount, claim.calendars?.[0]);
  keepUntil(host, row, now + row.expiresAt - time + limit!.shortestPeriod, now);
  const resetMs = algorithm.timeUntil(row, limit!, time, used + amount - 1);
  const readings = [
    { used: used + amount, resetMs, waitMs: 0, isPending: false, expiresAt, share: undefined },
  ];
  const receipt = {
    scope,
    serial: row.serial,
    chargedAt: now,
    tallies: readings,
    pending: undefined,
  };
  return { status: 'charged', readings, delayMs: 0, receipt };
}
