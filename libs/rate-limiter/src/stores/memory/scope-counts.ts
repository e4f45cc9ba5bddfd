// Every operation on a scope has two steps. `read` finds the key's row and works out each limit's usage and
// wait, and changes no count. One of `charge`, `answer`, `adjust`, `record` and `alert` then acts on what was
// read. That is how the store checks all claims of a call before it charges any: the claims have different
// scopes, so each scope holds one claim's readings in the meantime.
import type { Adjusted, Alerted, Answer, Charged, Claim } from '../../engine/store.js';
import { mayRefund } from '../../limits/algorithm.js';
import { markReached } from '../../limits/alerts.js';
import type { Limit } from '../../limits/limit.js';
import { refusalOf } from '../refusals.js';
import type { Blocks, BlockState } from './blocks.js';
import { endPending, PendingCharges } from './pending.js';
import { Permits } from './permits.js';
import { QueuePositions } from './queue-positions.js';
import { tallyOf, type Receipt, type Tally } from './receipt.js';
import { Rows } from './rows.js';
import { Tier, type Host } from './shard.js';
import type { Table } from './table.js';

/** All that a memory store knows of one scope. */
export class ScopeCounts {
  readonly rows: Rows;
  readonly permits: Permits;
  readonly queuePositions = new QueuePositions();
  /** Undefined while no key is blocked, which saves every call a look-up. */
  blocks: Blocks | undefined;
  private readonly pending = new PendingCharges();

  // What the latest `read` found.
  /** Whether the claim by itself can be charged. */
  fits = false;
  /** How many counts a charge would add to the store. */
  missing = 0;
  block: BlockState | undefined;
  private readings: Tally[] = [];
  private now = 0;
  private delayMs = 0;
  private ahead = 0;
  private hasTooManyShapes = false;

  constructor(
    readonly host: Host,
    readonly id: string,
  ) {
    this.rows = new Rows(host);
    this.permits = new Permits(host);
  }

  get tables(): Table[] {
    return this.rows.tables.concat(this.blocks ?? []);
  }

  read(claim: Claim, now: number): void {
    const { key, limits, amounts } = claim;
    const { rows } = this;
    rows.seek(key, limits, now);
    const readings = (this.readings = new Array<Tally>(limits.length));
    let fits = true;
    let { missing } = rows;
    this.delayMs = 0;
    for (let at = 0; at < limits.length; at++) {
      const limit = limits[at]!;
      const amount = amounts[at] ?? null;
      const used = this.inUse(limit, at);
      let waitMs = 0;
      let isPending = false;
      if (amount !== null) {
        // A leaky bucket whose next turn is too far off to book has no room until that turn.
        const turnInMs = limit.paced && used > 0 ? this.timeUntil(limit, at, 0) : 0;
        const room = turnInMs > claim.maxDelayMs ? 0 : limit.capacity - amount;
        if (amount > limit.maxCharge) waitMs = Infinity;
        else if (used > room) {
          waitMs = this.timeUntil(limit, at, room);
          isPending = claim.pending !== 'none' && used - this.pendingIn(limit, at) <= room;
        }
        if (amount > 0 && turnInMs > this.delayMs) this.delayMs = turnInMs;
        if (limit.held && used === 0) missing++;
      }
      if (waitMs > 0) fits = false;
      readings[at] = tallyOf(used, waitMs, isPending);
    }
    this.now = now;
    this.missing = missing;
    this.block = this.blocks?.read(key, now);
    this.hasTooManyShapes = rows.hasTooManyShapes(amounts);
    fits &&= !this.block?.blockedMs && !this.hasTooManyShapes;
    this.ahead = claim.place ? this.queuePositions.ahead(claim, fits, now) : 0;
    this.fits = fits && this.ahead === 0;
  }

  /** Charges a claim that fits. */
  charge(claim: Claim): Charged<Receipt> {
    const { limits, amounts, key } = claim;
    // A window or bucket has had room again, so the cooldown ends and the next excess may start a block.
    if (this.block && limits.some(({ held }, at) => !held && amounts[at])) {
      this.blocks!.find(key)!.remove();
    }
    const { readings, receipt } = this.record(claim);
    return { status: 'charged', readings, delayMs: this.delayMs, receipt };
  }

  /** Answers a claim without charging it. */
  answer(claim: Claim): Answer<Receipt> {
    const { readings, block, ahead, hasTooManyShapes } = this;
    const { row } = this.rows;
    this.noteResets(claim);
    if (this.fits) return { status: 'fits', readings };
    if (row && readings.some(({ waitMs }) => waitMs > 0)) row.tier = Tier.rejected;
    const refusal = refusalOf(readings, block?.blockedMs, block?.isPaused);
    return ahead > 0 || hasTooManyShapes ? { ...refusal, ahead, hasTooManyShapes } : refusal;
  }

  /** Charges a claim whether or not it fits. */
  record(claim: Claim, expiresInMs?: number): Adjusted<Receipt> {
    const pending = claim.pending === 'own' ? { amounts: [] } : undefined;
    this.permits.count(claim, claim.key, 1);
    return this.addAll(claim, pending, expiresInMs);
  }

  /** Corrects an earlier charge: refunds the negative amounts, and adds the positive ones. */
  adjust(claim: Claim, receipt: Receipt): Adjusted<Receipt> {
    claim.limits.forEach((limit, at) => {
      if (claim.amounts[at]! < 0) this.refund(limit, at, -claim.amounts[at]!, receipt);
    });
    return this.addAll(claim, receipt.pending);
  }

