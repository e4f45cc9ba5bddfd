import type { Usage } from '../../limits/algorithm.js';
import { KeyIndex } from './key-index.js';

/** Why a row should outlast others in a full store. A row that holds permits is never dropped. */
export const Rank = { ordinary: 0, rejected: 1, blocked: 2, held: 3 } as const;
export type Rank = (typeof Rank)[keyof typeof Rank];

const EXPIRES_AT = 0;
const RANK = 1;
const USED = 2;
const SINCE = 3;
const POSITION = 4;
const OPENED_AT = 5;
const SEGMENTS = 5;
const MIN_ROWS = 4;

/**
 * Rows of usage, packed in one array of numbers: no object per key for the collector to trace,
 * and a scan for expired rows that takes a millisecond per million.
 *
 * A shard is also the cursor on the row that `seek` last found. Row 0 stays blank, for keys that
 * have none.
 */
export class Shard implements Usage {
  /** No row expires before this. */
  earliestExpiry = Infinity;
  /** How many rows have each rank. */
  readonly ranks = [0, 0, 0, 0];
  private readonly index = new KeyIndex();
  private readonly logs: number[][] | undefined;
  private readonly width: number;
  private cells: Float64Array;
  private row = 0;
  private at = 0;
  private hand = 1;

  constructor(fields: number, hasLog: boolean) {
    this.width = USED + fields;
    this.cells = new Float64Array(MIN_ROWS * this.width);
    this.logs = hasLog ? [[]] : undefined;
  }

  get size(): number {
    return this.index.size;
  }

  get found(): boolean {
    return this.row !== 0;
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
    return this.logs![this.row]!;
  }
  set log(log) {
    this.logs![this.row] = log;
  }

  get rank() {
    return this.cells[this.at + RANK] as Rank;
  }

  set rank(rank) {
    const previous = this.rank;
    if (rank === previous) return;
    this.ranks[previous | 0]!--;
    this.ranks[rank]!++;
    this.cells[this.at + RANK] = rank;
  }

  segment(age: number): number {
    return this.cells[this.at + SEGMENTS + age]!;
  }

  setSegment(age: number, permits: number): void {
    this.cells[this.at + SEGMENTS + age] = permits;
  }

  seek(key: string, hash: number): this {
    this.moveTo(this.index.find(key, hash));
    return this;
  }

  /** Adds a blank row, and moves to it. */
  insert(key: string, hash: number): void {
    const row = this.size + 1;
    if ((row + 1) * this.width > this.cells.length) this.resize(Math.ceil(row * 1.25) + MIN_ROWS);
    this.logs?.push([]);
    this.ranks[Rank.ordinary]!++;
    this.moveTo(this.index.add(key, hash));
  }

  /** Removes the current row, by moving the last one into its place. */
  remove(): void {
    const { row, at, width, logs, size: last } = this;
    this.ranks[this.rank | 0]!--;
    this.index.remove(row);
    if (logs) logs[row] = logs[last]!;
    logs?.pop();
    this.cells.copyWithin(at, last * width, (last + 1) * width);
    this.cells.fill(0, last * width, (last + 1) * width);
    if ((last + MIN_ROWS) * width * 4 < this.cells.length) this.resize(last * 2 + MIN_ROWS);
    this.moveTo(0);
  }

  /** Removes up to `most` expired rows, and says how many. */
  dropExpired(now: number, most: number): number {
    let dropped = 0;
    let earliest = Infinity;
    for (let row = this.size; row > 0; row--) {
      const expiresAt = this.cells[row * this.width + EXPIRES_AT]!;
      if (expiresAt > now) {
        if (expiresAt < earliest) earliest = expiresAt;
        continue;
      }
      if (dropped === most) return dropped;
      this.moveTo(row);
      this.remove();
      dropped++;
    }
    this.earliestExpiry = earliest;
    return dropped;
  }

  /** Removes up to `most` rows of a rank. A hand goes round, so a new row gets a full turn. */
  evict(rank: Rank, most: number): number {
    const evicted = Math.min(most, this.ranks[rank]!);
    for (let left = evicted; left > 0; this.hand++) {
      if (this.hand > this.size) this.hand = 1;
      this.moveTo(this.hand);
      if (this.rank !== rank) continue;
      this.remove();
      left--;
    }
    return evicted;
  }

  private moveTo(row: number): void {
    this.row = row;
    this.at = row * this.width;
  }

  private resize(rows: number): void {
    const cells = new Float64Array(rows * this.width);
    cells.set(this.cells.subarray(0, (this.size + 1) * this.width));
    this.cells = cells;
  }
}
