import type { Clock } from '../../engine/clock.js';
import { Channel } from '../../engine/report/events.js';
import type { Scope } from '../../engine/store.js';
import { ScopeCounts } from './scope-counts.js';
import { Tier, type Shard } from './shard.js';
import type { TableHost } from './table.js';

const SWEEP_GAP_MS = 1000;
/** Counts dropped in one go, by the sweep or to make room: well under a millisecond's work. */
const SLICE = 500;

/** All counts of a memory store. It keeps their number bounded: by a sweep, and by eviction. */
export class KeySpace implements TableHost {
  size = 0;
  readonly shardCount: number;
  /** How many live counts each eviction dropped. */
  readonly evictions = new Channel<number>();
  private readonly scopes = new Map<string, ScopeCounts>();
  private lastScope: ScopeCounts | undefined;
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
    return this.size + counts <= this.maxKeys;
  }

  sweepSoonAfter(delayMs: number): void {
    this.sweepIn(Math.max(SWEEP_GAP_MS, delayMs));
  }

  /**
   * Drops expired rows, then live ones by tier, and says whether `counts` more now fit. A big store
   * frees a whole slice, so that the search is paid for once in many insertions. Moves cursors.
   */
  makeRoomFor(counts: number): boolean {
    const spare = Math.min(SLICE, Math.floor(this.maxKeys / 10_000) * 40);
    const excess = () => this.size + counts + spare - this.maxKeys;
    const shards = this.shards();
    const now = this.clock.now();
    for (const shard of shards) {
      if (excess() > 0 && shard.earliestExpiry <= now) this.size -= shard.dropExpired(now, SLICE);
    }
    const before = this.size;
    for (const tier of [Tier.ordinary, Tier.rejected, Tier.blocked]) {
      if (tier !== Tier.ordinary && this.hasRoomFor(counts)) break;
      // Taking from the fullest first leaves other policies alone when one is flooded.
      shards.sort((a, b) => b.tiers[tier]! - a.tiers[tier]!);
      for (const shard of shards) if (excess() > 0) this.size -= shard.evict(tier, excess());
    }
    if (this.size < before) this.evictions.emit(before - this.size);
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
        const dropped = shard.dropExpired(now, SLICE);
        this.size -= dropped;
        // Looking at a row costs about a fiftieth of dropping one.
        budget -= dropped + shard.size / 50;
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
