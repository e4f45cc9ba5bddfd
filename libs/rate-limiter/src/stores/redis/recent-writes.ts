import type { RepeatableWrite } from '../failover/recoverable-store.js';
import { isRecent, type BatchId } from './reply-cache.js';

/** A failover loses about a second of writes, so this is enough for 25,000 settlements a second. */
const MAX_WRITES = 50_000;

type RecentWrite = RepeatableWrite & { readonly batch: BatchId };

/**
 * This process's releases and refunds of the last minute. Replication is asynchronous, so a new master
 * can have a charge and lack its end. A permit would then stay taken, or an estimate of 4,096 stay
 * billed for a call that used 100.
 */
export class RecentWrites {
  /** Oldest first. */
  private writes: RecentWrite[] = [];

  add(write: RecentWrite): void {
    // Dropping old writes only once they are an eighth of all keeps the average cost of a write constant.
    const eighth = this.writes.push(write) >> 3;
    const isTooMany = this.writes.length - eighth > MAX_WRITES;
    if (isTooMany || !isRecent(this.writes[eighth]!.batch.sentAt)) this.writes = this.recent();
  }

  /** Removes and gives the writes that the server lacks. */
  takeLost(): RepeatableWrite[] {
    const recent = this.recent();
    this.writes = recent.filter(({ batch }) => !batch.mayBeLost);
    return recent.filter(({ batch }) => batch.mayBeLost);
  }

  private recent(): RecentWrite[] {
    return this.writes.slice(-MAX_WRITES).filter(({ batch }) => isRecent(batch.sentAt));
  }
}
