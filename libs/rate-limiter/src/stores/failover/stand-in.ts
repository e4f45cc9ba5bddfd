import type { Decision, PolicyClaim, SafeStore } from '../../engine/safe-store.js';
import type { Adjusted, Answer, Claim, Owner } from '../../engine/store.js';
import { timedAlgorithmOf } from '../../limits/algorithms/index.js';
import { isBlock, type BlockCorrection, type Correction } from './correction.js';
import type { Debt } from './debt.js';
import { Debts, type LocalReceipt } from './debts.js';
import type { Grant } from './grant.js';
import { LocalCounts, type LocalCharge } from './local-counts.js';
import type { SharedCounts } from './shared-counts.js';

const UNCOUNTED: Decision = { status: 'uncounted', readings: [], isDegraded: true };
const STORE_DOWN: Decision = { status: 'storeDown', readings: [], isDegraded: true };

/** Does a store's work while it is down: in the local counts, and in the backlog for later. */
export class StandIn {
  readonly local: LocalCounts;
  private readonly debts: Debts;

  constructor(
    private readonly counts: SharedCounts,
    /** A debt that the store has been charged is a charge like any other, and goes back through here. */
    private readonly front: Pick<SafeStore, 'adjust' | 'release' | 'confirm'>,
  ) {
    const { clock, memory, permits, backlog, store } = counts;
    this.local = new LocalCounts(clock, memory, permits, backlog);
    this.debts = new Debts(
      {
        now: () => clock.now(),
        record: (claim, lapsesInMs) => store.record?.(claim, lapsesInMs),
        onRecorded: (claim, answer, askedAt, now) => counts.grant(claim, answer, askedAt, now),
      },
      backlog,
    );
  }

  decide(claims: readonly PolicyClaim[], method: 'acquire' | 'peek'): Decision[] {
    const counted = claims.filter(
      (claim) => claim.onStoreFailure === 'local' || this.isPaused(claim),
    );
    const isRefused = claims.some(
      ({ onStoreFailure, shadow }) => onStoreFailure === 'reject' && !shadow,
    );
    const answers = this.local.decide(counted, isRefused ? 'peek' : method);
    return claims.map((claim) => {
      if (!counted.includes(claim)) {
        return claim.onStoreFailure === 'allow' ? UNCOUNTED : STORE_DOWN;
      }
      return { ...this.note(claim, answers[counted.indexOf(claim)]!), isDegraded: true };
    });
  }

  record(claim: Claim): Adjusted {
    const answer = this.local.record(claim);
    return { ...answer, receipt: this.debts.owe(claim, answer.receipt) };
  }

  /** Gives back some of a charge that this process made by itself. */
  refund(claim: Claim, receipt: LocalReceipt, amounts: readonly number[]) {
    const now = this.counts.clock.now();
    const answer = this.local.refund(claim, receipt.charge, amounts);
    const sent: unknown[] = [];
    this.eachDebt(receipt, (debt, at) => {
      const { limit } = debt;
      if (amounts[at]! >= 0 || receipt.lapses[at]! <= now) return;
      if (debt.grant) {
        const only = debt.claim.limits.map((_, index) => (index === debt.at ? amounts[at]! : 0));
        return void sent.push(this.front.adjust(debt.sent!, debt.grant, only));
      }
      if (limit.paced && !answer?.tookTurn) return;
      debt.amount = Math.max(0, debt.amount + amounts[at]!);
      const algorithm = timedAlgorithmOf(limit);
      if (!answer || !algorithm.draining) return;
      const { used, resetMs } = answer.readings[at]!;
      const lapsesAt = used && now + algorithm.timeToLapse(limit, used, resetMs);
      debt.update(lapsesAt, used, receipt.charge.shares[at]!.part);
    });
    return sent.length > 0
      ? Promise.all(sent).then(() => undefined)
      : answer && { ...answer, receipt };
  }

  /** Corrects a charge of the store's once that is back. `fault` is that of a first try. */
  adjustLater(
    claim: Claim,
    grant: Grant,
    amounts: readonly number[],
    fault?: { error: unknown; askedAt: number },
  ): undefined {
    const { store, memory, backlog, clock } = this.counts;
    const correction: Correction<Adjusted> = {
      kind: 'refund',
      lapsesAt: Infinity,
      make: () => store.adjust(claim, grant.receipt, grant.unlessReset(amounts)),
      onMade: (answer, askedAt, now) => void memory.learn(claim, answer, amounts, askedAt, now),
      onEnd: grant.credit(amounts, clock.now()),
    };
    backlog.add(claim, correction, fault);
  }

