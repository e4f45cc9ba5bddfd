import type { Adjusted, Alerted, Answer, Charged, Claim, Reading } from '../../engine/store.js';
import { mayRefund } from '../../limits/algorithm.js';
import { markReached } from '../../limits/alerts.js';
import type { Limit } from '../../limits/limit.js';
import { AlertMarks } from './alert-marks.js';
import type { Blocks } from './blocks.js';
import { QueuePositions } from './queue-positions.js';
import { PendingCharges, type PendingShare } from './pending.js';
import { Permits } from './permits.js';
import { Rows } from './rows.js';
import { Tier } from './shard.js';
import { keepUntil, type Table, type TableHost } from './table.js';
import type { Receipt, Tally } from './receipt.js';

/** All that a memory store knows of one scope. `read` picks the claim that the next step acts on. */
export class ScopeCounts {
  readonly rows: Rows;
  readonly permits: Permits;
  readonly pending = new PendingCharges();
  readonly queuePositions = new QueuePositions();
  blocks: Blocks | undefined;
  private marks: AlertMarks | undefined;
  /** Whether the claim by itself can be charged, and how many counts that would add. */
  fits = false;
  missing = 0;
  private readings: Tally[] = [];
  private now = 0;
  /** 0 in the quiet time after a block, and undefined past that. */
  private blockedMs: number | undefined;
  private ahead = 0;
  private hasTooManyShapes = false;

  constructor(
    private readonly host: TableHost,
    readonly id: string,
  ) {
    this.rows = new Rows(host);
    this.permits = new Permits(host);
  }

  get tables(): Table[] {
    return [this.rows.tables, this.blocks?.table ?? [], this.marks?.table ?? []].flat();
  }

  read(claim: Claim, now: number): void {
    const { key, limits, amounts } = claim;
    const { rows } = this;
    rows.seek(key, limits, now);
    const readings = (this.readings = new Array<Tally>(limits.length));
    let fits = true;
    let { missing } = rows;
    for (let at = 0; at < limits.length; at++) {
      const limit = limits[at]!;
      const amount = amounts[at] ?? null;
      const used = this.inUse(limit, at);
      let waitMs = 0;
      let isPending = false;
      if (amount !== null) {
        const isEarly = limit.paced && used > 0 && this.timeUntil(limit, at, 0) > claim.maxDelayMs;
        const room = isEarly ? 0 : limit.capacity - amount;
        if (amount > limit.maxCharge) waitMs = Infinity;
        else if (used > room) {
          waitMs = this.timeUntil(limit, at, room);
          isPending = claim.pending !== 'none' && used - this.pendingIn(limit, at) <= room;
        }
        if (limit.held && used === 0) missing++;
      }
      if (waitMs > 0) fits = false;
      readings[at] = { used, resetMs: 0, waitMs, isPending, expiresAt: 0, share: undefined };
    }
    this.now = now;
    this.missing = missing;
    this.blockedMs = this.blocks?.leftOf(key, rows.hash, now);
    this.hasTooManyShapes = rows.hasTooManyShapes(amounts);
    fits &&= !this.blockedMs && !this.hasTooManyShapes;
    this.ahead = claim.place ? this.queuePositions.ahead(claim, fits, now) : 0;
    this.fits = fits && this.ahead === 0;
  }

  /** Charges the claim that was read, which fits. */
  charge(claim: Claim): Charged<Receipt> {
    const { limits, amounts, key } = claim;
    const { readings, rows } = this;
    const pending = claim.pending === 'own' ? { shares: [] } : undefined;
    let delayMs = 0;
    for (let at = 0; at < limits.length; at++) {
      const limit = limits[at]!;
      const amount = amounts[at];
      const reading = readings[at]!;
      if (amount && limit.held) {
        this.permits.change(limit.id, key, amount);
        reading.used += amount;
      } else if (amount) {
        if (limit.paced && reading.used > 0) {
          delayMs = Math.max(delayMs, this.timeUntil(limit, at, 0));
        }
        this.add(claim, at, amount, pending?.shares);
        if (this.blockedMs === 0) this.blocks!.remove(key, rows.hash);
      }
      reading.resetMs = this.timeToReset(limit, at);
    }
    return { status: 'charged', readings, delayMs, receipt: this.receipt(pending) };
  }

  /** Starts a new plan's rates for the claim that was read, so that its refusal's time comes true. */
  startNewRates(claim: Claim): void {
    const { rows, readings } = this;
    claim.limits.forEach((limit, at) => {
      const column = readings[at]!.used > 0 && rows.columns[at];
      if (!column || !column.algorithm.hasOldRate?.(rows.row!.enter(column), limit)) return;
      this.add(claim, at, 0, undefined);
      this.read(claim, this.now);
    });
  }

  /** Answers the claim that was read, without charging it. */
  answer(claim: Claim): Answer<Receipt> {
    const { readings, blockedMs = 0, ahead, hasTooManyShapes } = this;
    const { row } = this.rows;
    this.noteResets(claim);
    if (this.fits) return { status: 'fits', readings };
    if (row?.tier === Tier.ordinary && readings.some(hasToWait)) row.tier = Tier.rejected;
    return {
      status: 'refused',
      readings,
      blockedMs,
      isPaused: blockedMs > 0 && this.blocks!.isPause(this.rows.key, this.rows.hash, this.now),
      startedBlock: false,
      ahead,
      hasTooManyShapes,
    };
  }

