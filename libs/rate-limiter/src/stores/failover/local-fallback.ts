// The local fallback decides calls while the store is down. It reads and charges each key's `LocalKey`, and
// puts what it admits into the journal, one `UnsyncedCharge` for each limit. A call may outlast the outage.
// Its refund or release then changes the journal entry if that is still unsent, and else goes to the store.
import type { MaybePromise } from '../../engine/maybe-promise.js';
import type { Decision, PolicyClaim } from '../../engine/safe-store.js';
import {
  chargesRates,
  type Adjusted,
  type Answer,
  type Claim,
  type Refused,
} from '../../engine/store.js';
import { isBucket } from '../../limits/limit.js';
import { mayRefund } from '../../limits/algorithm.js';
import { ownCopy } from '../../options/recent.js';
import type { JournalEntry } from './journal-entry.js';
import { block } from './blocks-and-resets.js';
import type { CountedCharge, LocalCount } from './local-count.js';
import type { LocalKey } from './local-key.js';
import type { Recovery } from './recovery.js';
import { UnsyncedCharge } from './unsynced-charge.js';

const UNCOUNTED: Decision = { status: 'uncounted', readings: [], isDegraded: true };
const STORE_DOWN: Decision = { status: 'storeDown', readings: [], isDegraded: true };

/** Final charges share an entry if they lapse within this part of a window, so a limit has at most so many. */
const SLICES = 64;

type ChargeEntry = JournalEntry<UnsyncedCharge>;

/** Names a charge that this process made by itself. It has a part for each limit that was charged. */
export class LocalCharge {
  constructor(
    readonly parts: { at: number; entry: ChargeEntry; charge?: CountedCharge; pending: number }[],
    public isPending: boolean,
  ) {}
}

/** Does a store's work while it is down. */
export class LocalFallback {
  /** The entries of each count's final charges. */
  private readonly finals = new WeakMap<LocalCount, ChargeEntry[]>();

  constructor(private readonly recovery: Recovery) {}

  decide(claims: readonly PolicyClaim[], method: 'acquire' | 'peek'): Decision[] {
    const keys = claims.map((claim) => this.recovery.journal.localOf(claim));
    const answers = claims.map((claim, at): Decision => {
      const key = keys[at]!;
      // A pause that this process knows of holds, whatever a policy does in an outage.
      if (claim.onStoreFailure === 'local' || key.isPaused) return key.read(claim);
      return claim.onStoreFailure === 'allow' ? UNCOUNTED : STORE_DOWN;
    });
    const passes = ({ status }: Decision, at: number) =>
      status === 'fits' || status === 'uncounted' || claims[at]!.shadow;
    const isAdmitted = method === 'acquire' && answers.every(passes);
    return answers.map((answer, at) => {
      const [claim, key] = [claims[at]!, keys[at]!];
      if (answer.status === 'refused') answer = this.startBlock(claim, key, answer);
      if (answer.status === 'fits' && isAdmitted) answer = this.admit(claim, key);
      return { ...answer, isDegraded: true };
    });
  }

  /** Charges a claim whatever its limits say. */
  record(claim: Claim, key = this.recovery.journal.localOf(claim)): Adjusted {
    const isPending = claim.pending === 'own';
    const kept = { ...claim, key: ownCopy(claim.key) };
    const parts = claim.limits.flatMap((limit, at) => {
      const amount = claim.amounts[at];
      if (!amount) return [];
      const count = limit.held ? undefined : key.countOf(limit);
      const charge = count?.charge(limit, amount, key.now(), claim.calendars?.[at]);
      const expiresAt = charge ? charge.expiresAt - key.clockOffset : Infinity;
      const write = new UnsyncedCharge(
        this.recovery,
        key,
        count,
        kept,
        at,
        amount,
        expiresAt,
        isPending && !limit.held,
      );
      const pending = write.isPending ? amount : 0;
      if (count) count.pending += pending;
      return { at, entry: this.enter(write), charge, pending };
    });
    this.recovery.snapshots.countPermits(claim, 1);
    return adjustedOf(claim, key, new LocalCharge(parts, isPending));
  }

