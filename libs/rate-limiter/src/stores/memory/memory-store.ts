import { systemClock, type Clock } from '../../engine/clock.js';
import type { Claim, Owner, RateLimitStore, Reading, Verdict } from '../../engine/store.js';
import { chargeFor, isConcurrency, isLeakyBucket, type Limit } from '../../limits/limit.js';
import type { Count } from '../../limits/rate.js';
import { optional, readCount, readOptions, within } from '../../limits/setting.js';
import { KeySpace } from './key-space.js';
import { Rank, type Shard } from './shard.js';
import type { Table } from './table.js';

/** Options of `MemoryStore`. */
export interface MemoryStoreOptions {
  /** The most counts kept, one for each client and limit. Default 1,000,000. */
  maxKeys?: Count;
  /** For tests: a `ManualClock`. */
  clock?: Clock;
}

/** Counts in this process's memory. Every answer is synchronous. */
export class MemoryStore implements RateLimitStore {
  readonly clock: Clock;
  /** @internal */
  readonly space: KeySpace;
  // What the decision under way has looked up, one entry for each limit of each claim.
  private readonly tables: Table[] = [];
  private readonly cursors: Shard[] = [];
  private readonly times: number[] = [];

  constructor(options: MemoryStoreOptions = {}) {
    const maxKeys = within('MemoryStore', () =>
      optional(readOptions(options, ['maxKeys', 'clock']), 'maxKeys', (value) =>
        readCount(value, 1, 100_000_000),
      ),
    );
    this.clock = options.clock ?? systemClock;
    this.space = new KeySpace(this.clock, maxKeys ?? 1_000_000);
  }

  /** How many counts are kept now. */
  get size(): number {
    return this.space.size;
  }

  /** Forgets every count and block. */
  clear(): void {
    this.space.clear();
  }

  acquire(claims: readonly Claim[]): Verdict[] {
    const now = this.clock.now();
    const verdicts = this.read(claims, now);
    let admitted = true;
    let limits = 0;
    for (let index = 0; index < claims.length; index++) {
      admitted &&= verdicts[index]!.granted || claims[index]!.policy.shadow;
      limits += claims[index]!.limits.length;
    }
    if (
      admitted &&
      !this.space.hasRoomFor(limits) &&
      !this.space.hasRoomFor(this.missing(limits))
    ) {
      return this.space.makeRoomFor(this.missing(limits))
        ? this.acquire(claims)
        : refuseAll(verdicts);
    }

    let slot = 0;
    let mayBlock = false;
    for (let index = 0; index < claims.length; index++) {
      const claim = claims[index]!;
      const verdict = verdicts[index]!;
      if (!verdict.granted) {
        this.markRejected(claim, slot);
        mayBlock ||= claim.policy.blockMs > 0;
      } else if (admitted) this.charge(claim, verdict, slot);
      verdict.granted &&= admitted;
      slot = this.timeResets(claim, verdict, slot);
    }
    if (mayBlock) claims.forEach((claim, index) => this.startBlock(claim, verdicts[index]!));
    return verdicts;
  }

  peek(claims: readonly Claim[]): Verdict[] {
    const verdicts = this.read(claims, this.clock.now());
    let slot = 0;
    for (const [index, verdict] of verdicts.entries()) {
      verdict.granted = false;
      slot = this.timeResets(claims[index]!, verdict, slot);
    }
    return verdicts;
  }

  adjust(claim: Claim, grant: Verdict, amounts: readonly number[]): Verdict {
    const lapses = claim.limits.map((limit, at) => {
      const amount = amounts[at]!;
      const { lapsesAt } = grant.readings[at]!;
      const table = this.space.of(claim.scope).of(limit);
      const now = table.calendar ? this.clock.wallTime() : this.clock.now();
      if (amount > 0 && this.reserveRow(table, claim.key)) {
        const shard = table.seek(claim.key);
        return this.add(
          table,
          shard,
          claim.key,
          limit,
          now,
          inUse(table, shard, limit, now),
          amount,
        );
      }
      if (amount < 0 && lapsesAt > now)
        this.subtract(table, claim.key, limit, now, -amount, lapsesAt);
      return 0;
    });
    const verdict = this.peek([claim])[0]!;
    verdict.readings.forEach((reading, at) =>
      Object.assign(reading, { waitMs: 0, lapsesAt: lapses[at] }),
    );
    return { ...verdict, granted: true };
  }

  release(claim: Claim): void {
    for (const limit of claim.limits) {
      if (!isConcurrency(limit)) continue;
      const table = this.space.of(claim.scope).of(limit);
      // Time 0 is long past on any clock, so the last release leaves the row to the sweep.
      this.subtract(table, claim.key, limit, 0, chargeFor(limit, claim.cost), 0);
    }
  }

  block({ scope, key }: Owner, durationMs: number): void {
    const table = this.space.of(scope).ofBlocks();
    if (!this.reserveRow(table, key)) return;
    const shard = table.seek(key);
    const now = this.clock.now();
    if (!shard.found) this.space.insert(shard, key);
    shard.expiresAt = now + durationMs;
    shard.rank = Rank.blocked;
    this.space.track(shard, now);
  }

  reset({ scope, key }: Owner): void {
    for (const table of this.space.of(scope).all()) {
      const shard = table.seek(key);
      if (shard.found && shard.rank !== Rank.held) this.space.remove(shard);
    }
  }

