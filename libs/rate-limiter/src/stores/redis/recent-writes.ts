import type { RepeatableWrite } from '../failover/recoverable-store.js';
import { isRecent, type BatchId } from './reply-cache.js';

/** A failover loses about a second of writes, so this is enough for 25,000 settlements a second. */
const MAX_WRITES = 50_000;

interface RecentWrite extends RepeatableWrite {
  readonly batch: BatchId;
}

/**
 * This process's releases and refunds of the last minute. Replication is asynchronous, so a new master
 * can have a charge and lack its end. A permit would then stay taken, or an estimate of 4,096 stay
 * billed for a call that used 100.
 */
export class RecentWrites {
  /** Oldest first. */
  private writes: RecentWrite[] = [];
  private first = 0;

  add(write: RecentWrite): void {
    const { writes } = this;
    writes.push(write);
    const isKept = () => isRecent(writes[this.first]!.batch.sentAt);
    while (this.first < writes.length && (writes.length - this.first > MAX_WRITES || !isKept())) {
      this.first++;
    }
    // Copying only now and then keeps the average cost of a write constant.
    if (this.first * 8 > writes.length) this.keep(() => true);
  }

  /** Removes and gives the writes that the server lacks. */
  takeLost(): RepeatableWrite[] {
    this.keep(({ batch }) => isRecent(batch.sentAt));
    const lost = this.writes.filter(({ batch }) => batch.mayBeLost);
    this.keep(({ batch }) => !batch.mayBeLost);
    return lost;
  }

  private keep(isKept: (write: RecentWrite) => boolean): void {
    this.writes = this.writes.slice(this.first).filter(isKept);
    this.first = 0;
  }
}
