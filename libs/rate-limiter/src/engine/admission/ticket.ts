import type { Amounts, LimitSet } from '../../limits/limit-set.js';
import { sizeOf, TWICE, type Limit } from '../../limits/limit.js';
import { andThen, orElse, type MaybePromise } from '../maybe-promise.js';
import type { Demand } from '../policy/applied-policy.js';
import type { Subject } from '../policy/context.js';
import type { Policy } from '../policy/policy.js';
import type { Decision, PolicyClaim } from '../safe-store.js';
import type { Adjusted, Place, Reading } from '../store.js';
import type { Caller } from './caller.js';
import { Charge, type Issuer } from './charge.js';
import { refusalOf, type Refusal } from './refusal.js';

/** The request, message or limiter call that tickets belong to. */
export interface Holder extends Subject {
  readonly caller: Caller;
  /** Those that it has been granted so far. */
  readonly tickets: readonly Ticket[];
  /** Those of another holder that cover it too, as a request's do a GraphQL field. */
  readonly borrowed?: readonly Ticket[];
  /** Whether it will tell each ticket how it ended, for `refundIf`. */
  readonly hasOutcome: boolean;
}

export const NO_TICKETS: readonly Ticket[] = [];
const NO_READINGS: readonly Reading[] = [];

let arrivals = 0;

/**
 * One policy's share of one call, from its first claim to the return of its permits. It needs two
 * things, which it may get at different times: a charge from its windows and buckets, and permits.
 */
export class Ticket {
  readonly policy: Policy;
  /** Its rank among all tickets, which it keeps in every queue. */
  readonly arrival = arrivals++;
  readings = NO_READINGS;
  blockedMs = 0;
  /** The rank at which it last asked, if it has to keep a queue's order, and how many were ahead. */
  place: Place | undefined = undefined;
  ahead = 0;
  refusal: Refusal | undefined = undefined;
  /** Whether it has slept for a turn, which nobody else can use once it has come. */
  hasSlept = false;
  /** The latest of what windows and buckets have taken. */
  charge: Charge | undefined = undefined;
  private permits: Charge | undefined = undefined;
  /** The cost that `charge` covers. */
  private paid: number | undefined = undefined;
  /** The charge and cost as of the last grant, which a later stage's rejection leaves alone. */
  private keptCharge: Charge | undefined = undefined;
  private keptCost: number | undefined = undefined;
  /** Passed uncounted: in shadow, or in an outage. */
  private isExcused = false;
  private isReported = false;
  private heldSince: number | undefined = undefined;
  private holds = 0;
  private isReleaseDue = false;
  private isSettled = false;
  private settlement: MaybePromise<void> | undefined = undefined;

  constructor(
    readonly issuer: Issuer,
    readonly holder: Holder,
    public demand: Demand,
  ) {
    this.policy = demand.policy;
    if (!demand.limits.isTimed && demand.limits.holdsPermits) {
      this.paid = this.keptCost = demand.cost;
    }
  }

  get lacksCharge(): boolean {
    return this.paid !== this.demand.cost && !this.isExcused;
  }

  get lacksPermits(): boolean {
    return this.demand.limits.holdsPermits && !this.permits && !this.isExcused;
  }

  get holdsPermits(): boolean {
    return this.heldSince !== undefined;
  }

  /** Whether it has been charged since its last grant. */
  get isNewlyCharged(): boolean {
    return this.charge !== this.keptCharge;
  }

  /** Whether it has paid the middleware, and now owes the rest of a route's cost. */
  get isTopUp(): boolean {
    return this.paid !== undefined && this.lacksCharge;
  }

  /** Those that had no room for it at the latest answer. */
  get refusingLimits(): Limit[] {
    return this.demand.limits.all.filter((_, at) => this.readings[at]?.waitMs);
  }

  /** Whether it is blocked, and its limits would still refuse it once the block has ended. */
  get outlastsBlock(): boolean {
    return this.blockedMs > 0 && this.refusal!.waitMs > this.blockedMs;
  }

  /** Whether a concurrency limit was last seen to have no room for the permits that it lacks. */
  get findsPermitsTaken(): boolean {
    const { limits, cost } = this.demand;
    const isFull = ({ used }: Reading, at: number) =>
      limits.all[at]!.held && used + limits.amountsFor(cost)[at]! > limits.all[at]!.capacity;
    return this.lacksPermits && this.readings.some(isFull);
  }

  /** Whether one ask for all that it costs decides it, with no queue to mind. */
  isPlain({ mayWait, withPermits }: { mayWait: boolean; withPermits: boolean }): boolean {
    const { policy, demand } = this;
    if (policy.queue || policy.shadow || this.isReported || this.charge) return false;
    const { holdsPermits, isPaced, isTimed } = demand.limits;
    if (!holdsPermits) return true;
    return withPermits && !(mayWait && isPaced) && (this.paid === undefined || !isTimed);
  }

