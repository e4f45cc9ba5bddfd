// A call that was admitted in an outage may outlast the outage. Its refund, release or confirmation then has
// two places to go. While the call's journal entry is unsent, the entry itself is changed. Once the store
// has been charged, the correction goes to the store. While that is unknown, `whenKnown` holds the correction.
import type { MaybePromise } from '../../engine/maybe-promise.js';
import type { Adjusted, Claim } from '../../engine/store.js';
import { mayRefund } from '../../limits/algorithm.js';
import { isBucket } from '../../limits/limit.js';
import { ownCopy } from '../../options/recent.js';
import type { JournalEntry } from './journal-entry.js';
import type { CountedCharge, LocalCount } from './local-count.js';
import type { LocalKey } from './local-key.js';
import type { Recovery } from './recovery.js';
import { UnsyncedCharge } from './unsynced-charge.js';

/**
 * Final charges share a journal entry if they expire within 1/64 of a window of each other. So a million
 * calls under an hourly limit leave at most about 64 entries, and each is off by less than a minute.
 */
const ENTRIES_PER_WINDOW = 64;

type ChargeEntry = JournalEntry<UnsyncedCharge>;

/** What a call was charged under one limit. */
interface LimitCharge {
  readonly at: number;
  /** Undefined for permits. */
  readonly counted: CountedCharge | undefined;
  entry: ChargeEntry;
  /** How much of the count's `pending` is this call's. */
  pending: number;
}

/** The journal entries of each count's final charges. */
const finalEntries = new WeakMap<LocalCount, ChargeEntry[]>();

/** A charge that this process has made by itself. It serves as the call's receipt, as a `StoreCharge` does. */
export class LocalCharge {
  isPending: boolean;
  private readonly charges: LimitCharge[];

  /** Charges a claim whatever its limits say: to the key's local counts, and to the journal. */
  constructor(
    private readonly recovery: Recovery,
    claim: Claim,
    local: LocalKey,
  ) {
    const kept = { ...claim, key: ownCopy(claim.key) };
    this.isPending = claim.pending === 'own';
    this.charges = claim.amounts.flatMap((amount, at) => {
      if (!amount) return [];
      const write = new UnsyncedCharge(recovery, local, kept, at);
      const counted = write.count?.charge(amount, local.now(), claim.calendars?.[at]);
      const pending = write.isPending ? amount : 0;
      if (counted) write.expiresAt = counted.expiresAt - local.clockOffset;
      if (write.count) write.count.pending += pending;
      return { at, counted, pending, entry: this.merge(recovery.journal.add(kept, write, local)) };
    });
    recovery.snapshots.countPermits(claim, 1);
  }

  /** Refunds the negative amounts. Gives no readings if the refund has gone to the store. */
  adjust(claim: Claim, amounts: readonly number[]): MaybePromise<Adjusted | undefined> {
    const sent: unknown[] = [];
    for (const charge of this.charges) {
      const { at, counted, entry } = charge;
      const { count, local } = entry.write;
      const [limit, amount] = [claim.limits[at]!, -amounts[at]!];
      if (!count || amount <= 0) continue;
      const cameBack = count.refund(amount, counted!, local.now());
      endPending(charge, amount);
      if (!mayRefund(limit, counted!.expiresAt, local.now())) continue;
      entry.whenKnown(() => {
        const { write } = charge.entry;
        if (write.written) {
          const refund = write.written.claim.amounts.map((each) => (each ? -amount : 0));
          sent.push(write.written.adjust(write.written.claim, refund));
        } else if (!limit.paced || cameBack) write.amount = Math.max(0, write.amount - amount);
      });
    }
    if (sent.length > 0) return Promise.all(sent).then(() => undefined);
    return this.recovery.journal.localOf(claim).adjusted(claim, this);
  }

  release(): void {
    for (const { entry, counted } of this.charges) {
      if (counted) continue;
      entry.whenKnown(() => {
        void entry.write.written?.release();
        this.recovery.journal.drop(entry);
      });
    }
  }

  confirm(): void {
    if (!this.isPending) return;
    this.isPending = false;
    for (const charge of this.charges) {
      const { entry, counted } = charge;
      if (!counted) continue;
      endPending(charge, Infinity);
      entry.whenKnown(() => {
        void entry.write.written?.confirm();
        entry.write.isPending = false;
        charge.entry = this.merge(entry);
      });
    }
  }

  /** Moves a final charge into the entry of others that expire with it, if there is one. Gives the entry that has it. */
  private merge(entry: ChargeEntry): ChargeEntry {
    const { journal, clock } = this.recovery;
    const { claim, at, amount, expiresAt, count, isPending } = entry.write;
    if (!count || isPending || entry.state !== 'unsent') return entry;
    const limit = claim.limits[at]!;
    const earlier = finalEntries.get(count) ?? [];
    for (const each of earlier) if (each.write.expiresAt <= clock.now()) journal.drop(each);
    const unsent = earlier.filter(({ state }) => state === 'unsent');
    // A bucket is one number, so all its charges share an entry.
    const isNear = ({ write }: ChargeEntry) =>
      isBucket(limit) || Math.abs(write.expiresAt - expiresAt) <= limit.window / ENTRIES_PER_WINDOW;
    const near = unsent.find(isNear);
    finalEntries.set(count, near ? unsent : [...unsent, entry]);
    if (!near) return entry;
    Object.assign(near.write, { claim, at, amount: near.write.amount + amount });
    if (isBucket(limit)) near.write.expiresAt = Math.max(near.write.expiresAt, expiresAt);
    near.madeAt = Math.min(near.madeAt, entry.madeAt);
    journal.drop(entry);
    return near;
  }
}

function endPending(charge: LimitCharge, most: number): void {
  const amount = Math.min(most, charge.pending);
  charge.pending -= amount;
  charge.entry.write.count!.pending -= amount;
}
