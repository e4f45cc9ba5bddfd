import type { StoredRecord } from '../failover/recoverable-store.js';
import { HEADER } from './lua/replies.js';
import type { BatchId } from './reply-cache.js';

/** A larger record is not kept, so that 100,000 snapshots can't take more than about 100 MB. */
const MAX_RECORD_BYTES = 1000;

/** A script's reply. `lua/replies.ts` has its layout, and `lua/decisions.ts` that of each answer. */
export class Reply {
  readonly numbers: number[];
  /** How far the answers have been read. */
  at = HEADER.size;
  /** For each key of the batch, its record after the batch's last operation. A repeated reply has none. */
  readonly records: (StoredRecord | undefined)[];

  constructor(
    packed: Buffer,
    readonly batch: BatchId,
    keyCount: number,
  ) {
    const view = new DataView(packed.buffer, packed.byteOffset, packed.length);
    const count = view.getFloat64(8 * HEADER.count, true);
    const numbers = (this.numbers = new Array<number>(count));
    // Lua has a negative zero too.
    for (let at = 0; at < count; at++) numbers[at] = view.getFloat64(8 * at, true) + 0;
    this.records = new Array<StoredRecord>(keyCount);
    const answered = { time: this.time, stamp: numbers[HEADER.stamp]! };
    for (let index = 0, end = 8 * count; index < keyCount; index++) {
      const size = numbers[count - keyCount + index]!;
      end += size;
      if (end > packed.length) return;
      // As text, because a slice of the buffer would keep the socket's whole chunk alive.
      const bytes =
        size <= MAX_RECORD_BYTES ? packed.toString('latin1', end - size, end) : undefined;
      this.records[index] = { bytes, answered };
    }
  }

  /** Redis's time when the batch ran. */
  get time(): number {
    return this.numbers[HEADER.time]!;
  }

  /** Whether the batch's reply key held an earlier reply. */
  get foundReplyKey(): boolean {
    return this.numbers[HEADER.foundReplyKey] === 1;
  }
}