  /** Gives negative amounts back. Undefined if the store has the charge by now. */
  refund(
    claim: Claim,
    receipt: LocalCharge,
    amounts: readonly number[],
  ): MaybePromise<Adjusted | undefined> {
    const sent: unknown[] = [];
    for (const part of receipt.parts) {
      const [limit, amount, { count, local }] = [
        claim.limits[part.at]!,
        -amounts[part.at]!,
        part.entry.write,
      ];
      if (!count || amount <= 0) continue;
      const cameBack = count.refund(limit, amount, part.charge!, local.now());
      const pending = Math.min(amount, part.pending);
      part.pending -= pending;
      count.pending -= pending;
      if (!mayRefund(limit, part.charge!.expiresAt, local.now())) continue;
      part.entry.whenKnown(() => {
        const { write } = part.entry;
        if (write.written) {
          const only = write.written.claim.amounts.map((each) => (each ? -amount : 0));
          sent.push(write.written.adjust(write.written.claim, only));
        } else if (!limit.paced || cameBack) write.amount = Math.max(0, write.amount - amount);
      });
    }
    if (sent.length > 0) return Promise.all(sent).then(() => undefined);
    return adjustedOf(claim, this.recovery.journal.localOf(claim), receipt);
  }

  release(claim: Claim, { parts }: LocalCharge): void {
    const { snapshots, journal } = this.recovery;
    snapshots.countPermits(claim, -1);
    for (const { entry, charge } of parts) {
      if (charge) continue;
      entry.whenKnown(() => {
        const { written } = entry.write;
        if (written) void written.release();
        else journal.drop(claim, entry);
      });
    }
  }

  confirm(claim: Claim, receipt: LocalCharge): void {
    if (!receipt.isPending) return;
    receipt.isPending = false;
    for (const part of receipt.parts) {
      const { entry } = part;
      const { local, count, expiresAt } = entry.write;
      if (!count) continue;
      count.pending -= part.pending;
      part.pending = 0;
      entry.whenKnown(() => {
        const { written, amount, claim: kept, at } = entry.write;
        if (written) void written.confirm();
        if (entry.state !== 'unsent') return;
        part.entry = this.enter(
          new UnsyncedCharge(this.recovery, local, count, kept, at, amount, expiresAt, false),
        );
        part.entry.madeAt = Math.min(part.entry.madeAt, entry.madeAt);
        this.recovery.journal.drop(claim, entry);
      });
    }
  }

  private admit(claim: Claim, key: LocalKey): Answer {
    const turns = claim.limits.map((limit, at) =>
      limit.paced && claim.amounts[at] ? key.countOf(limit).timeUntil(limit, key.now(), 0) : 0,
    );
    const { readings, receipt } = this.record(claim, key);
    if (chargesRates(claim)) key.cooldownUntil = 0;
    return { status: 'charged', readings, delayMs: Math.max(0, ...turns), receipt };
  }

  private startBlock(claim: Claim, key: LocalKey, refusal: Refused): Refused {
    if (claim.blockMs === 0 || !key.mayBlock(claim, refusal)) return refusal;
    const waits = refusal.readings.map(({ waitMs }) => (waitMs < Infinity ? waitMs : 0));
    const terms = { durationMs: claim.blockMs, cooldownMs: Math.max(...waits), isPause: false };
    block(this.recovery, claim, { ...terms, local: key });
    return { ...refusal, blockedMs: claim.blockMs, startedBlock: true };
  }

  /** Puts a charge into the journal. A final one joins the entry of others that lapse with it. */
  private enter(write: UnsyncedCharge): ChargeEntry {
    const { journal, clock } = this.recovery;
    const { claim, count, limit, local } = write;
    if (!count || write.isPending) return journal.add(claim, write, local);
    const unsent = this.finals.get(count)?.filter(({ state }) => state === 'unsent') ?? [];
    const isLive = (each: ChargeEntry) => each.write.expiresAt > clock.now();
    const isNear = (each: ChargeEntry) =>
      isBucket(limit) || Math.abs(each.write.expiresAt - write.expiresAt) <= limit.window / SLICES;
    const near = unsent.find((each) => isLive(each) && isNear(each));
    if (near) {
      const expiresAt = isBucket(limit)
        ? Math.max(near.write.expiresAt, write.expiresAt)
        : near.write.expiresAt;
      Object.assign(near.write, {
        claim,
        at: write.at,
        amount: near.write.amount + write.amount,
        expiresAt,
      });
      journal.extend(claim, near.write);
      return near;
    }
    const entry = journal.add(claim, write, local);
    for (const each of unsent) if (!isLive(each)) journal.drop(claim, each);
    this.finals.set(count, [...unsent.filter(isLive), entry]);
    return entry;
  }
}

function adjustedOf(claim: Claim, key: LocalKey, receipt: LocalCharge): Adjusted {
  const { readings } = key.read({ ...claim, amounts: claim.amounts.map(() => null) });
  return { readings, blockedMs: key.blockedMs, receipt };
}
