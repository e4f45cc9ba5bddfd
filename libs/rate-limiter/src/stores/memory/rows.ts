import { MAX_SHAPES } from '../../engine/store.js';
import { isOwnCount, type Limit } from '../../limits/limit.js';
import { hashOf } from './key-index.js';
import { Layout, placementOf, type Column, type Placement } from './layout.js';
import type { Shard } from './shard.js';
import { keepUntil, Table, type TableHost } from './table.js';

/** The windows and buckets of one scope, in one row for each key. It is the cursor on one such row. */
export class Rows {
  tables: Table[] = [];
  key = '';
  hash = hashOf('');
  /** The shard with the key's row, if it has one. */
  row: Shard | undefined;
  /** Where the row has each of the limits that were sought, if it has it. */
  columns: readonly (Column | undefined)[] = [];
  /** The row's own layout, if it doesn't start with those limits in their order. */
  private foreign: Layout | undefined;
  private limits: readonly Limit[] | undefined;
  private placement!: Placement;
  private now = 0;
  private wallTime: number | undefined;

  constructor(private readonly host: TableHost) {}

  /** How many counts a charge would add to the store. */
  get missing(): number {
    if (!this.row) return this.placement.layout.columns.length;
    return this.foreign
      ? this.placement.layout.columns.length - this.columns.filter(Boolean).length
      : 0;
  }

  /** Moves to a key, without looking for its row. */
  point(key: string): this {
    // A release, or a flood, brings the key that was hashed last.
    if (key !== this.key) this.hash = hashOf((this.key = key));
    return this;
  }

  placementOf(limits: readonly Limit[]): Placement {
    // Most policies bring the same limits to every call.
    if (limits !== this.limits) this.placement = placementOf((this.limits = limits));
    return this.placement;
  }

  /** Moves to a key's row, and finds the limits in it. */
  seek(key: string, limits: readonly Limit[], now: number): void {
    const { layout, columns } = this.placementOf(limits);
    const row = (this.row = layout.text === '' ? undefined : this.find(key));
    this.point(key);
    this.now = now;
    this.wallTime = undefined;
    const isInPlace = !row || row.layout === layout.text || row.layout.startsWith(layout.text);
    const foreign = (this.foreign = isInPlace ? undefined : Layout.parse(row.layout));
    this.columns = foreign ? limits.map(({ id }) => foreign.find(id)) : columns;
  }

  /** The time on the column's clock. */
  timeFor({ calendar }: Column): number {
    return calendar ? (this.wallTime ??= this.host.clock.wallTime()) : this.now;
  }

  /** Whether a charge of these amounts would bring a new shape to a key that has too many. */
  hasTooManyShapes(amounts: readonly (number | null)[]): boolean {
    const { row, columns, limits } = this;
    if (!row || row.counts + this.missing <= MAX_SHAPES) return false;
    const added = limits!.filter(
      ({ id, held }, at) => amounts[at] && !held && !isOwnCount(id) && !this.isLive(columns[at]),
    );
    const live = (this.foreign ?? Layout.parse(row.layout)).columns.filter(
      (column) => !isOwnCount(column.id) && this.isLive(column),
    );
    return added.length > 0 && added.length + live.length > MAX_SHAPES;
  }

  /** Gives the key a row that starts with the limits that were sought, and keeps its other counts. */
  open(): Shard {
    const { row, foreign, placement } = this;
    if (!row) return (this.row = this.insert(placement.layout));
    if (!foreign) return row;
    const live = foreign.columns.filter((column) => this.isLive(column));
    const saved = live.map((column) => row.save(column));
    const { serial, tier, rowExpiresAt } = row;
    this.host.size -= row.remove();
    const layout = new Layout([
      ...new Set([...placement.layout.columns, ...live].map(({ id }) => id)),
    ]);
    const moved = Object.assign(this.insert(layout), { serial, tier });
    live.forEach(({ id }, at) => moved.restore(layout.find(id)!, saved[at]!));
    keepUntil(this.host, moved, rowExpiresAt, this.now);
    this.foreign = undefined;
    this.columns = placement.columns;
    return (this.row = moved);
  }

  remove(key: string): void {
    this.host.size -= this.find(key)?.remove() ?? 0;
  }

  find(key: string): Shard | undefined {
    const { hash } = this.point(key);
    const { tables } = this;
    for (let at = 0; at < tables.length; at++) {
      const row = tables[at]!.find(key, hash);
      if (row) return row;
    }
    return undefined;
  }

  private isLive(column: Column | undefined): boolean {
    return column !== undefined && this.row!.enter(column).expiresAt > this.timeFor(column);
  }

  private insert({ width, text, columns }: Layout): Shard {
    let table = this.tables.find((each) => each.width === width);
    if (!table) this.tables.push((table = new Table(this.host, width)));
    return table.insert(this.key, this.hash, text, columns.length);
  }
}
