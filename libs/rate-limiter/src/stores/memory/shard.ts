// A shard packs the rows of many keys into one `Float64Array`. That leaves no object per key for the
// garbage collector to trace, and a scan for expired rows takes about a millisecond per million.
//
//   | rowExpiresAt | serial, counts and tier | first limit's column | second limit's column | ...
//
// A column is an algorithm's `Usage`: `expiresAt`, `used` and as many further cells as the algorithm needs.
// So that a read allocates nothing, the shard is itself the cursor: `seek` picks a row, `enter` picks a column,
// and the accessors then read and write those cells. Removing any row moves another, so seek again after that.
import type { Clock } from '../../engine/clock.js';
import type { Usage } from '../../limits/algorithm.js';
import { KeyIndex } from './key-index.js';
import type { Column } from './layout.js';

/** A full store evicts the lowest tier first. Otherwise a flood of new keys would free those who were refused. */
export const Tier = { ordinary: 0, rejected: 1, blocked: 2 } as const;
export type Tier = (typeof Tier)[keyof typeof Tier];

/** What shards and tables need of the `KeySpace` that they belong to. */
export interface Host {
  readonly clock: Clock;
  /** A power of two, up to 64. */
  readonly shardCount: number;
  /** How many counts the whole store has. Whatever adds or removes a count updates this. */
  size: number;
  sweepSoonAfter(delayMs: number): void;
}

// The cells of one limit's usage.
const EXPIRES_AT = 0;
const USED = 1;
const SINCE = 2;
const POSITION = 3;
const OPENED_AT = 4;
const SEGMENTS = 4;

// A row's second cell is read as two 32-bit words.
const SERIAL = 2;
const COUNTS_AND_TIER = 3;

const MIN_ROWS = 4;
const NO_LOG: number[] = [];

let serials = 0;

/** Rows of one width, and a cursor on one column of one of them. */
export class Shard implements Usage {
  /** No row expires before this. */
  earliestExpiry = Infinity;
  /** How many rows have each tier. */
  readonly tiers = [0, 0, 0];
  private readonly index = new KeyIndex();
  private readonly layouts = [''];
  /** By row and column. Created with the first log, as most policies need none. */
  private logs: (number[][] | undefined)[] | undefined;
  private cells: Float64Array;
  private words: Uint32Array;
  /** The cursor: a row's number and first cell, and a column's first cell and index. Row 0 is blank, and means none. */
  private row = 0;
  private start = 0;
  private at = 0;
  private logAt = 0;
  /** The row at which the next eviction starts. */
  private hand = 1;

  constructor(
    private readonly host: Host,
    private readonly width: number,
  ) {
    this.cells = new Float64Array(MIN_ROWS * width);
    this.words = new Uint32Array(this.cells.buffer);
  }

  get size(): number {
    return this.index.size;
  }

  get layout(): string {
    return this.layouts[this.row]!;
  }

  /** When the last of the row's columns expires, on the steady clock. */
  get rowExpiresAt() {
    return this.cells[this.start]!;
  }

  /** Differs from that of any row the key had before a reset or an eviction, so a late refund can't hit the new row. */
  get serial() {
    return this.words[2 * this.start + SERIAL]!;
  }
  set serial(serial) {
    this.words[2 * this.start + SERIAL] = serial;
  }

  /** How many counts the row holds. */
  get counts(): number {
    return this.words[2 * this.start + COUNTS_AND_TIER]! >>> 2;
  }

  get tier() {
    return (this.words[2 * this.start + COUNTS_AND_TIER]! & 3) as Tier;
  }
  set tier(tier) {
    const previous = this.tier;
    if (tier === previous) return;
    this.tiers[previous]!--;
    this.tiers[tier]!++;
    this.words[2 * this.start + COUNTS_AND_TIER]! += tier - previous;
  }

  get expiresAt() {
    return this.cells[this.at + EXPIRES_AT]!;
  }
  set expiresAt(time) {
    this.cells[this.at + EXPIRES_AT] = time;
  }
  get used() {
    return this.cells[this.at + USED]!;
  }
  set used(permits) {
    this.cells[this.at + USED] = permits;
  }
  get since() {
    return this.cells[this.at + SINCE]!;
  }
  set since(time) {
    this.cells[this.at + SINCE] = time;
  }
  get position() {
    return this.cells[this.at + POSITION]!;
  }
  set position(position) {
    this.cells[this.at + POSITION] = position;
  }
  get openedAt() {
    return this.cells[this.at + OPENED_AT]!;
  }
  set openedAt(time) {
    this.cells[this.at + OPENED_AT] = time;
  }
  get log() {
    return this.logs?.[this.row]?.[this.logAt] ?? NO_LOG;
  }
  set log(log) {
    this.logs ??= this.layouts.map(() => undefined);
    (this.logs[this.row] ??= new Array<number[]>(this.logAt + 1))[this.logAt] = log;
  }

