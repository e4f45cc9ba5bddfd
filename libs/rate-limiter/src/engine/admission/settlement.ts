// What becomes of a ticket's charge once it has been granted. A charge is pending while it awaits either:
//
// - the call's outcome, because `refundIf` may refund the charge, or a handler with limits of its own may
//   withdraw the middleware's charge;
// - the real amounts, because the cost was an estimate.
//
// When the charge awaits neither, it is confirmed and the store is asked which alerts are due.
//
// A call that reserved 4,000 tokens and settles at 500 gets 3,500 refunded from its charge. One that
// settles at 5,000 gets a second charge of 1,000, which may lie in a later window. The charges form a
// chain, latest first, and a later refund takes from them in that order.

import { detached } from '../clock.js';
import { andThen, type MaybePromise } from '../maybe-promise.js';
import { isPriced } from '../policy/cost.js';
import type { Adjusted, Reading } from '../store.js';
import { checkAlerts, type Watched } from './alerts.js';
import type { Charge } from './charge.js';

/** What a settlement needs of its ticket. */
interface SettledTicket extends Watched {
  charge: Charge | undefined;
  readings: readonly Reading[];
  blockedMs: number;
  readonly awaitsOutcome: boolean;
}

/** For each limit what the call really used, or nothing where that isn't known yet. */
export type ActualAmounts = readonly (number | undefined)[];

export class Settlement {
  /** For each limit, the sum of the corrections so far: -3,500 once 4,000 have been settled at 500. */
  private readonly offsets: number[];
  private readonly settled: boolean[];
  /** The charge is pending until neither holds. */
  private awaitsOutcome: boolean;
  private awaitsAmounts: boolean;
  /** Whether the estimate has been refunded because the handler seemed never to start. */
  private isGivenBack = false;
  private cancelTimer: (() => void) | undefined = undefined;
  /** An addition that the store has yet to answer. The next correction waits, as it needs the receipt. */
  private underWay: MaybePromise<unknown> = undefined;
  /** The store's answers to refunds and confirmations, which only `settle` waits for. */
  private readonly answers: MaybePromise<unknown>[] = [];

  constructor(private readonly ticket: SettledTicket) {
    const { amounts, applied } = ticket.demand;
    this.offsets = amounts.map(() => 0);
    this.settled = amounts.map(() => false);
    this.awaitsOutcome = ticket.awaitsOutcome;
    this.awaitsAmounts = applied.reserves;
  }

  /** Charges more or less of each window and bucket. */
  change(by: readonly number[]): MaybePromise<unknown> {
    const made = this.inTurn(() => this.apply(by, false));
    return andThen(made, () => this.answers.at(-1));
  }

  /** Corrects each limit to what was really used. Only the first amount for a limit counts. */
  async settle(actual: ActualAmounts): Promise<void> {
    const fresh = actual.map((amount, at) => (this.settled[at] ? undefined : amount));
    fresh.forEach((amount, at) => (this.settled[at] ||= amount !== undefined));
    const isWhole = this.estimates().every((it, at) => it === undefined || this.settled[at]);
    await this.correctTo(fresh, isWhole);
    for (const answer of this.answers) await answer;
  }

  /** The work is over, or will never start. What has not been settled stands, or goes back. */
  endWork(hasRun: boolean): void {
    if (!this.awaitsAmounts) return;
    this.isGivenBack = !hasRun;
    const nothing = this.estimates().map((estimate) => (hasRun ? undefined : estimate && 0));
    void this.correctTo(nothing, true, hasRun);
  }

  /** For a limiter's lease, whose holder may never settle or release it. */
  endWorkAfter(delayMs: number): void {
    this.cancelTimer = this.ticket.issuer.store.clock.schedule(delayMs, () => this.endWork(true));
  }

  /** The handler starts after all, so an estimate that was given back is due again. */
  startWork(): void {
    if (this.isGivenBack) void this.correctTo(this.estimates(), false);
    this.isGivenBack = false;
  }

