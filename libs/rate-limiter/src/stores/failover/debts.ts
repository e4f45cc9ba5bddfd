import { ownCopy } from '../../options/recent.js';
import { idOf, type Claim } from '../../engine/store.js';
import { timedAlgorithmOf } from '../../limits/algorithms/index.js';
import type { Backlog } from './backlog.js';
import { Debt, type Creditor } from './debt.js';
import type { LocalCharge } from './local-counts.js';
import { joins } from './uses.js';

/** The receipt of a charge that this process made by itself. */
export class LocalReceipt {
  constructor(
    readonly charge: LocalCharge,
    /** For each limit, the debt that the charge is part of, and when the charge itself lapses. */
    readonly debts: (Debt | undefined)[],
    readonly lapses: readonly number[],
    public isPending: boolean,
  ) {}
}

/** Keeps the backlog's debts in step with the charges that this process makes by itself. */
export class Debts {
  /** The final debts of each key and limit that are in the backlog, oldest first. */
  private readonly finals = new Map<string, Debt[]>();

  constructor(
    private readonly creditor: Creditor,
    private readonly backlog: Backlog,
  ) {}

  owe(claim: Claim, charge: LocalCharge): LocalReceipt {
    const now = this.creditor.now();
    const isPending = claim.pending === 'own';
    const lapses = claim.limits.map((limit, at) => {
      const { used, resetMs } = charge.readings[at]!;
      if (limit.held || !claim.amounts[at]) return Infinity;
      return now + timedAlgorithmOf(limit).timeToLapse(limit, used, resetMs);
    });
    const debts = claim.limits.map(({ held }, at) => {
      const amount = claim.amounts[at];
      if (!amount) return undefined;
      const debt =
        held || isPending ? this.open(claim, at, !held) : this.final(claim, at, lapses[at]!);
      debt.amount += amount;
      if (!held) debt.update(lapses[at]!, charge.readings[at]!.used, charge.shares[at]!.part);
      return debt;
    });
    return new LocalReceipt(charge, debts, lapses, isPending);
  }

  /** Makes a pending debt that has not been sent part of a final one. */
  confirm({ debts, charge }: LocalReceipt, at: number): void {
    const debt = debts[at]!;
    const { claim, lapsesAt, amount } = debt;
    if (amount > 0 && lapsesAt > this.creditor.now()) {
      const final = (debts[at] = this.final(claim, at, lapsesAt));
      if (final.amount === 0 || lapsesAt >= final.lapsesAt) {
        final.update(lapsesAt, charge.readings[at]!.used, charge.shares[at]!.part);
      }
      final.amount += amount;
    }
    this.backlog.remove(claim, debt);
  }

  private open(claim: Claim, at: number, isPending: boolean, onEnd?: () => void): Debt {
    const kept = { ...claim, key: ownCopy(claim.key) };
    const debt = new Debt(this.creditor, kept, at, isPending, onEnd);
    this.backlog.add(claim, debt);
    return debt;
  }

  /** The debt for final charges that lapse at that time. Those that have lapsed are dropped. */
  private final(claim: Claim, at: number, lapsesAt: number): Debt {
    const { finals } = this;
    const now = this.creditor.now();
    const limit = claim.limits[at]!;
    const id = `${limit.id} ${idOf(claim)}`;
    const unsent = finals.get(id)?.filter(({ isUnsent }) => isUnsent) ?? [];
    for (const debt of unsent) if (debt.lapsesAt <= now) this.backlog.remove(claim, debt);
    const live = unsent.filter(({ isUnsent }) => isUnsent);
    // A charge that was pending may be older than the newest.
    const near = live.find((debt) => debt.lapsesAt >= lapsesAt) ?? live.at(-1);
    const [first, last] = [lapsesAt, near?.lapsesAt ?? 0].sort((a, b) => a - b);
    if (near && joins(limit, last!, first!, live.length)) {
      if (near.limit !== limit) [near.claim, near.at] = [{ ...claim, key: near.claim.key }, at];
      return near;
    }
    const debt = this.open(claim, at, false, () => {
      const rest = finals.get(id)?.filter(({ hasEnded }) => !hasEnded) ?? [];
      if (rest.length > 0) finals.set(id, rest);
      else finals.delete(id);
    });
    // A closed backlog drops it at once.
    if (!debt.hasEnded) finals.set(id, [...(finals.get(id) ?? []), debt]);
    return debt;
  }
}