  release(claim: Claim, receipt: LocalReceipt): void {
    const { permits, backlog } = this.counts;
    permits.count(claim, -1);
    this.eachDebt(receipt, (debt) => {
      if (!debt.limit.held) return;
      if (!debt.grant) return backlog.remove(claim, debt);
      permits.count(debt.sent!, 1);
      void this.front.release(debt.sent!, debt.grant);
    });
  }

  confirm(claim: Claim, receipt: LocalReceipt): void {
    if (!receipt.isPending) return;
    receipt.isPending = false;
    this.local.confirm(claim, receipt.charge);
    this.eachDebt(receipt, (debt, at) => {
      if (!debt.isPending) return;
      if (debt.grant) void this.front.confirm(debt.sent!, debt.grant);
      else if (debt.isUnsent) this.debts.confirm(receipt, at);
    });
  }

  block(owner: Owner, durationMs: number, quietMs = 0, isPause = false): Correction {
    const { store, memory, backlog, clock } = this.counts;
    const now = clock.now();
    const earlier = [...backlog.of(owner)].filter(isBlock).find((it) => it.isPause === isPause);
    const blockedUntil = Math.max(now + durationMs, earlier?.blockedUntil ?? 0);
    const lapsesAt = Math.max(blockedUntil, now + quietMs, earlier?.lapsesAt ?? 0);
    const left = (end: number) => Math.max(0, end - clock.now());
    const block: BlockCorrection = {
      kind: 'block',
      blockedUntil,
      isPause,
      lapsesAt,
      make: () => store.block(owner, left(blockedUntil), left(lapsesAt), isPause),
      onMade: () => memory.block(owner, blockedUntil, lapsesAt, isPause, clock.now()),
    };
    this.local.store.block(owner, durationMs, quietMs, isPause);
    backlog.add(owner, block);
    if (earlier) backlog.remove(owner, earlier);
    return block;
  }

  unblock(owner: Owner): Correction {
    const { store, memory, backlog, clock } = this.counts;
    const unblock: Correction = {
      kind: 'unblock',
      lapsesAt: Infinity,
      make: () => store.unblock(owner),
      onMade: () => memory.unblock(owner, clock.now()),
    };
    this.local.store.unblock(owner);
    const earlier = [...backlog.of(owner)].filter((it) => isBlock(it) || it.kind === 'unblock');
    for (const other of earlier) backlog.remove(owner, other);
    backlog.add(owner, unblock);
    // The quiet time of a block that the store never got still has to reach it.
    for (const { lapsesAt } of earlier.filter(isBlock)) {
      this.block(owner, 0, Math.max(0, lapsesAt - clock.now()));
    }
    return unblock;
  }

  reset(owner: Owner): Correction {
    const { store, memory, backlog } = this.counts;
    const reset: Correction = {
      kind: 'reset',
      lapsesAt: Infinity,
      make() {
        // Not at its answer, as a charge that is sent right behind it may be heard first.
        memory.reset(owner);
        return store.reset(owner);
      },
      onMade: () => memory.forget(owner),
    };
    this.local.store.reset(owner);
    for (const other of backlog.of(owner)) if (other.kind !== 'lease') backlog.remove(owner, other);
    backlog.add(owner, reset);
    return reset;
  }

  clear(): void {
    this.local.clear();
  }

  /** A pause that this process knows of holds, whatever a policy does in an outage. */
  private isPaused(claim: PolicyClaim): boolean {
    const { memory, backlog } = this.counts;
    const mayBe = memory.find(claim)?.isPaused || [...backlog.of(claim)].some(isBlock);
    const answer = mayBe ? this.local.decide([claim], 'peek')[0]! : undefined;
    return answer?.status === 'refused' && answer.isPaused === true;
  }

  /** Puts what a local answer has changed into the backlog. */
  private note(claim: Claim, answer: Answer): Answer {
    if (answer.status === 'refused' && answer.startedBlock) {
      const waits = answer.readings.map(({ waitMs }) => (waitMs < Infinity ? waitMs : 0));
      this.block(claim, answer.blockedMs, Math.max(...waits));
    }
    if (answer.status !== 'charged') return answer;
    this.counts.permits.count(claim, 1);
    return { ...answer, receipt: this.debts.owe(claim, answer.receipt as LocalCharge) };
  }

  /** A debt that is on its way to the store is dealt with when it is known whether it arrived. */
  private eachDebt({ debts }: LocalReceipt, step: (debt: Debt, at: number) => void): void {
    debts.forEach((debt, at) => debt?.whenSure(() => step(debts[at]!, at)));
  }
}