  segment(age: number): number {
    return this.cells[this.at + SEGMENTS + age]!;
  }

  setSegment(age: number, permits: number): void {
    this.cells[this.at + SEGMENTS + age] = permits;
  }

  /** Moves to the key's row, and says whether it has one. */
  seek(key: string, hash: number): boolean {
    this.moveTo(this.index.find(key, hash));
    return this.row !== 0;
  }

  enter({ offset, index }: Pick<Column, 'offset' | 'index'>): this {
    this.at = this.start + offset;
    this.logAt = index;
    return this;
  }

  /** Keeps the row until at least `expiresAt`, and makes sure that a sweep comes after that. */
  keepUntil(expiresAt: number, now: number): void {
    if (expiresAt <= this.rowExpiresAt) return;
    this.cells[this.start] = expiresAt;
    if (expiresAt >= this.earliestExpiry) return;
    this.earliestExpiry = expiresAt;
    this.host.sweepSoonAfter(expiresAt - now);
  }

  /** Copies a column. The function that this returns writes the copy into a column of another row. */
  copy(from: Column): (row: Shard, to: Column) => void {
    const { at, log } = this.enter(from);
    const cells = this.cells.slice(at, at + from.width);
    return (row, to) => {
      row.cells.set(cells, row.enter(to).at);
      if (log !== NO_LOG) row.log = log;
    };
  }

  /** Adds a blank row, and moves to it. */
  insert(key: string, hash: number, layout: string, counts: number): void {
    const row = this.size + 1;
    if ((row + 1) * this.width > this.cells.length) this.resize(Math.ceil(row * 1.25) + MIN_ROWS);
    this.layouts.push(layout);
    this.logs?.push(undefined);
    this.tiers[Tier.ordinary]!++;
    this.moveTo(this.index.add(key, hash));
    this.serial = serials = (serials % 0xffff_ffff) + 1;
    this.words[2 * this.start + COUNTS_AND_TIER] = counts << 2;
    this.host.size += counts;
  }

  /** Removes the current row, by moving the last one into its place. */
  remove(): void {
    const { row, start, width, layouts, logs, size: last } = this;
    this.host.size -= this.counts;
    this.tiers[this.tier]!--;
    this.index.remove(row);
    layouts[row] = layouts[last]!;
    layouts.pop();
    if (logs) logs[row] = logs[last];
    logs?.pop();
    this.words.copyWithin(2 * start, 2 * last * width, 2 * (last + 1) * width);
    this.cells.fill(0, last * width, (last + 1) * width);
    if ((last + MIN_ROWS) * width * 4 < this.cells.length) this.resize(last * 2 + MIN_ROWS);
    this.moveTo(0);
  }

  /** Removes expired rows, but stops once the store's size is down to `target`. */
  dropExpired(now: number, target: number): void {
    let earliest = Infinity;
    for (let row = this.size; row > 0; row--) {
      const expiresAt = this.cells[row * this.width]!;
      if (expiresAt > now) {
        if (expiresAt < earliest) earliest = expiresAt;
        continue;
      }
      if (this.host.size <= target) return;
      this.moveTo(row);
      this.remove();
    }
    this.earliestExpiry = earliest;
  }

  /** Removes live rows of one tier in the same way. The hand goes round, so a new row lasts a full round. */
  evict(tier: Tier, target: number): void {
    for (; this.host.size > target && this.tiers[tier]! > 0; this.hand++) {
      if (this.hand > this.size) this.hand = 1;
      this.moveTo(this.hand);
      if (this.tier === tier) this.remove();
    }
  }

  private moveTo(row: number): void {
    this.row = row;
    this.start = row * this.width;
  }

  private resize(rows: number): void {
    const words = new Uint32Array(2 * rows * this.width);
    words.set(this.words.subarray(0, 2 * (this.size + 1) * this.width));
    this.words = words;
    this.cells = new Float64Array(words.buffer);
  }
}