  /** A claim for what it lacks. */
  claim(withPermits: boolean, mayWait: boolean, place: Place | undefined): PolicyClaim {
    // To a store, a call that goes on to wait looks like one that is rejected.
    const mayBlock = !(mayWait && this.policy.queue) && !this.isTopUp;
    this.place = place;
    return this.claimOf(this.amountsLacking(withPermits), mayWait, mayBlock, place);
  }

  /** The claim that a retry would make, for when the call is known to be rejected. */
  wholeClaim(mayWait: boolean, mayBlock: boolean): PolicyClaim {
    const { limits, cost } = this.demand;
    return this.claimOf(limits.amountsFor(cost), mayWait, mayBlock, undefined);
  }

  /** Takes in the store's answer to a claim. */
  hear(claim: PolicyClaim, answer: Decision): void {
    this.readings = answer.readings;
    this.blockedMs = answer.status === 'refused' ? answer.blockedMs : 0;
    this.ahead = answer.status === 'refused' ? answer.ahead : 0;
    this.refusal = refusalOf(claim, answer);
    if (answer.status === 'refused' && answer.startedBlock) this.issuer.wake(claim);
    if (answer.status !== 'charged') return;
    const charge = new Charge(this.issuer, claim, answer.receipt, claim.amounts, this.charge);
    if (this.lacksPermits && takesPermits(claim)) this.permits = charge;
    if (!this.lacksCharge) return;
    this.charge = charge;
    this.paid = this.demand.cost;
  }

  excuse(): void {
    this.isExcused = true;
  }

  /** The limits that it would be given now, as the caller's plan may have changed, if that can be told. */
  lookUpLimits(): MaybePromise<LimitSet | undefined> {
    return orElse<LimitSet | undefined>(
      () => this.demand.applied.limitsAgain(this.demand, this.holder),
      () => undefined,
    );
  }

  /** Takes the sizes of newer limits. True if any has changed. */
  resize(newer: LimitSet): boolean {
    const { limits } = this.demand;
    const resized = limits.resizedTo(newer);
    if (resized !== limits) this.demand = { ...this.demand, limits: resized };
    return resized !== limits;
  }

  /** Whether each limit that refuses a waiter is far larger for this ticket, or not one of its own. */
  outgrows(waiter: Ticket): boolean {
    const { limits } = this.demand;
    if (limits === waiter.demand.limits) return false;
    const { refusingLimits } = waiter;
    const isOutgrown = (limit: Limit) => {
      const own = limits.all.find(({ id }) => id === limit.id);
      return !own || sizeOf([own]) >= sizeOf([limit]) + TWICE;
    };
    return refusingLimits.length > 0 && refusingLimits.every(isOutgrown);
  }

  /** Its stage has passed, so what it has taken stays. */
  grant(): void {
    const { policy, issuer, keptCost, paid } = this;
    // The turn has been taken by now, so a leaky bucket's share of a top-up delays later calls.
    if (keptCost !== undefined && paid! > keptCost) {
      this.settlement = this.correct(paid! - keptCost, ({ paced }) => paced);
    }
    this.keptCharge = this.charge;
    this.keptCost = paid;
    if (this.permits && this.heldSince === undefined) {
      this.heldSince = issuer.store.clock.now();
      policy.statistics.held++;
    }
    if (this.isReported || this.lacksPermits) return;
    this.isReported = true;
    if (!this.refusal) issuer.reporter.acquired(policy);
  }

  /** Gives back all that it has taken since its last grant, as nobody will use it. */
  undo(): void {
    for (; this.charge && this.charge !== this.keptCharge; this.charge = this.charge.earlier) {
      this.unread(this.charge, false);
      void this.charge.refund();
      this.charge.confirm();
    }
    this.paid = this.keptCost;
    if (!this.isReported) this.isExcused = false;
    this.undoPermits();
  }

  /** Gives back the permits that it has taken since its last grant. */
  undoPermits(): void {
    const { permits } = this;
    if (!permits || this.heldSince !== undefined) return;
    this.permits = undefined;
    this.unread(permits, true);
    permits.releasePermits();
  }

  /** Takes a route's own cost in place of the middleware's. It then lacks any that is still owed. */
  reprice(demand: Demand): MaybePromise<void> {
    const extra = demand.cost - this.demand.cost;
    this.demand = demand;
    if (extra >= 0) return;
    this.paid = this.keptCost = demand.cost;
    return this.correct(extra);
  }

