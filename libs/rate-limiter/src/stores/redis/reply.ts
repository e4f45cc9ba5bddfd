import type { Answer, Claim, Reading } from '../../engine/store.js';
import type { StoredRecord } from '../failover/recoverable-store.js';
import { ALERT, ANSWER, HEADER, READING, STATUS } from './lua/replies.js';
import type { Receipt } from './receipt.js';
import type { BatchId } from './reply-cache.js';

/** A larger record is not kept, so that 100,000 snapshots can't take more than about 100 MB. */
const MAX_RECORD_BYTES = 1000;

/**
 * What an operation gives for one key. A correction is `charged`, and also has the key's block.
 * An operation that has nothing to tell `fits`, with no readings.
 */
export type RedisAnswer = Answer<Receipt> & {
  blockedMs?: number;
  record?: StoredRecord | undefined;
  batch?: BatchId;
};

/** Reads a script's reply, whose layout is in `lua/replies.ts`. The answers must be read in their order. */
export class Reply {
  /** Whether the batch's reply key held an earlier reply. */
  readonly foundReplyKey: boolean;
  /** For each key of the batch, its record after the batch's last operation. A repeated reply has none. */
  readonly records: (StoredRecord | undefined)[];
  private readonly view: DataView;
  private readonly time: number;
  /** Where the current answer starts, and where the next does. */
  private start = 0;
  private end = HEADER.size;

  constructor(
    private readonly bytes: Buffer,
    readonly batch: BatchId,
    keyCount: number,
  ) {
    this.view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    this.foundReplyKey = bytes[HEADER.at.foundReplyKey] === 1;
    this.time = this.number(HEADER.at.time);
    this.records = new Array<StoredRecord>(keyCount);
    if (!bytes[HEADER.at.hasRecords]) return;
    const answered = { time: this.time, stamp: this.number(HEADER.at.stamp) };
    for (let index = keyCount - 1, end = bytes.length; index >= 0; index--) {
      const size = this.view.getUint32(end - 4, true);
      end -= 4 + size;
      // As text, because a slice of the buffer would keep the socket's whole chunk alive.
      const text = size <= MAX_RECORD_BYTES ? bytes.toString('latin1', end, end + size) : undefined;
      this.records[index] = { bytes: text, answered };
    }
  }

  /** Moves on to a claim's answer, and gives how many of the claim's repeats fitted. */
  next({ limits }: Claim): number {
    this.start = this.end;
    this.end += ANSWER.size + READING.size * limits.length;
    return this.bytes[this.start + ANSWER.at.grants]!;
  }

  /** The current answer. See `charge` for the parameters. */
  decision(claim: Claim, holder: string, record: StoredRecord | undefined, later = 0): RedisAnswer {
    const status = this.bytes[this.start + ANSWER.at.status];
    if (status === STATUS.charged) return this.charge(claim, holder, record, later);
    const readings = claim.limits.map((_, index) => this.reading(index, 0));
    if (status === STATUS.fits) return { status: 'fits', readings, record };
    return {
      status: 'refused',
      readings,
      ...this.block(),
      startedBlock: status === STATUS.startedBlock,
      ahead: this.number(this.start + ANSWER.at.ahead),
      hasTooManyShapes: status === STATUS.tooManyShapes,
      record,
    };
  }

  /**
   * The current answer, read as a charge. One answer stands for all repeats that were charged, and `later`
   * of them came after this one: if 5 repeats bring the count to 12, the second is told 9.
   */
  charge(claim: Claim, holder: string, record: StoredRecord | undefined, later = 0): RedisAnswer {
    const { length } = claim.limits;
    const readings = new Array<Reading>(length);
    const expiries = new Array<number>(length);
    for (let index = 0; index < length; index++) {
      readings[index] = this.reading(index, later * (claim.amounts[index] ?? 0));
      expiries[index] = this.number(this.readingAt(index) + READING.at.expiresAt);
    }
    const resetId = this.number(this.start + ANSWER.at.resetId);
    const delayMs = this.number(this.start + ANSWER.at.delayMs);
    const receipt = { holder, chargedAt: this.time, resetId, expiries, batch: this.batch };
    return { status: 'charged', readings, delayMs, receipt, record };
  }

  block() {
    const blockedMs = this.number(this.start + ANSWER.at.blockedMs);
    return { blockedMs, isPaused: this.bytes[this.start + ANSWER.at.isPaused] === 1 };
  }

  /** Reads what follows the current answer, if that is to an `alert`. */
  alerts({ limits }: Claim) {
    const starts = limits.map((_, index) => this.end + ALERT.size * index);
    this.end += ALERT.size * limits.length;
    const readings = starts.map((start, index) => ({
      ...this.reading(index, 0),
      used: this.number(start + ALERT.at.finalUse),
    }));
    return { readings, marks: starts.map((start) => this.number(start + ALERT.at.mark)) };
  }

  private reading(index: number, chargedLater: number): Reading {
    const start = this.readingAt(index);
    return {
      used: this.number(start + READING.at.used) - chargedLater,
      resetMs: this.number(start + READING.at.resetMs),
      waitMs: this.number(start + READING.at.waitMs),
      isPending: this.bytes[start + READING.at.isPending] === 1,
    };
  }

  private readingAt(index: number): number {
    return this.start + ANSWER.size + READING.size * index;
  }

  private number(at: number): number {
    // Adding 0 turns Lua's negative zero into 0.
    return this.view.getFloat64(at, true) + 0;
  }
}
