import { ArrivalList } from '../../engine/queue/arrival-list.js';
import { ownCopy } from '../../options/recent.js';
import {
  chargesRates,
  type Alerted,
  type Claim,
  type Owner,
  type Reading,
} from '../../engine/store.js';
import { markReached } from '../../limits/alerts.js';
import type { Amounts } from '../../limits/limit-set.js';
import { LapseOrder } from './lapse-order.js';
import type { OwnPermits } from './own-permits.js';
import { PermitTrace } from './permit-trace.js';
import { Rank, RememberedKey } from './remembered-key.js';

/** A key that is seen again this soon keeps its place in the order of use. */
const SAME_USE_MS = 1000;

/** What any answer of a store shows of a key. */
export interface Sighting {
  readonly readings: readonly Reading[];
  readonly blockedMs?: number;
  readonly isPaused?: boolean;
  readonly stamp?: number;
}

/** The store's last word on this process's recent keys. Spent and blocked ones are kept longest. */
export class RememberedKeys {
  /** How often the store has restarted without its data. */
  restarts = 0;
  private readonly scopes = new Map<string, Map<string, RememberedKey>>();
  /** Ordinary keys go in the order of their use, and the two higher ranks in that of their lapse. */
  private readonly ordinary = new ArrivalList<RememberedKey>();
  private readonly spent = new LapseOrder(lapseOf);
  private readonly blocked = new LapseOrder(lapseOf);
  private size = 0;
  private last: RememberedKey | undefined;

  constructor(
    private readonly maxKeys: number,
    private readonly permits: OwnPermits,
  ) {}

  find({ scope, key }: Owner): RememberedKey | undefined {
    if (this.last?.key === key && this.last.scope === scope) return this.last;
    return (this.last = this.scopes.get(scope.id)?.get(key));
  }

  findOrAdd(owner: Owner, now: number): RememberedKey {
    return this.find(owner) ?? this.add(owner, now);
  }

  *all(): Generator<RememberedKey> {
    for (const keys of this.scopes.values()) yield* keys.values();
  }

  /** Takes in the answer to a call that was made at `askedAt`, and that changed the `own` amounts. */
  learn(
    claim: Claim,
    { readings, blockedMs = 0, isPaused = false, stamp = 0 }: Sighting,
    own: Amounts | undefined,
    askedAt: number,
    now: number,
  ): RememberedKey | undefined {
    const { limits, amounts } = claim;
    let known = this.find(claim);
    if (!known && blockedMs === 0 && readings.every(({ used }) => used === 0)) return undefined;
    known ??= this.add(claim, now);
    let rank: Rank = Rank.ordinary;
    let certainMs = 0;
    for (let at = 0; at < limits.length; at++) {
      const limit = limits[at]!;
      const reading = readings[at]!;
      if (limit.capacity === 0) continue;
      const trace = known.traceOf(limit, at) ?? known.addTrace(claim, at, now);
      if (trace instanceof PermitTrace) {
        trace.learn(reading.used, this.permits.of(claim, limit), now);
        continue;
      }
      trace.limits = limits;
      trace.calendars = claim.calendars;
      trace.at = at;
      trace.stamp = stamp;
      trace.learn(reading, own?.[at] ?? 0, claim.pending !== 'none', askedAt, now);
      if (reading.used + (amounts[at] || 1) > limit.capacity) rank = Rank.spent;
      if (!reading.isPending && reading.waitMs < Infinity) {
        certainMs = Math.max(certainMs, reading.waitMs);
      }
    }
    known.blockedUntil = blockedMs && now + blockedMs;
    known.isPaused = isPaused;
    if (!own && claim.blockMs > 0) known.quietUntil = Math.max(known.quietUntil, now + certainMs);
    this.touch(known, blockedMs > 0 ? Rank.blocked : rank, now);
    return known;
  }

  /** The store has admitted a claim. If that took from a window or bucket, a block may start again. */
  endQuiet(claim: Claim): void {
    const known = this.find(claim);
    if (known?.quietUntil && chargesRates(claim)) known.quietUntil = 0;
  }

  /** The store has taken a block. */
  block(owner: Owner, until: number, quietUntil: number, isPause: boolean, now: number): void {
    const known = this.findOrAdd(owner, now);
    if (until > now) known.isPaused = isPause || (known.isPaused && known.blockedUntil > now);
    known.blockedUntil = Math.max(known.blockedUntil, until);
    known.quietUntil = Math.max(known.quietUntil, quietUntil);
    this.touch(known, Rank.blocked, now);
  }

  /** The store has lifted a block. */
  unblock(owner: Owner, now: number): void {
    const known = this.find(owner);
    if (!known) return;
    known.quietUntil = Math.max(known.quietUntil, known.blockedUntil);
    known.blockedUntil = 0;
    this.touch(known, Rank.spent, now);
  }

  /** The store has marked a key's windows. */
  mark(claim: Claim, { readings, marks }: Alerted): void {
    claim.limits.forEach((limit, at) => {
      const trace = this.find(claim)?.usageOf(limit, at);
      const { used } = readings[at]!;
      const mark = Math.max(marks[at]!, markReached(limit.alerts, used));
      if (trace && mark !== trace.mark) Object.assign(trace, { mark, markedAt: used });
    });
  }

  /** A reset is on its way to the store. */
  reset(owner: Owner): void {
    const known = this.find(owner);
    if (known) known.wasReset = true;
    this.forget(owner);
  }

  forget(owner: Owner): void {
    const known = this.find(owner);
    if (!known) return;
    this.scopes.get(known.scope.id)!.delete(known.key);
    this.rankOf(known).remove(known);
    this.size--;
    this.last = undefined;
  }

  private add({ scope, key }: Owner, now: number): RememberedKey {
    if (this.size >= this.maxKeys) this.forget(this.leastNeeded(now));
    let keys = this.scopes.get(scope.id);
    if (!keys) this.scopes.set(scope.id, (keys = new Map<string, RememberedKey>()));
    const known = new RememberedKey(scope, ownCopy(key), this.restarts);
    keys.set(known.key, known);
    this.size++;
    this.append(known, now);
    return known;
  }

  private touch(known: RememberedKey, rank: Rank, now: number): void {
    known.copy = 0;
    if (known.rejections) known.rejections.kept = undefined;
    known.seenAt = now;
    const isPlaced = rank !== Rank.ordinary || now < known.arrival + SAME_USE_MS;
    if (rank === known.rank && isPlaced) return;
    this.rankOf(known).remove(known);
    known.rank = rank;
    this.append(known, now);
  }

  private append(known: RememberedKey, now: number): void {
    known.arrival = Math.max(now, this.ordinary.newest?.arrival ?? 0);
    this.rankOf(known).add(known);
  }

  private rankOf({ rank }: RememberedKey) {
    return rank === Rank.ordinary ? this.ordinary : rank === Rank.spent ? this.spent : this.blocked;
  }

  /** One that has lapsed, or else the first of the lowest rank. */
  private leastNeeded(now: number): RememberedKey {
    const { ordinary, spent, blocked } = this;
    return (spent.first(now) ??
      blocked.first(now) ??
      ordinary.oldest ??
      spent.first() ??
      blocked.first())!;
  }
}

function lapseOf({ lapsesAt }: RememberedKey): number {
  return lapsesAt;
}
