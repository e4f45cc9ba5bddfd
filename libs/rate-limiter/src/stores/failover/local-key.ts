import type { Clock } from '../../engine/clock.js';
import type { Adjusted, Claim, Fits, Reading, Refused } from '../../engine/store.js';
import { isOwnCount, type Limit } from '../../limits/limit.js';
import { cooldownFor, refusalOf } from '../refusals.js';
import { KeyBlock } from './key-block.js';
import { LocalCount } from './local-count.js';
import type { Remembered } from './recoverable-store.js';
import type { Snapshot } from './snapshot.js';
import type { Snapshots } from './snapshots.js';

/** For this long, other processes are assumed to keep the permits that they were last seen to hold. */
const PERMITS_TRUSTED_MS = 30_000;

/** This process's view of one key in an outage: the key's decoded snapshot, plus all that was done here since. */
export class LocalKey extends KeyBlock {
  /** How far the store's clock is ahead of this process's. */
  readonly clockOffset: number;
  private readonly share: number;
  private remembered: Remembered | undefined;
  private readonly counts = new Map<string, LocalCount>();

  constructor(
    private readonly snapshot: Snapshot | undefined,
    private readonly snapshots: Snapshots,
    private readonly clock: Clock,
  ) {
    super();
    this.clockOffset = snapshot?.clockOffset ?? clock.wallTime() - clock.now();
    this.share = snapshot?.share ?? 1;
    this.remembered = snapshot?.decode(this.clockOffset);
    this.blockedUntil = (this.remembered?.entries.block?.[0] ?? 0) - this.clockOffset;
    this.pausedUntil = (this.remembered?.entries.pause?.[0] ?? 0) - this.clockOffset;
  }

  get blockedMs(): number {
    return Math.max(0, this.blockedUntil - this.clock.now());
  }

  get isPaused(): boolean {
    return this.pausedUntil > this.clock.now();
  }

  /** The time on the store's clock. */
  now(): number {
    return this.clock.now() + this.clockOffset;
  }

  countOf(given: Limit): LocalCount {
    const { remembered, clockOffset } = this;
    const { id } = given;
    // An override's times are this process's, and a count works in the store's.
    const rates = given.rates?.map(({ count, until }) => ({ count, until: until + clockOffset }));
    const limit = rates ? { ...given, rates } : given;
    let count = this.counts.get(id);
    if (!count) {
      const uses = remembered?.uses[remembered.claim.limits.findIndex((each) => each.id === id)];
      const share = isOwnCount(id) ? 1 : this.share;
      count = new LocalCount(limit, share, this.now(), remembered?.entries[id], uses);
      this.counts.set(id, count);
    }
    count.limit = limit;
    return count;
  }

  /** Answers a claim without charging it. */
  read(claim: Claim): Fits | Refused {
    const { blockedMs, isPaused } = this;
    const now = this.now();
    const readings = claim.limits.map((limit, at) =>
      limit.held
        ? this.readPermits(claim, at)
        : this.countOf(limit).read(claim, claim.amounts[at] ?? null, now),
    );
    const fits = blockedMs === 0 && readings.every(({ waitMs }) => waitMs === 0);
    return fits ? { status: 'fits', readings } : refusalOf(readings, blockedMs, isPaused);
  }

  /** What a store would answer after a charge or a refund. */
  adjusted(claim: Claim, receipt: unknown): Adjusted {
    const { readings } = this.read({ ...claim, amounts: claim.amounts.map(() => null) });
    return { readings, blockedMs: this.blockedMs, receipt };
  }

  /**
   * The cooldown of the block that a refusal starts, or 0 if it starts none. Only use from this outage can
   * start one: the snapshot may be from before support reset the key through another process.
   */
  cooldownFor(claim: Claim, { readings, blockedMs }: Refused): number {
    if (blockedMs > 0 || this.clock.now() < this.cooldownUntil) return 0;
    const isRemembered = (at: number) =>
      this.now() < this.countOf(claim.limits[at]!).rememberedUntil;
    return cooldownFor(claim, readings, isRemembered);
  }

  override reset(): void {
    super.reset();
    this.remembered = undefined;
    this.counts.clear();
  }

  /**
   * This process keeps its permits, and gets its share of the free ones. Say the limit is 10, others held 2
   * and the share is a quarter: this process may hold 2 of the other 8. After 30 s the others' permits count
   * as free too, and it may hold 3. It always has room for one call if that many permits are free.
   */
  private readPermits(claim: Claim, at: number): Reading {
    const [limit, amount] = [claim.limits[at]!, claim.amounts[at] ?? 0];
    const last = this.snapshot?.readingOf(limit);
    const isTrusted = last && this.clock.now() < last.takenAt + PERMITS_TRUSTED_MS;
    const free = Math.max(0, limit.capacity - (isTrusted ? last.used : 0));
    const share = limit.soft || isOwnCount(limit.id) ? 1 : this.share;
    const leftToOthers = Math.max(0, free - Math.max(amount, Math.ceil(share * free)));
    const used =
      this.snapshots.permitsOf(claim, limit) + (isTrusted ? last.heldByOthers : 0) + leftToOthers;
    const fits =
      claim.amounts[at] === null || (amount <= limit.maxCharge && used + amount <= limit.capacity);
    return { used, resetMs: 0, waitMs: fits ? 0 : Infinity, isPending: false };
  }
}
