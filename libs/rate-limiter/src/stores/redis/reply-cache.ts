// Redis keeps each batch's serial number and reply for a minute, in a reply key of this process's own.
// That lets a batch be sent twice and run once. After a reconnect, the same keys show what a failover
// has lost: if batch 812 was answered and its key now holds 790, the new master never got 812.
import { randomBytes } from 'node:crypto';
import { systemClock } from '../../engine/clock.js';
import { REPLY_TTL_MS, SERIAL_DIGITS } from './lua/replies.js';
import type { Slots } from './slots.js';

/** Keys that are read at once. A Cluster can have one in each of its 16,384 slots. */
const SLICE = 500;

/** One reply key, which carries one batch at a time. */
export class ReplyKey {
  /** The serial number of the latest batch that was answered, and when that batch was sent. */
  serial = 0;
  sentAt = -Infinity;
  /** When the key last carried a batch whose loss matters. A Cluster has too many keys to read for plain charges too. */
  watchedAt = -Infinity;
  /** The serial numbers that a failover lost. If the key itself is gone, they may have run after all. */
  lost: { after: number; upTo: number; isCertain: boolean; seenAt: number } | undefined = undefined;

  constructor(
    readonly name: string,
    readonly slot: number,
  ) {}
}

/** Names a batch that was sent. */
export class BatchId {
  readonly sentAt = systemClock.now();

  constructor(
    readonly key: ReplyKey,
    readonly serial: number,
  ) {}

  /** The serial number as Redis stores and compares it. */
  get text(): string {
    return String(this.serial).padStart(SERIAL_DIGITS, '0');
  }

  get mayBeLost(): boolean {
    const { lost } = this.key;
    return lost !== undefined && lost.after < this.serial && this.serial <= lost.upTo;
  }

  get isLost(): boolean {
    return this.mayBeLost && this.key.lost!.isCertain;
  }

  /**
   * A reply key that is gone this soon was either evicted, with nothing lost, or lost with the batch.
   * In neither case does a refund of the batch's charges need repeating.
   */
  get wasLostOrEvicted(): boolean {
    return this.isLost || (this.mayBeLost && this.key.lost!.seenAt - this.sentAt < REPLY_TTL_MS);
  }
}

/** Whether Redis should still have a reply key that was written at this time. */
export function isRecent(sentAt: number): boolean {
  return systemClock.now() - sentAt < REPLY_TTL_MS;
}

/** This process's reply keys: as many in each slot as it has had batches in flight there at once. */
export class ReplyCache {
  private readonly process = randomBytes(9).toString('base64url');
  private readonly keys: ReplyKey[] = [];
  private readonly free = new Map<number, ReplyKey[]>();
  private serials = 0;

  constructor(private readonly slots: Slots) {}

  /** Gives the next batch of a slot its serial number, and a key until `release` is called. */
  take(slot: number): BatchId {
    let key = this.free.get(slot)?.pop();
    if (!key) {
      key = new ReplyKey(this.slots.keyIn(slot, `reply:${this.process}.${this.keys.length}`), slot);
      this.keys.push(key);
    }
    return new BatchId(key, ++this.serials);
  }

  release({ key }: BatchId): void {
    if (!this.free.get(key.slot)?.push(key)) this.free.set(key.slot, [key]);
  }

  /**
   * Reads the keys after a reconnect, and notes the answered batches that the server lacks. Gives those
   * of the `unanswered` whose fate can't be learnt, as their reply may have expired or been evicted.
   * A server that `isEmptied` has run nothing, unless some reply key shows that it kept its data.
   */
  async compare(
    unanswered: readonly BatchId[],
    isEmptied: boolean,
    read: (names: string[]) => Promise<(string | null)[]>,
  ): Promise<BatchId[]> {
    const watched = this.keys.filter(({ watchedAt }) => isRecent(watchedAt));
    const keys = [...new Set([...watched, ...unanswered.map(({ key }) => key)])];
    const answered = keys.map(({ serial }) => serial);
    const values: (string | null)[] = [];
    for (let at = 0; at < keys.length; at += SLICE) {
      values.push(...(await read(keys.slice(at, at + SLICE).map(({ name }) => name))));
    }

    // The snapshots that an emptied server is about to get may have any charge that it lacks now.
    if (isEmptied) for (const { lost } of this.keys) if (lost) lost.isCertain = false;
    const keptSlots = new Set(keys.filter((_, at) => values[at]).map(({ slot }) => slot));
    const missing = new Set<ReplyKey>();
    const seenAt = systemClock.now();
    let hasVanished = false;
    keys.forEach((key, at) => {
      const value = values[at];
      const [after, upTo] = [Number(value?.slice(0, SERIAL_DIGITS) ?? 0), answered[at]!];
      if (value) {
        // The key is there. If it is behind, a failover has lost the batches in between.
        if (after < upTo) key.lost = { after, upTo, isCertain: !isEmptied, seenAt };
      } else if (isEmptied && !keptSlots.has(key.slot)) {
        // The server is empty, and the snapshots will bring back what the batches did.
        Object.assign(key, { serial: 0, sentAt: -Infinity, lost: undefined });
      } else {
        // The key has expired, was evicted, or never reached the replica. Nobody can say which, so its batches
        // count as perhaps lost, which favours their callers.
        missing.add(key);
        if (isRecent(key.sentAt)) key.lost = { after, upTo, isCertain: false, seenAt };
        hasVanished ||= isRecent(key.sentAt);
      }
    });
    return unanswered.filter((id) => missing.has(id.key) && (hasVanished || !isRecent(id.sentAt)));
  }
}
