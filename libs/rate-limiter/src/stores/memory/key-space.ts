import type { Clock } from '../../engine/clock.js';
import { Channel } from '../../engine/events.js';
import type { Scope } from '../../engine/store.js';
import type { Limit } from '../../limits/limit.js';
import { Rank, type Shard } from './shard.js';
import { Table } from './table.js';

const SWEEP_GAP_MS = 1000;
/** Rows dropped in one go, by the sweep or to make room: about a millisecond's work. */
const SLICE = 2000;
const BLOCKS = { id: 'block', algorithm: 'fixedWindow', segments: 0, calendar: false } as const;

/** The tables of one scope. */
export class ScopeTables {
  blocks: Table | undefined;
  readonly byLimit = new Map<string, Table>();

  constructor(private readonly shardCount: number) {}

  of(limit: Limit): Table {
    let table = this.byLimit.get(limit.id);
    if (!table) this.byLimit.set(limit.id, (table = new Table(limit, this.shardCount)));
    return table;
  }

  ofBlocks(): Table {
    return (this.blocks ??= new Table(BLOCKS, this.shardCount));
  }

  all(): Table[] {
    return [...this.byLimit.values(), ...(this.blocks ? [this.blocks] : [])];
  }
}

/** All rows of a memory store. It keeps their number bounded: by a sweep, and by eviction. */
export class KeySpace {
  size = 0;
  /** How many live rows each eviction dropped. */
  readonly evictions = new Channel<number>();
  private readonly scopes = new Map<string, ScopeTables>();
  private sweepAt = Infinity;
  private cancelSweep: (() => void) | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly maxKeys: number,
  ) {}

  of(scope: Scope): ScopeTables {
    let tables = this.scopes.get(scope.id);
    // A Map stalls the process while it rehashes, for some 40 ms at a million keys.
    if (!tables)
      this.scopes.set(scope.id, (tables = new ScopeTables(this.maxKeys > 50_000 ? 32 : 1)));
    return tables;
  }

  hasRoomFor(rows: number): boolean {
    return this.size + rows <= this.maxKeys;
  }

  insert(shard: Shard, key: string): void {
    shard.insert(key);
    this.size++;
  }

  remove(shard: Shard): void {
    shard.remove();
    this.size--;
  }

  /** Sees to it that the shard's current row is swept once it has expired. */
  track(shard: Shard, now: number): void {
    if (shard.expiresAt >= shard.earliestExpiry) return;
    shard.earliestExpiry = shard.expiresAt;
    this.sweepIn(Math.max(SWEEP_GAP_MS, shard.expiresAt - now));
  }

  /**
   * Drops expired rows, then live ones by rank, and says whether `rows` more now fit. A big store
   * frees a whole slice, so that the search is paid for once in many insertions. Moves cursors.
   */
  makeRoomFor(rows: number): boolean {
    const spare = Math.min(SLICE, Math.floor(this.maxKeys / 10_000) * 40);
    const excess = () => this.size + rows + spare - this.maxKeys;
    const shards = this.shards();
    for (const { shard, now } of shards) {
      if (excess() > 0 && shard.earliestExpiry <= now) this.size -= shard.dropExpired(now, SLICE);
    }
    const before = this.size;
    for (const rank of [Rank.ordinary, Rank.rejected, Rank.blocked]) {
      if (rank !== Rank.ordinary && this.hasRoomFor(rows)) break;
      // Taking from the fullest first leaves other policies alone when one is flooded.
      shards.sort((a, b) => b.shard.ranks[rank]! - a.shard.ranks[rank]!);
      for (const { shard } of shards) if (excess() > 0) this.size -= shard.evict(rank, excess());
    }
    if (this.size < before) this.evictions.emit(before - this.size);
    return this.hasRoomFor(rows);
  }

  clear(): void {
    this.scopes.clear();
    this.size = 0;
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
    let budget = SLICE;
    let nextInMs = Infinity;
    for (const { shard, now } of this.shards()) {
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
    this.dropEmptyTables();
    this.sweepIn(Math.max(SWEEP_GAP_MS, nextInMs));
  }

  private dropEmptyTables(): void {
    const isEmpty = (table: Table) => table.shards.every((shard) => !shard?.size);
    for (const tables of this.scopes.values()) {
      if (tables.blocks && isEmpty(tables.blocks)) tables.blocks = undefined;
      for (const [id, table] of tables.byLimit) if (isEmpty(table)) tables.byLimit.delete(id);
    }
  }

  /** Every shard, with the time on its table's clock. */
  private shards(): { shard: Shard; now: number }[] {
    const steady = this.clock.now();
    const wall = this.clock.wallTime();
    return [...this.scopes.values()]
      .flatMap((tables) => tables.all())
      .flatMap(({ shards, calendar }) =>
        shards
          .filter((shard) => shard !== undefined)
          .map((shard) => ({ shard, now: calendar ? wall : steady })),
      );
  }
}
