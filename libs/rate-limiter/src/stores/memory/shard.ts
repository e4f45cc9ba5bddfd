import type { Usage } from '../../limits/algorithm.js';
import { KeyIndex } from './key-index.js';
import type { Column } from './layout.js';

/** Why a row should outlast others in a full store. */
export const Tier = { ordinary: 0, rejected: 1, blocked: 2 } as const;
export type Tier = (typeof Tier)[keyof typeof Tier];

// The cells of one limit's usage.
const EXPIRES_AT = 0;
const USED = 1;
const SINCE = 2;
const POSITION = 3;
const OPENED_AT = 4;
const SEGMENTS = 4;

// A row's second cell is two words: a number of its own, and its counts and tier together.
const SERIAL = 2;
const COUNTS_AND_TIER = 3;

const MIN_ROWS = 4;

let serials = 0;

/**
 * Rows of one width, packed in one array of numbers: no object per key for the collector to trace,
 * and a scan for expired rows that takes a millisecond per million. A row has all of a key's limits.
 *
 * A shard is also the cursor on the row that `seek` last found, and the column that `enter` chose.
 */
export class Shard implements Usage {
  /** No row expires before this. */
  earliestExpiry = Infinity;
  /** How many rows have each tier. */
  readonly tiers = [0, 0, 0];
  private readonly index = new KeyIndex();
  private readonly layouts = [''];
  private logs: (number[][] | undefined)[] | undefined;
  private cells: Float64Array;
  private words: Uint32Array;
  private row = 0;
  private start = 0;
  private at = 0;
  private logAt = 0;
  private hand = 1;

  constructor(private readonly width: number) {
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
  set rowExpiresAt(time) {
    this.cells[this.start] = time;
  }

  /** Tells the row from any that its key had before a reset or an eviction. */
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
    return this.logs![this.row]![this.logAt]!;
  }
  set log(log) {
    this.logs ??= this.layouts.map(() => undefined);
    (this.logs[this.row] ??= [log])[this.logAt] = log;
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

  enter({ offset, log }: Pick<Column, 'offset' | 'log'>): this {
    this.at = this.start + offset;
    this.logAt = log;
    return this;
  }

  /** A copy of an column, for `restore` to put into another row. */
  save(column: Column): SavedColumn {
    const { at } = this.enter(column);
    return {
      cells: this.cells.slice(at, at + column.width),
      log: column.log < 0 ? undefined : this.log,
    };
  }

  restore(column: Column, { cells, log }: SavedColumn): void {
    this.cells.set(cells, this.enter(column).at);
    if (log) this.log = log;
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
  }

  /** Removes the current row, by moving the last one into its place. Says how many counts it had. */
  remove(): number {
    const { row, start, width, layouts, logs, counts, size: last } = this;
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
    return counts;
  }

  /** Removes expired rows until `most` counts have gone, and says how many have. */
  dropExpired(now: number, most: number): number {
    let dropped = 0;
    let earliest = Infinity;
    for (let row = this.size; row > 0; row--) {
      const expiresAt = this.cells[row * this.width]!;
      if (expiresAt > now) {
        if (expiresAt < earliest) earliest = expiresAt;
        continue;
      }
      if (dropped >= most) return dropped;
      this.moveTo(row);
      dropped += this.remove();
    }
    this.earliestExpiry = earliest;
    return dropped;
  }

  /** Likewise for rows of a tier. A hand goes round, so a new row gets a full turn. */
  evict(tier: Tier, most: number): number {
    let evicted = 0;
    for (; evicted < most && this.tiers[tier]! > 0; this.hand++) {
      if (this.hand > this.size) this.hand = 1;
      this.moveTo(this.hand);
      if (this.tier === tier) evicted += this.remove();
    }
    return evicted;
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

export interface SavedColumn {
  readonly cells: Float64Array;
  readonly log: number[] | undefined;
}