  /** The call's outcome is known, and `refundIf` has judged it. A refund leaves nothing to settle. */
  finish(isRefunded: boolean): void {
    const wasPending = this.isPending;
    this.awaitsOutcome = false;
    if (!isRefunded) {
      const isDue = wasPending && !this.isPending;
      return void (isDue && this.inTurn(() => this.apply([], true)));
    }
    this.settled.fill(true);
    this.stopAwaitingAmounts();
    void this.inTurn(() => {
      for (const charge of this.charges()) void charge.refund();
      for (const charge of this.charges()) void charge.confirm();
    });
  }

  private get isPending(): boolean {
    return this.awaitsOutcome || this.awaitsAmounts;
  }

  /** The demand's amounts for the windows and buckets that its cost is for, until they are settled. */
  private estimates(): ActualAmounts {
    const { limits, amounts, cost } = this.ticket.demand;
    return limits.all.map((limit, at) =>
      isPriced(limit, cost) && !limit.held && !this.settled[at] ? amounts[at] : undefined,
    );
  }

  /** `isGuess` if the work has ended unsettled, and its estimate is taken for the real cost. */
  private correctTo(actual: ActualAmounts, isLast: boolean, isGuess = false) {
    const { offsets, ticket } = this;
    const by = actual.map((amount, at) =>
      amount === undefined ? 0 : amount - ticket.demand.amounts[at]! - offsets[at]!,
    );
    by.forEach((change, at) => (offsets[at]! += change));
    const wasPending = this.isPending;
    if (isLast) this.stopAwaitingAmounts();
    const becomesFinal = wasPending && !this.isPending;
    return this.inTurn(() => this.apply(by, becomesFinal, isGuess));
  }

  private stopAwaitingAmounts(): void {
    this.awaitsAmounts = false;
    this.cancelTimer?.();
  }

  private inTurn(step: () => MaybePromise<unknown>): MaybePromise<unknown> {
    return (this.underWay = andThen(this.underWay, step));
  }

  /** Sends refunds, the confirmation and additions together. An addition after the confirmation is final. */
  private apply(by: readonly number[], becomesFinal: boolean, isGuess = false) {
    const { ticket } = this;
    const { charge } = ticket;
    if (!charge) return undefined;
    const part = (sign: number) =>
      charge.claim.limits.map(({ held }, at) => (held ? 0 : Math.max(0, sign * (by[at] ?? 0))));
    this.answers.push(...this.refund(part(-1)));
    if (becomesFinal) this.answers.push(...this.charges().map((each) => each.confirm()));
    const more = part(1);
    const isMore = more.some(Boolean);
    const follow = (adjusted: Adjusted | undefined) => {
      ticket.charge = charge.followedBy(more, adjusted);
      this.show(adjusted);
    };
    const added = isMore ? andThen(charge.adjust(more), follow) : undefined;
    if (ticket.demand.limits.hasAlerts && (becomesFinal || (isMore && !this.isPending))) {
      // A stream often settles just after it ends, and an alert must not go by the estimate then.
      if (isGuess) detached(() => setImmediate(checkAlerts, ticket));
      else checkAlerts(ticket);
    }
    return added;
  }

  /** Takes the amounts off the latest charge, and what that lacks off those before. */
  private refund(amounts: number[]): MaybePromise<unknown>[] {
    return this.charges().map((charge) => {
      const wanted = amounts;
      amounts = amounts.map((amount, at) => Math.max(0, amount - (charge.amounts[at] ?? 0)));
      return andThen(
        charge.refund((_, at) => wanted[at]!),
        (adjusted) => this.show(adjusted),
      );
    });
  }

  /** Keeps the lease's quotas up to date. */
  private show(adjusted: Adjusted | undefined): void {
    if (!adjusted) return;
    this.ticket.readings = adjusted.readings;
    this.ticket.blockedMs = adjusted.blockedMs;
  }

  /** Latest first. */
  private charges(): Charge[] {
    const all: Charge[] = [];
    for (let { charge } = this.ticket; charge; charge = charge.earlier) all.push(charge);
    return all;
  }
}
