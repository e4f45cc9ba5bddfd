import { HEADER } from './layout.js';
import { Tier, type Shard } from './shard.js';
import { keepUntil, Table, type TableHost } from './table.js';

/** Its `used` is when its pause ends. */
const BLOCK = { offset: HEADER, log: -1 };

/** The blocks of one scope. A row outlasts its block for as long as no new one may start. */
export class Blocks {
  readonly table: Table;

  constructor(private readonly host: TableHost) {
    this.table = new Table(host, HEADER + 2);
  }

  /** What is left of the key's block: 0 in the quiet time after one, and undefined past that. */
  leftOf(key: string, hash: number, now: number): number | undefined {
    const row = this.table.find(key, hash);
    return row && row.rowExpiresAt > now
      ? Math.max(0, row.enter(BLOCK).expiresAt - now)
      : undefined;
  }

  isPause(key: string, hash: number, now: number): boolean {
    return (this.table.find(key, hash)?.enter(BLOCK).used ?? 0) > now;
  }

  /** Lengthens the block and the quiet time, and never shortens either. */
  extend(
    key: string,
    hash: number,
    now: number,
    blockMs: number,
    cooldownMs: number,
    isPause: boolean,
  ): void {
    const row: Shard = this.table.find(key, hash) ?? this.table.insert(key, hash, '', 1);
    row.tier = Tier.blocked;
    if (isPause) row.used = Math.max(row.enter(BLOCK).used, now + blockMs);
    row.enter(BLOCK).expiresAt = Math.max(row.enter(BLOCK).expiresAt, now + blockMs);
    keepUntil(this.host, row, now + Math.max(blockMs, cooldownMs), now);
  }

  /** Ends the block. The quiet time goes on. */
  lift(key: string, hash: number): void {
    const row = this.table.find(key, hash);
    if (row) row.enter(BLOCK).expiresAt = row.used = 0;
  }

  remove(key: string, hash: number): void {
    this.host.size -= this.table.find(key, hash)?.remove() ?? 0;
  }
}
