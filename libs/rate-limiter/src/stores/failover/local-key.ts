import type { Clock } from '../../engine/clock.js';
import type { Claim, Fits, Reading, Refused } from '../../engine/store.js';
import { isOwnCount, type Limit } from '../../limits/limit.js';
import { KeyBlock } from './key-block.js';
import { LocalCount } from './local-count.js';
import type { Remembered } from './recoverable-store.js';
import type { Snapshot } from './snapshot.js';
import type { Snapshots } from './snapshots.js';

/** How long the permits that other processes were seen to hold are taken to be held still. */
const PERMITS_TRUSTED_MS = 30_000;

/** One key as this process takes it to stand in an outage: its snapshot, and all that was done here since. */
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

  /** The store's time. */
  now(): number {
    return this.clock.now() + this.clockOffset;
  }

  countOf(limit: Limit): LocalCount {
    const { counts, remembered } = this;
    const { id } = limit;
    if (!counts.has(id)) {
      const uses = remembered?.uses[remembered.claim.limits.findIndex((each) => each.id === id)];
      const share = isOwnCount(id) ? 1 : this.share;
      counts.set(
        id,
        new LocalCount(limit, share, this.now(), this.clockOffset, remembered?.entries[id], uses),
      );
    }
    return counts.get(id)!;
  }

  /** Answers a claim without charging it. */
  read(claim: Claim): Fits | Refused {
    const now = this.now();
    const readings = claim.limits.map((limit, at) =>
      limit.held ? this.readPermits(claim, at) : this.countOf(limit).read(claim, at, now),
    );
    const blockedMs = this.blockedMs;
    if (blockedMs === 0 && readings.every(({ waitMs }) => waitMs === 0)) {
      return { status: 'fits', readings };
    }
    const { isPaused } = this;
    return {
      status: 'refused',
      readings,
      blockedMs,
      isPaused,
      startedBlock: false,
      ahead: 0,
      hasTooManyShapes: false,
    };
  }

  /**
   * Whether a refusal may start a block. Only use from this outage can: a snapshot may be from before
   * support reset the key through another process.
   */
  mayBlock({ limits, amounts }: Claim, { readings, blockedMs }: Refused): boolean {
    const now = this.now();
    if (blockedMs > 0 || this.clock.now() < this.cooldownUntil) return false;
    if (limits.some(({ maxCharge }, at) => (amounts[at] ?? -1) > maxCharge)) return false;
    const isCertain = ({ waitMs, isPending }: Reading, limit: Limit) =>
      waitMs > 0 && !limit.held && !isPending && now >= this.countOf(limit).rememberedUntil;
    return readings.some((reading, at) => isCertain(reading, limits[at]!));
  }

  override reset(): void {
    super.reset();
    this.remembered = undefined;
    this.counts.clear();
  }

  /** At first, this process keeps its permits and gets its share of the free ones. Later it gets its share of all. */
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
