import { HEADER } from './layout.js';
import { Tier, type Host } from './shard.js';
import { Table } from './table.js';

/** A block's row has one column. `expiresAt` is when the block ends, and `used` is when it stops being a pause. */
const BLOCK = { offset: HEADER, index: 0 };

/** What is left of a key's block. `blockedMs` is 0 during the cooldown, in which no new block may start. */
export interface BlockState {
  readonly blockedMs: number;
  readonly isPaused: boolean;
}

/** The blocks and pauses of one scope. A row stays until both the block and its cooldown are over. */
export class Blocks extends Table {
  constructor(host: Host) {
    super(host, HEADER + 2);
  }

  read(key: string, now: number): BlockState | undefined {
    const row = this.find(key)?.enter(BLOCK);
    if (!row || row.rowExpiresAt <= now) return undefined;
    return { blockedMs: Math.max(0, row.expiresAt - now), isPaused: row.used > now };
  }

  /** Lengthens the block and the cooldown, and never shortens either. */
  extend(key: string, now: number, blockMs: number, cooldownMs: number, isPause: boolean): void {
    const row = (this.find(key) ?? this.insert(key, '', 1)).enter(BLOCK);
    row.tier = Tier.blocked;
    if (isPause) row.used = Math.max(row.used, now + blockMs);
    row.expiresAt = Math.max(row.expiresAt, now + blockMs);
    row.keepUntil(now + Math.max(blockMs, cooldownMs), now);
  }

  /** Ends the block. The row stays as a cooldown, or the next rejection would block the key again. */
  lift(key: string): void {
    const row = this.find(key)?.enter(BLOCK);
    if (row) row.expiresAt = row.used = 0;
  }
}