  /** Looks up every limit of every claim. A verdict is `granted` if its own claim fits. */
  private read(claims: readonly Claim[], steadyNow: number): Verdict[] {
    const verdicts = new Array<Verdict>(claims.length);
    let slot = 0;
    for (let index = 0; index < claims.length; index++) {
      const claim = claims[index]!;
      const tables = this.space.of(claim.scope);
      const blockedMs = tables.blocks
        ? Math.max(0, tables.blocks.seek(claim.key).expiresAt - steadyNow)
        : 0;
      const readings = new Array<Reading>(claim.limits.length);
      let granted = blockedMs === 0;
      for (let at = 0; at < readings.length; at++, slot++) {
        const limit = claim.limits[at]!;
        const table = (this.tables[slot] = tables.of(limit));
        const shard = (this.cursors[slot] = table.seek(claim.key));
        const now = (this.times[slot] = table.calendar ? this.clock.wallTime() : steadyNow);
        const used = inUse(table, shard, limit, now);
        const amount = chargeFor(limit, claim.cost);
        const room = !claim.mayWait && isLeakyBucket(limit) ? 0 : limit.capacity - amount;
        let waitMs = 0;
        if (amount > limit.maxCharge) waitMs = Infinity;
        else if (used > room) waitMs = table.algorithm.timeUntil(shard, limit, now, room);
        granted &&= waitMs === 0;
        readings[at] = { used, resetMs: 0, waitMs, lapsesAt: 0 };
      }
      verdicts[index] = { granted, blockedMs, delayMs: 0, readings };
    }
    return verdicts;
  }

  private charge(claim: Claim, verdict: Verdict, slot: number): void {
    for (let at = 0; at < claim.limits.length; at++, slot++) {
      const limit = claim.limits[at]!;
      const reading = verdict.readings[at]!;
      const table = this.tables[slot]!;
      const shard = this.cursors[slot]!;
      const now = this.times[slot]!;
      const amount = chargeFor(limit, claim.cost);
      if (amount === 0) continue;
      if (reading.used > 0 && isLeakyBucket(limit)) {
        verdict.delayMs = Math.max(
          verdict.delayMs,
          table.algorithm.timeUntil(shard, limit, now, 0),
        );
      }
      reading.lapsesAt = this.add(table, shard, claim.key, limit, now, reading.used, amount);
      reading.used += amount;
    }
  }

  /** Fills in `resetMs`, and returns the slot of the next claim. */
  private timeResets({ limits }: Claim, { readings }: Verdict, slot: number): number {
    for (let at = 0; at < limits.length; at++, slot++) {
      const limit = limits[at]!;
      const reading = readings[at]!;
      const target = Math.min(reading.used, limit.capacity) - 1;
      if (target < 0 || isConcurrency(limit)) continue;
      reading.resetMs = this.tables[slot]!.algorithm.timeUntil(
        this.cursors[slot]!,
        limit,
        this.times[slot]!,
        target,
      );
    }
    return slot;
  }

  private markRejected({ limits }: Claim, slot: number): void {
    for (let at = 0; at < limits.length; at++) {
      const shard = this.cursors[slot + at]!;
      if (shard.found && shard.rank === Rank.ordinary) shard.rank = Rank.rejected;
    }
  }

  private startBlock(claim: Claim, { blockedMs, readings }: Verdict): void {
    const timed = readings.filter(({ waitMs }) => waitMs > 0 && waitMs < Infinity);
    const isTooCostly = claim.limits.some(
      (limit) => chargeFor(limit, claim.cost) > limit.maxCharge,
    );
    if (claim.policy.blockMs === 0 || blockedMs > 0 || timed.length === 0 || isTooCostly) return;
    const longest = timed.reduce((a, b) => (b.waitMs > a.waitMs ? b : a));
    longest.waitMs = Math.max(longest.waitMs, claim.policy.blockMs);
    this.block(claim, longest.waitMs);
  }

  private add(
    table: Table,
    shard: Shard,
    key: string,
    limit: Limit,
    now: number,
    used: number,
    amount: number,
  ): number {
    if (!shard.found) this.space.insert(shard, key);
    if (used === 0) shard.rank = isConcurrency(limit) ? Rank.held : Rank.ordinary;
    const lapsesAt = table.algorithm.charge(shard, limit, now, used, amount);
    this.space.track(shard, now);
    return lapsesAt;
  }

  private subtract(
    table: Table,
    key: string,
    limit: Limit,
    now: number,
    amount: number,
    lapsesAt: number,
  ): void {
    const shard = table.seek(key);
    if (shard.expiresAt <= now) return;
    table.algorithm.refund(shard, limit, now, amount, lapsesAt);
    if (shard.expiresAt <= now) shard.rank = Rank.ordinary;
    this.space.track(shard, now);
  }

  private reserveRow(table: Table, key: string): boolean {
    return this.space.hasRoomFor(1) || table.seek(key).found || this.space.makeRoomFor(1);
  }

  private missing(slots: number): number {
    return this.cursors.slice(0, slots).filter((shard) => !shard.found).length;
  }
}

function inUse(table: Table, shard: Shard, limit: Limit, now: number): number {
  return shard.expiresAt > now ? table.algorithm.inUse(shard, limit, now) : 0;
}

/** The store is full of held permits. What can't be counted can't be admitted. */
function refuseAll(verdicts: Verdict[]): Verdict[] {
  for (const verdict of verdicts) {
    verdict.granted = false;
    for (const reading of verdict.readings) reading.waitMs = Infinity;
  }
  return verdicts;
}
