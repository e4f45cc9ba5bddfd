import type { Clock } from '../../engine/clock.js';
import { idOf, takesPermits, type Claim, type Owner } from '../../engine/store.js';
import type { Amounts } from '../../limits/limit-set.js';
import type { Limit } from '../../limits/limit.js';
import { ownCopy } from '../../options/recent.js';
import { Permits } from '../memory/permits.js';
import { KeyTable } from './key-table.js';
import type { KeyState } from './recoverable-store.js';
import { Snapshot } from './snapshot.js';

/** Larger than any time, so adding it puts a snapshot above every one of a lower tier. */
const TIER = 1e15;

/** The snapshots of this process's recent keys, and the permits that it holds. */
export class Snapshots extends KeyTable<Snapshot> {
  private readonly ownPermits = new Permits();

  constructor(
    private readonly maxKeys: number,
    private readonly clock: Clock,
  ) {
    super();
  }

  findOrAdd(owner: Owner): Snapshot {
    const found = this.find(owner);
    if (found) return found;
    if (this.rows.length >= this.maxKeys) {
      const now = this.clock.now();
      this.remove(this.leastOf((snapshot) => worthOf(snapshot, now)));
    }
    return this.add(new Snapshot(owner.scope, ownCopy(owner.key)));
  }

  /**
   * Updates a key's snapshot from the store's answer to a call that was made at `askedAt`. `own` is what that
   * call charged or refunded: any further change in usage is other processes'. An unused key gets no snapshot.
   */
  applyAnswer(
    claim: Claim,
    answer: KeyState | void,
    own: Amounts | undefined,
    askedAt: number,
    now: number,
  ): Snapshot | undefined {
    if (!answer?.readings?.length && !answer?.record) return undefined;
    const { readings = [], record, blockedMs = 0 } = answer;
    const isUnused = () => !record?.bytes && !blockedMs && readings.every(({ used }) => used === 0);
    const snapshot = this.find(claim) ?? (isUnused() ? undefined : this.findOrAdd(claim));
    if (!snapshot) return undefined;
    snapshot.update(record, askedAt);
    if (readings.length > 0) snapshot.setLimits(claim);
    snapshot.blockedUntil = blockedMs && now + blockedMs;
    snapshot.pausedUntil = answer.isPaused ? snapshot.blockedUntil : 0;
    snapshot.spentUntil = 0;
    const longest = longestOf(claim.limits);
    for (let at = 0; at < readings.length; at++) {
      const [last, reading] = [snapshot.readings[at]!, readings[at]!];
      const { limit } = last;
      const mine = limit.held ? this.permitsOf(claim, limit) : (own?.[at] ?? 0);
      if (at === longest) snapshot.updateShare(last, reading, mine, askedAt);
      if (limit.held) last.heldByOthers = Math.max(0, reading.used - mine);
      last.used = reading.used;
      last.resetMs = reading.resetMs;
      last.takenAt = now;
      if (reading.used + (claim.amounts[at] || 1) <= limit.capacity) continue;
      snapshot.spentUntil = Math.max(snapshot.spentUntil, now + reading.resetMs);
    }
    return snapshot;
  }

  /** The concurrency permits that this process holds, whoever granted them. */
  permitsOf(owner: Owner, { id }: Limit): number {
    return this.ownPermits.held(id, idOf(owner));
  }

  /** Counts a claim's permits in, or with -1 out. */
  countPermits(claim: Claim, sign: 1 | -1): void {
    if (takesPermits(claim)) this.ownPermits.count(claim, idOf(claim), sign);
  }
}

/**
 * The limit with the longest window shows best who uses a key. Among equals this takes the last, because
 * `adaptive` puts first a copy that counts only this process's calls.
 */
function longestOf(limits: readonly Limit[]): number {
  let longest = 0;
  for (let at = 1; at < limits.length; at++) {
    if (limits[at]!.window >= limits[longest]!.window) longest = at;
  }
  return longest;
}

/** Blocked keys are kept longest, then spent ones, and then the most recent. */
function worthOf({ blockedUntil, spentUntil, takenAt }: Snapshot, now: number): number {
  if (blockedUntil > now) return 2 * TIER + blockedUntil;
  return spentUntil > now ? TIER + spentUntil : takenAt;
}