  /** Raises each window's alert mark, and gives the marks that the windows had before. */
  alert(claim: Claim): Alerted {
    const { rows, readings } = this;
    this.noteResets(claim);
    const marks = claim.limits.map((limit, at) => {
      const reading = readings[at]!;
      if (limit.alerts.length === 0 || reading.used === 0) return 0;
      reading.used = Math.max(0, reading.used - this.pendingIn(limit, at));
      // A fixed window has no log of uses, so its column's log holds the mark, beside the end of the window
      // that the mark is for. The mark then goes with its row in a reset, a sweep or an eviction.
      const usage = rows.row!.enter(rows.columns[at]!);
      const before = usage.log[0] === usage.expiresAt ? usage.log[1]! : 0;
      const mark = markReached(limit.alerts, reading.used);
      if (mark > before) usage.log = [usage.expiresAt, mark];
      return before;
    });
    return { readings, marks };
  }

  /**
   * After a change of plan, a bucket refills at its old rate until it is next charged. A refused call
   * charges it 0 for that reason, or the retry time, which assumes the new rate, would not come true.
   */
  startNewRates(claim: Claim): void {
    const { rows, readings } = this;
    claim.limits.forEach((limit, at) => {
      const column = readings[at]!.used > 0 && rows.columns[at];
      if (!column || !column.algorithm.hasOldRate?.(rows.row!.enter(column), limit)) return;
      this.add(claim, at, 0, undefined);
      this.read(claim, this.now);
    });
  }

  dropEmpty(): void {
    this.rows.tables = this.rows.tables.filter(({ isEmpty }) => !isEmpty);
    if (this.blocks?.isEmpty) this.blocks = undefined;
  }

  private addAll(
    claim: Claim,
    pending: Receipt['pending'],
    expiresInMs?: number,
  ): Adjusted<Receipt> {
    const { readings } = this;
    for (let at = 0; at < readings.length; at++) {
      const amount = claim.amounts[at] ?? 0;
      if (amount <= 0) continue;
      if (!claim.limits[at]!.held) this.add(claim, at, amount, pending, expiresInMs);
      readings[at]!.used += amount;
    }
    this.noteResets(claim);
    const serial = this.rows.row?.serial ?? 0;
    const receipt = { scope: this, serial, chargedAt: this.now, readings, pending };
    return { readings, blockedMs: this.block?.blockedMs ?? 0, receipt };
  }

  /** Charges one window or bucket. */
  private add(
    { limits, key, calendars, pending: whose }: Claim,
    at: number,
    amount: number,
    pending: Receipt['pending'],
    expiresInMs?: number,
  ): void {
    const { rows, now } = this;
    const limit = limits[at]!;
    const reading = this.readings[at]!;
    const row = rows.open();
    const column = rows.columns[at]!;
    const time = rows.timeFor(column);
    if (row.rowExpiresAt <= now) row.tier = Tier.ordinary;
    if (reading.used === 0 && whose !== 'none') this.pending.forget(limit.id, key);
    const { algorithm } = column;
    row.enter(column);
    reading.expiresAt =
      expiresInMs === undefined
        ? algorithm.charge(row, limit, time, reading.used, amount, calendars?.[at])
        : algorithm.chargeLate(row, limit, time, reading.used, amount, time + expiresInMs);
    row.keepUntil(now + row.expiresAt - time + limit.shortestPeriod, now);
    if (!pending?.amounts) return;
    reading.pending = this.pending.add(limit.id, key, reading.expiresAt, amount);
    pending.amounts.push(reading.pending);
  }

  private refund(limit: Limit, at: number, amount: number, receipt: Receipt): void {
    const { row, columns } = this.rows;
    const [column, reading] = [columns[at], this.readings[at]!];
    const { expiresAt, pending } = receipt.readings[at]!;
    if (pending) endPending(pending, amount);
    if (!column || reading.used === 0 || row?.serial !== receipt.serial) return;
    const time = this.rows.timeFor(column);
    if (!mayRefund(limit, expiresAt, time)) return;
    column.algorithm.refund(row.enter(column), limit, time, amount, expiresAt, receipt.chargedAt);
    reading.used = this.inUse(limit, at);
  }

  private inUse(limit: Limit, at: number): number {
    const { rows } = this;
    if (limit.held) return this.permits.held(limit.id, rows.key);
    const column = rows.columns[at];
    const usage = column && rows.row?.enter(column);
    if (!usage) return 0;
    const time = rows.timeFor(column);
    return usage.expiresAt > time ? column.algorithm.inUse(usage, limit, time) : 0;
  }

  private pendingIn(limit: Limit, at: number): number {
    const { columns, key } = this.rows;
    return limit.held ? 0 : this.pending.total(limit.id, key, this.rows.timeFor(columns[at]!));
  }

  private timeUntil(limit: Limit, at: number, target: number): number {
    if (limit.held) return Infinity;
    const { rows } = this;
    const column = rows.columns[at]!;
    return column.algorithm.timeUntil(rows.row!.enter(column), limit, rows.timeFor(column), target);
  }

  /** Fills in each reading's `resetMs`: the time until one more permit is free than now. */
  private noteResets({ limits }: Claim): void {
    for (let at = 0; at < limits.length; at++) {
      const limit = limits[at]!;
      const reading = this.readings[at]!;
      const target = Math.min(reading.used, limit.capacity) - 1;
      reading.resetMs = target < 0 || limit.held ? 0 : this.timeUntil(limit, at, target);
    }
  }
}