  /** The block that the refusal of the claim that was read calls for, and the quiet time after it. */
  blockDue({
    blockMs,
    limits,
    amounts,
  }: Claim): { blockMs: number; cooldownMs: number } | undefined {
    if (blockMs === 0 || this.blockedMs === 0) return undefined;
    if (limits.some(({ maxCharge }, at) => (amounts[at] ?? -1) > maxCharge)) return undefined;
    const timed = this.readings.filter(({ waitMs }) => waitMs > 0 && waitMs < Infinity);
    if (timed.every(({ isPending }) => isPending)) return undefined;
    const cooldownMs = Math.max(...timed.map(({ waitMs }) => waitMs));
    return { blockMs: this.blockedMs === undefined ? blockMs : 0, cooldownMs };
  }

  /** Corrects a charge of the claim that was read. */
  adjust(claim: Claim, receipt: Receipt, amounts: readonly number[]): Adjusted<Receipt> {
    claim.limits.forEach((limit, at) => {
      const amount = amounts[at]!;
      if (amount > 0) this.add(claim, at, amount, receipt.pending?.shares);
      if (amount < 0) this.refund(limit, at, -amount, receipt);
    });
    this.noteResets(claim);
    const { readings, blockedMs = 0 } = this;
    return { readings, blockedMs, receipt: this.receipt(receipt.pending) };
  }

  /** Charges the claim that was read, whether or not it fits. */
  record(claim: Claim, amounts: readonly number[], expiresInMs?: number): Adjusted<Receipt> {
    const { readings, blockedMs = 0 } = this;
    const pending = claim.pending === 'own' ? { shares: [] } : undefined;
    claim.limits.forEach(({ held, id }, at) => {
      const amount = amounts[at]!;
      if (amount === 0) return;
      if (!held) return this.add(claim, at, amount, pending?.shares, expiresInMs);
      this.permits.change(id, claim.key, amount);
      readings[at]!.used += amount;
    });
    this.noteResets(claim);
    return { readings, blockedMs, receipt: this.receipt(pending) };
  }

  /** Marks the windows of the claim that was read. */
  alert(claim: Claim): Alerted {
    const { rows, readings, now } = this;
    this.noteResets(claim);
    const marks = claim.limits.map((limit, at) => {
      const reading = readings[at]!;
      if (limit.alerts.length === 0 || reading.used === 0) return 0;
      reading.used = Math.max(0, reading.used - this.pendingIn(limit, at));
      const column = rows.columns[at]!;
      const { serial, expiresAt: endsAt } = rows.row!.enter(column);
      const endsInMs = endsAt - rows.timeFor(column);
      const window = { name: `${limit.id},${claim.key}`, serial, endsAt, endsInMs };
      this.marks ??= new AlertMarks(this.host);
      return this.marks.raise(window, markReached(limit.alerts, reading.used), now);
    });
    return { readings, marks };
  }

  dropEmpty(): void {
    if (this.marks?.table.isEmpty) this.marks = undefined;
    this.rows.tables = this.rows.tables.filter(({ isEmpty }) => !isEmpty);
    if (this.blocks?.table.isEmpty) this.blocks = undefined;
  }

  private add(
    claim: Claim,
    at: number,
    amount: number,
    shares: PendingShare[] | undefined,
    expiresInMs?: number,
  ): void {
    const { rows, now, host } = this;
    const limit = claim.limits[at]!;
    const reading = this.readings[at]!;
    const row = rows.open();
    const column = rows.columns[at]!;
    const time = rows.timeFor(column);
    if (row.rowExpiresAt <= now) row.tier = Tier.ordinary;
    if (reading.used === 0 && claim.pending !== 'none') this.pending.forget(limit.id, claim.key);
    const { algorithm } = column;
    const usage = row.enter(column);
    reading.expiresAt =
      expiresInMs === undefined
        ? algorithm.charge(usage, limit, time, reading.used, amount, claim.calendars?.[at])
        : algorithm.chargeLate(usage, limit, time, reading.used, amount, time + expiresInMs);
    reading.used += amount;
    keepUntil(host, row, now + row.expiresAt - time + limit.shortestPeriod, now);
    shares?.push(
      (reading.share = this.pending.add(limit.id, claim.key, reading.expiresAt, amount)),
    );
  }

  private refund(limit: Limit, at: number, amount: number, receipt: Receipt): void {
    const { row, columns } = this.rows;
    const [column, reading] = [columns[at], this.readings[at]!];
    const { expiresAt, share } = receipt.tallies[at]!;
    if (share) receipt.scope.pending.reduce(share, amount);
    if (!column || reading.used === 0 || row?.serial !== receipt.serial) return;
    const time = this.rows.timeFor(column);
    if (!mayRefund(limit, expiresAt, time)) return;
    column.algorithm.refund(row.enter(column), limit, time, amount, expiresAt, receipt.chargedAt);
    reading.used = this.inUse(limit, at);
  }

  private receipt(pending: Receipt['pending']): Receipt {
    const serial = this.rows.row?.serial ?? 0;
    return { scope: this, serial, chargedAt: this.now, tallies: this.readings, pending };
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

  private timeToReset(limit: Limit, at: number): number {
    const target = Math.min(this.readings[at]!.used, limit.capacity) - 1;
    return target < 0 || limit.held ? 0 : this.timeUntil(limit, at, target);
  }

  private noteResets({ limits }: Claim): void {
    for (let at = 0; at < limits.length; at++) {
      this.readings[at]!.resetMs = this.timeToReset(limits[at]!, at);
    }
  }
}

function hasToWait({ waitMs }: Reading): boolean {
  return waitMs > 0;
}
