import type { Ticket } from '../admission/ticket.js';
import { idOf } from '../store.js';
import type { Turns } from './turns.js';

/**
 * The sleepers that keep their permits. Where permits are never free, one that gave them up each
 * time would never get to run. Kept permits lie idle, so few may do it at once.
 */
export class Keepers {
  private readonly buckets = new Set<Turns>();
  private readonly keptByPool = new Map<string, number>();

  /** Undefined if the bucket has a keeper, or half the pool is kept. Else a function that ends it. */
  add(bucket: Turns, { demand }: Ticket): (() => void) | undefined {
    const { buckets, keptByPool } = this;
    if (buckets.has(bucket)) return undefined;
    const at = demand.limits.all.findIndex(({ held }) => held);
    const pool = idOf(demand);
    const amount = demand.amounts[at]!;
    const kept = keptByPool.get(pool) ?? 0;
    if (kept > 0 && kept + amount > demand.limits.all[at]!.capacity / 2) return undefined;
    buckets.add(bucket);
    keptByPool.set(pool, kept + amount);
    return () => {
      buckets.delete(bucket);
      const left = (keptByPool.get(pool) ?? 0) - amount;
      if (left > 0) keptByPool.set(pool, left);
      else keptByPool.delete(pool);
    };
  }
}
