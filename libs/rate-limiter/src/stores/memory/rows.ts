// A key has one row, with a column for each window and bucket that the key has in use. Usually a key
// always comes with the same limits, and its row has just those columns.
//
// The limits can change, though. Say a customer on `100/minute` moves to `[500/hour, 100/minute]`. A read then
// finds each limit in the old row by its id. The first charge moves the key to a wider row that starts
// with the new limits, and takes along every old column that is still in use.
import { MAX_SHAPES } from '../../engine/store.js';
import { isOwnCount, type Limit } from '../../limits/limit.js';
import { Layout, placementOf, type Column, type Placement } from './layout.js';
import type { Host, Shard } from './shard.js';
import { Table } from './table.js';

/** The windows and buckets of one scope, and a cursor on one key's row. */
export class Rows {
  /** One table for each width of row. */
  tables: Table[] = [];
  key = '';
  /** The shard with the key's row, if it has one. */
  row: Shard | undefined;
  /** The column of each limit that was sought. Undefined for a limit that the row lacks. */
  columns: readonly (Column | undefined)[] = [];
  /** The row's own layout, if it doesn't start with those limits in their order. */
  private foreign: Layout | undefined;
  private limits: readonly Limit[] | undefined;
  private placement!: Placement;
  private now = 0;
  private wallTime: number | undefined;

  constructor(private readonly host: Host) {}

  /** How many counts a charge would add to the store. */
  get missing(): number {
    if (!this.row) return this.placement.layout.columns.length;
    return this.foreign
      ? this.placement.layout.columns.length - this.columns.filter(Boolean).length
      : 0;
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
    this.key = key;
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
    const copies = live.map((column) => row.copy(column));
    const { serial, tier, rowExpiresAt } = row;
    row.remove();
    const ids = [...placement.layout.columns, ...live].map(({ id }) => id);
    const layout = new Layout([...new Set(ids)]);
    const moved = Object.assign(this.insert(layout), { serial, tier });
    live.forEach(({ id }, at) => copies[at]!(moved, layout.find(id)!));
    moved.keepUntil(rowExpiresAt, this.now);
    this.foreign = undefined;
    this.columns = placement.columns;
    return (this.row = moved);
  }

  find(key: string): Shard | undefined {
    const { tables } = this;
    for (let at = 0; at < tables.length; at++) {
      const row = tables[at]!.find(key);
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
    return table.insert(this.key, text, columns.length);
  }
}
