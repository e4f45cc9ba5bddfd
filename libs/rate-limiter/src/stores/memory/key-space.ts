// Two things keep a memory store bounded, and both work in slices so that neither stalls the process.
//
// - The sweep drops expired rows. One timer serves the whole store, and is set for the earliest expiry.
// - Eviction makes room in a store that has `maxKeys` counts. Expired rows go first, and then live ones by
//   `Tier`. Held permits are never evicted.
import type { Clock } from '../../engine/clock.js';
import { Channel } from '../../engine/report/events.js';
import type { Scope } from '../../engine/store.js';
import { ScopeCounts } from './scope-counts.js';
import { Tier, type Host, type Shard } from './shard.js';

const SWEEP_GAP_MS = 1000;
/** Counts dropped in one go, by the sweep or to make room: well under a millisecond's work. */
const SLICE = 500;

/** All counts of a memory store, by scope. */
export class KeySpace implements Host {
  size = 0;
  readonly shardCount: number;
  /** How many live counts each eviction dropped. */
  readonly evictions = new Channel<number>();
  private readonly scopes = new Map<string, ScopeCounts>();
  private lastScope: ScopeCounts | undefined;
  /** The size up to which the store may grow before `makeRoomFor` has to be called again. */
  private allowedSize = 0;
  private sweepAt = Infinity;
  private cancelSweep: (() => void) | undefined;

  constructor(
    readonly clock: Clock,
    private readonly maxKeys: number,
  ) {
    // Growing one table of a million rows would stall the process for tens of milliseconds.
    this.shardCount = maxKeys > 50_000 ? 64 : 1;
  }

  of({ id }: Scope): ScopeCounts {
    if (this.lastScope?.id === id) return this.lastScope;
    let counts = this.scopes.get(id);
    if (!counts) this.scopes.set(id, (counts = new ScopeCounts(this, id)));
    return (this.lastScope = counts);
  }

  hasRoomFor(counts: number): boolean {
    return this.size + counts <= this.allowedSize;
  }

  sweepSoonAfter(delayMs: number): void {
    this.sweepIn(Math.max(SWEEP_GAP_MS, delayMs));
  }

  /**
   * Says whether `counts` more fit, after evicting if need be. Evicting moves the cursors.
   *
   * Room is granted a slice at a time, also while the store is far from full, so that V8 has seen the
   * callers take this branch. Otherwise the first eviction would deoptimize them, which takes 4 ms or more
   * if it comes just after a full garbage collection.
   */
  makeRoomFor(counts: number): boolean {
    if (this.size + counts > this.maxKeys) this.evictFor(counts);
    this.allowedSize = Math.min(this.maxKeys, this.size + counts + SLICE);
    return this.hasRoomFor(counts);
  }

  clear(): void {
    this.scopes.clear();
    this.lastScope = undefined;
    this.size = 0;
    this.stopSweeping();
  }

  stopSweeping(): void {
    this.cancelSweep?.();
    this.sweepAt = Infinity;
  }

  /** A big store frees up to a slice more than is needed, so that one search serves many insertions. */
  private evictFor(counts: number): void {
    const needed = this.maxKeys - counts;
    const target = needed - Math.min(SLICE, Math.floor(this.maxKeys / 10_000) * 40);
    const shards = this.shards();
    const now = this.clock.now();
    for (const shard of shards) {
      if (this.size > target && shard.earliestExpiry <= now) {
        shard.dropExpired(now, this.size - SLICE);
      }
    }
    const before = this.size;
    for (const tier of [Tier.ordinary, Tier.rejected, Tier.blocked]) {
      if (tier !== Tier.ordinary && this.size <= needed) break;
      // Taking from the fullest shard first leaves other policies alone when one is flooded.
      shards.sort((a, b) => b.tiers[tier]! - a.tiers[tier]!);
      for (const shard of shards) shard.evict(tier, target);
    }
    if (this.size < before) this.evictions.emit(before - this.size);
  }

  private sweepIn(delayMs: number): void {
    const at = this.clock.now() + delayMs;
    if (at >= this.sweepAt) return;
    this.cancelSweep?.();
    this.sweepAt = at;
    this.cancelSweep = this.clock.schedule(delayMs, () => this.sweep());
  }

  private sweep(): void {
    this.sweepAt = Infinity;
    const now = this.clock.now();
    let budget = SLICE;
    let nextInMs = Infinity;
    for (const shard of this.shards()) {
      if (shard.earliestExpiry <= now) {
        if (budget <= 0) return this.sweepIn(0);
        const before = this.size;
        shard.dropExpired(now, before - SLICE);
        // Looking at a row costs about a fiftieth of dropping one.
        budget -= before - this.size + shard.size / 50;
        if (shard.earliestExpiry <= now) return this.sweepIn(0);
      }
      nextInMs = Math.min(nextInMs, shard.earliestExpiry - now);
    }
    for (const counts of this.scopes.values()) counts.dropEmpty();
    this.sweepSoonAfter(nextInMs);
  }

  private shards(): Shard[] {
    return [...this.scopes.values()]
      .flatMap(({ tables }) => tables)
      .flatMap(({ shards }) => shards.filter((shard) => shard !== undefined));
  }
}