  /** For another attempt at the same call. What has been granted is not charged again. */
  copyFor(holder: Holder, isPaid: boolean): Ticket {
    const copy = new Ticket(this.issuer, holder, this.demand);
    if (isPaid) copy.paid = copy.keptCost = this.demand.cost;
    return copy;
  }

  /** Corrects the weighted limits to the real cost, once. */
  settle(cost: number): MaybePromise<void> {
    if (this.isSettled) return this.settlement;
    this.isSettled = true;
    const correct = () => this.correct(cost - this.demand.cost);
    return (this.settlement = andThen(this.settlement, correct));
  }

  /** The call has ended. Its charges become final, unless they are refunded. */
  finish(isRefunded: boolean): void {
    this.isSettled ||= isRefunded;
    void andThen(this.settlement, () => {
      for (let { charge } = this; charge; charge = charge.earlier) {
        if (isRefunded) void charge.refund();
        charge.confirm();
      }
    });
  }

  /** Puts off `release` until the work has ended. */
  hold(work: Promise<unknown>): void {
    this.holds++;
    const end = () => {
      this.holds--;
      if (this.isReleaseDue) this.release();
    };
    Promise.resolve(work).then(end, end);
  }

  /** Frees its permits, if it has any. It lacks them from then on. */
  release(): void {
    const { permits, heldSince } = this;
    if (!permits || heldSince === undefined) return;
    this.isReleaseDue = this.holds > 0;
    if (this.isReleaseDue) return;
    this.permits = this.heldSince = undefined;
    this.issuer.onRelease(this);
    this.issuer.reporter.released(this.policy, heldSince);
    permits.releasePermits();
  }

  private amountsLacking(withPermits: boolean): Amounts {
    const { limits, cost } = this.demand;
    const amounts = limits.amountsFor(cost);
    const { paid } = this;
    if (paid === undefined && (withPermits || !limits.holdsPermits)) return amounts;
    const asksPermits = withPermits && this.lacksPermits;
    if (asksPermits && !limits.isTimed) return amounts;
    return limits.all.map(({ held, paced, weighted, maxCharge }, at) => {
      const amount = amounts[at]!;
      // What can never pass is refused at the first chance.
      if (amount > maxCharge) return amount;
      if (held) return asksPermits ? amount : null;
      if (paid === undefined) return amount;
      return weighted && !paced && paid < cost ? cost - paid : null;
    });
  }

  private claimOf(
    amounts: Amounts,
    mayWait: boolean,
    mayBlock: boolean,
    place: Place | undefined,
  ): PolicyClaim {
    const { scope, key, limits, policy } = this.demand;
    return {
      scope,
      key,
      limits: limits.all,
      amounts,
      mayWait,
      shadow: policy.shadow,
      blockMs: mayBlock ? policy.blockMs : 0,
      pending: !policy.refundIf ? 'none' : this.holder.hasOutcome ? 'own' : 'others',
      place,
      onStoreFailure: policy.onStoreFailure,
    };
  }

  private correct(
    extra: number,
    applies: (limit: Limit) => boolean = () => true,
  ): MaybePromise<void> {
    const { charge } = this;
    if (!charge) return;
    const amounts = charge.claim.limits.map((limit) =>
      limit.weighted && !limit.held && applies(limit) ? Math.abs(extra) : 0,
    );
    if (amounts.every((amount) => amount === 0)) return;
    if (extra < 0) return this.refund(charge, amounts);
    return andThen(charge.add(amounts), (adjusted) => {
      this.keptCharge = this.charge = charge.followedBy(amounts, adjusted);
      this.reread(adjusted);
    });
  }

  /** Takes the amounts off the latest charge, and what that lacks off the one before. */
  private refund(charge: Charge, amounts: readonly number[]): MaybePromise<void> {
    const rest = amounts.map((amount, at) => Math.max(0, amount - (charge.amounts[at] ?? 0)));
    const adjusted = charge.refund((_, at) => amounts[at]!);
    return andThen(adjusted, (answer) => {
      this.reread(answer);
      return charge.earlier && this.refund(charge.earlier, rest);
    });
  }

  private reread(adjusted: Adjusted | undefined): void {
    if (!adjusted) return;
    this.readings = adjusted.readings;
    this.blockedMs = adjusted.blockedMs;
  }

  /** Shows the quotas as they are once a charge has gone back, without asking the store. */
  private unread({ claim, amounts }: Charge, held: boolean): void {
    this.readings = this.readings.map((reading, at) =>
      claim.limits[at]!.held === held
        ? { ...reading, used: Math.max(0, reading.used - (amounts[at] ?? 0)) }
        : reading,
    );
  }
}

function takesPermits({ limits, amounts }: PolicyClaim): boolean {
  return amounts[limits.findIndex(({ held }) => held)] !== null;
}
