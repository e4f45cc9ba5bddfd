import type { Clock } from '../../engine/clock.js';
import type { Claim, Reading } from '../../engine/store.js';
import type { Algorithm } from '../../limits/algorithm.js';
import { algorithms } from '../../limits/algorithms/index.js';
import { chargeFor, type Limit } from '../../limits/limit.js';
import { hashOf } from './key-index.js';
import { Rank, Shard } from './shard.js';

/** What a table needs of the store that it is part of. */
export interface TableHost {
  readonly clock: Clock;
  /** A power of two, up to 64. */
  readonly shardCount: number;
  /** Rows in all tables. */
  size: number;
  sweepSoonAfter(delayMs: number): void;
}

/**
 * The usage of one limit, or the blocks, for all keys of a scope. `seek` picks the key and the time
 * that the other methods then act on.
 */
export class Table {
  readonly shards: (Shard | undefined)[];
  /** Whether its times are wall-clock times. */
  readonly calendar: boolean;
  private readonly algorithm: Algorithm;
  private readonly isPaced: boolean;
  private readonly isHeld: boolean;
  private readonly newShard: () => Shard;
  private row: Shard;
  private key = '';
  private hash = hashOf('');
  private now = 0;

  constructor(
    private readonly host: TableHost,
    { algorithm, segments, calendar }: Pick<Limit, 'algorithm' | 'segments' | 'calendar'>,
  ) {
    this.algorithm = algorithms[algorithm];
    this.calendar = calendar;
    this.isPaced = algorithm === 'leakyBucket';
    this.isHeld = algorithm === 'concurrency';
    this.newShard = () => new Shard(this.algorithm.fields + segments, algorithm === 'slidingLog');
    this.shards = Array.from({ length: host.shardCount }, () => undefined);
    this.row = this.shards[0] = this.newShard();
    // The sweep also drops a table that stays empty.
    host.sweepSoonAfter(0);
  }

  get found(): boolean {
    return this.row.found;
  }

  get timeLeft(): number {
    return Math.max(0, this.row.expiresAt - this.now);
  }

  seek(key: string, now: number): this {
    // A release, or a flood, brings the key that was hashed last.
    if (key !== this.key) this.hash = hashOf(key);
    const { hash } = this;
    // The low bits choose the slot within the shard.
    const index = (hash >>> 26) & (this.shards.length - 1);
    this.key = key;
    this.row = (this.shards[index] ??= this.newShard()).seek(key, hash);
    this.now = this.calendar ? this.host.clock.wallTime() : now;
    return this;
  }

  inUse(limit: Limit): number {
    return this.row.expiresAt > this.now ? this.algorithm.inUse(this.row, limit, this.now) : 0;
  }

  read(limit: Limit, { cost, mayWait }: Claim): Reading {
    const used = this.inUse(limit);
    const amount = chargeFor(limit, cost);
    const room = this.isPaced && !mayWait ? 0 : limit.capacity - amount;
    const waitMs =
      amount > limit.maxCharge ? Infinity : used > room ? this.timeUntil(limit, room) : 0;
    return { used, resetMs: 0, waitMs, lapsesAt: 0 };
  }

  /** Charges what `read` found room for, and gives the wait for its turn. */
  take(limit: Limit, reading: Reading, amount: number): number {
    if (amount === 0) return 0;
    const { used } = reading;
    const delayMs = this.isPaced && used > 0 ? this.timeUntil(limit, 0) : 0;
    reading.lapsesAt = this.charge(limit, used, amount);
    reading.used = used + amount;
    return delayMs;
  }

  timeToReset(limit: Limit, used: number): number {
    const target = Math.min(used, limit.capacity) - 1;
    return target < 0 || this.isHeld ? 0 : this.timeUntil(limit, target);
  }

  /** Returns when the charge lapses. */
  charge(limit: Limit, used: number, amount: number): number {
    if (used === 0) this.open(this.isHeld ? Rank.held : Rank.ordinary);
    const lapsesAt = this.algorithm.charge(this.row, limit, this.now, used, amount);
    this.track();
    return lapsesAt;
  }

  refund(limit: Limit, amount: number, lapsesAt: number, chargedAt: number): void {
    const { row, now } = this;
    if (row.expiresAt <= now || lapsesAt <= now) return;
    this.algorithm.refund(row, limit, now, amount, lapsesAt, chargedAt);
    if (row.expiresAt <= now) row.rank = Rank.ordinary;
    this.track();
  }

  block(durationMs: number): void {
    this.open(Rank.blocked);
    this.row.expiresAt = this.now + durationMs;
    this.track();
  }

  markRejected(): void {
    if (this.row.found && this.row.rank === Rank.ordinary) this.row.rank = Rank.rejected;
  }

  /** Removes the row, unless it holds permits. */
  forget(): void {
    if (!this.row.found || this.row.rank === Rank.held) return;
    this.row.remove();
    this.host.size--;
  }

  private timeUntil(limit: Limit, target: number): number {
    return this.algorithm.timeUntil(this.row, limit, this.now, target);
  }

  private open(rank: Rank): void {
    if (!this.row.found) {
      this.row.insert(this.key, this.hash);
      this.host.size++;
    }
    this.row.rank = rank;
  }

  /** Sees to it that the row is swept once it has expired. */
  private track(): void {
    const { row } = this;
    if (row.expiresAt >= row.earliestExpiry) return;
    row.earliestExpiry = row.expiresAt;
    this.host.sweepSoonAfter(row.expiresAt - this.now);
  }
}
