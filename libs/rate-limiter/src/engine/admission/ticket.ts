// A ticket is one policy's share of one call. It has two things to get: a charge from the policy's
// windows and buckets, and permits from its concurrency limits. A request gets both in one ask. A
// message gets the charge in the guard and the permits in the interceptor, and a call that has to wait
// gives its permits back and takes them again. So the two have a `TicketState` each:
//
//   new ── the store takes it ──────→ charged ─┬─ the stage passes (`grant`) ─→ granted
//    │                                         │
//    └──── shadow, or an outage ────→ skipped ─┴─ the stage fails (`undo`) ───→ new
//
// Releasing permits makes them `new` again. What becomes of a granted charge is up to `Settlement`.

import type { Amounts, LimitSet } from '../../limits/limit-set.js';
import type { Limit } from '../../limits/limit.js';
import type { Demand } from '../policy/applied-policy.js';
import type { Subject } from '../policy/context.js';
import { ENDLESS_QUEUE, type Policy, type Queue } from '../policy/policy.js';
import type { Decision, PolicyClaim } from '../safe-store.js';
import type { Place, Reading } from '../store.js';
import { checkAlerts, mayAlert } from './alerts.js';
import type { Caller } from './caller.js';
import { Charge, type Issuer } from './charge.js';
import { refusalOf, untilOverrideEnds, type Refusal } from './refusal.js';
import { Settlement } from './settlement.js';
import { timeToTurn, withTurn } from './turn.js';

export type TicketState = 'new' | 'charged' | 'skipped' | 'granted';

/** The request, message or limiter call that tickets belong to. */
export interface Holder extends Subject {
  readonly caller: Caller;
  /** The tickets that cover the call, from the stages that it has passed. */
  readonly tickets: readonly Ticket[];
  /** Whether the holder will tell each ticket how the call ended, for `refundIf`. */
  readonly hasOutcome: boolean;
  /** Set if the call is an event that its broker keeps until it has been handled. */
  readonly keptEvent?: EventWait | undefined;
}

/**
 * How a broker's event waits. Nobody could be told of its rejection, so it waits out anything that time
 * can mend, even a block, whatever its policies' queues allow. It starts no block.
 */
export interface EventWait {
  readonly maxWaitMs: number;
  /** Whether other events wait behind it, so that it gives up at once if it is known to wait longer. */
  readonly holdsUpOthers?: boolean | undefined;
}

/** What varies between the claims of one ticket. See `Claim` for the members. */
interface ClaimOptions {
  readonly amounts: Amounts;
  readonly maxDelayMs?: number;
  readonly mayBlock?: boolean;
  readonly place?: Place | undefined;
}

export const NO_TICKETS: readonly Ticket[] = [];
const NO_READINGS: readonly Reading[] = [];

export class Ticket {
  readonly policy: Policy;
  /** How far the charge from windows and buckets has come. */
  chargeState: TicketState = 'new';
  charge: Charge | undefined = undefined;
  private permitState: TicketState = 'new';
  private permits: Charge | undefined = undefined;
  private heldSince = 0;
  /** Whether statistics and events have counted the call. Permits that it takes again don't count. */
  isReported = false;

  // The store's latest answer.
  readings = NO_READINGS;
  blockedMs = 0;
  refusal: Refusal | undefined = undefined;
  /** Whether that answer was this process's own, in an outage. */
  isDegraded = false;

  /** What a change of plan has given a waiting ticket. It takes effect with the next ask. */
  nextDemand: Demand | undefined = undefined;
  /** Set while the middleware's ticket is there for a handler under the same policy to take over. */
  isPrepaid = false;
  /** Ends when all the work that `lease.hold` was given has ended. */
  private heldWork: Promise<unknown> | undefined = undefined;
  /** Set on a retry's ticket, if an earlier attempt's has paid for the call. */
  private firstAttempt: Ticket | undefined;
  private ownSettlement: Settlement | undefined = undefined;

  constructor(
    readonly issuer: Issuer,
    readonly holder: Holder,
    public demand: Demand,
  ) {
    this.policy = demand.policy;
  }

  /** False from the start if the policy has only concurrency limits. */
  get lacksCharge(): boolean {
    const { isTimed, holdsPermits } = this.demand.limits;
    return this.chargeState === 'new' && (isTimed || !holdsPermits);
  }

  get lacksPermits(): boolean {
    return this.permitState === 'new' && this.demand.limits.holdsPermits;
  }

  get holdsPermits(): boolean {
    return this.permitState === 'granted' && this.permits !== undefined;
  }

  /** Whether the ticket still owes the rest of a route's cost. See `TopUpTicket`. */
  get owesTopUp(): boolean {
    return false;
  }

  /** Whether the policy has a leaky bucket, where the call has yet to be granted its turn. */
  get needsTurn(): boolean {
    return this.demand.limits.isPaced && this.chargeState !== 'granted' && !this.demand.shadow;
  }

  get isKeptEvent(): boolean {
    return this.holder.keptEvent !== undefined;
  }

  /** The policy's `queue`. A leaky bucket and a broker's event have one without saying so. */
  get queue(): Queue | undefined {
    return this.policy.queue ?? (this.needsTurn || this.isKeptEvent ? ENDLESS_QUEUE : undefined);
  }

  get hasSharedKey(): boolean {
    return this.demand.scope.kind === 'shared';
  }

  /** Whether the cost is an estimate, which is pending until it is settled. */
  get reserves(): boolean {
    return this.demand.applied.reserves;
  }

  /** Whether the charge is pending until the call has ended and `refundIf` has judged it. */
  get awaitsOutcome(): boolean {
    const { applied, policy } = this.demand;
    return (policy.refundIf !== undefined || applied.mayBeWithdrawn) && this.holder.hasOutcome;
  }

  get settlement(): Settlement {
    return (this.ownSettlement ??= new Settlement(this));
  }

  /** The ticket whose charge covers the call. A retry may settle that charge, but can't end or refund it. */
  get payer(): Ticket {
    return this.firstAttempt ?? this;
  }

  get label(): string | undefined {
    return this.demand.applied.labelOf(this.demand, this.holder);
  }

  /** The limits that the ticket would have with no override. */
  get baseLimits(): LimitSet {
    return (this.demand.base ?? this.demand).limits;
  }

  /** The demand under the overrides that hold now, which may be newer than the ticket. */
  get presentDemand(): Demand {
    return this.demand.applied.overrides.apply(this.demand);
  }

  /** What the ticket still has to take from each limit. */
  amountsOwed(withPermits: boolean): Amounts {
    const { limits, amounts } = this.demand;
    const asksPermits = withPermits && this.lacksPermits;
    const owesAllRates = !limits.isTimed || (this.chargeState === 'new' && !this.charge);
    if (owesAllRates && (asksPermits || !limits.holdsPermits)) return amounts;
    return limits.all.map((limit, at) => {
      const amount = amounts[at]!;
      // An amount that can never pass is refused at the first chance.
      if (amount > limit.maxCharge) return amount;
      if (limit.held) return asksPermits ? amount : null;
      return this.chargeState === 'new' ? this.owedTo(limit, at) : null;
    });
  }

  claim({ amounts, maxDelayMs = 0, mayBlock = false, place }: ClaimOptions): PolicyClaim {
    const { scope, key, limits, calendars, shadow, blockMs, policy, base } = this.demand;
    const mayBePending = policy.refundIf !== undefined || policy.hasPendingCharges;
    // An operator who turns rejections off for a while wants no block to begin unseen.
    const isLetOff = shadow && base?.shadow === false;
    return {
      scope,
      key,
      limits: limits.all,
      amounts,
      calendars,
      maxDelayMs: limits.isPaced ? maxDelayMs : 0,
      shadow,
      blockMs: mayBlock && !this.isKeptEvent && !isLetOff ? blockMs : 0,
      pending: !mayBePending ? 'none' : this.awaitsOutcome || this.reserves ? 'own' : 'others',
      place,
      onStoreFailure: policy.onStoreFailure,
    };
  }

  /** A claim that checks and charges nothing. */
  claimToRead(): PolicyClaim {
    return this.claim({ amounts: this.demand.amounts.map(() => null) });
  }

  /** Takes in the store's answer to one of the ticket's claims. */
  applyResult(claim: PolicyClaim, answer: Decision): void {
    this.isDegraded = answer.isDegraded === true;
    if (answer.status !== 'charged') return this.applyUncharged(claim, answer);
    this.readings = answer.readings;
    this.blockedMs = 0;
    this.refusal = undefined;
    const charge = new Charge(this, claim, answer.receipt, claim.amounts, this.charge);
    if (this.lacksPermits && asksForPermits(claim)) {
      this.permitState = 'charged';
      this.permits = charge;
    }
    if (this.lacksCharge) {
      this.chargeState = 'charged';
      this.charge = charge;
    }
  }

  /** Lets the call pass uncounted: the policy is in shadow, or allows calls in an outage. */
  skip(): void {
    if (this.chargeState === 'new') this.chargeState = 'skipped';
    if (this.permitState === 'new') this.permitState = 'skipped';
  }

  /**
   * The ticket's stage has passed, so what it has taken stays. Returns true just once, when the ticket
   * first has both its charge and its permits, so that statistics count the call once.
   */
  grant(): boolean {
    const mustCheck = this.chargeState === 'charged' && this.demand.limits.hasAlerts;
    this.chargeState = 'granted';
    if (mustCheck && this.charge!.claim.pending !== 'own' && mayAlert(this)) checkAlerts(this);
    if (this.permitState === 'charged') {
      this.heldSince = this.issuer.store.clock.now();
      this.policy.statistics.held++;
    }
    if (this.permitState !== 'new') this.permitState = 'granted';
    if (this.isReported || this.lacksPermits) return false;
    return (this.isReported = true);
  }

  /** The ticket's stage has failed or must wait, so what that stage has taken goes back. */
  undo(): void {
    if (this.chargeState === 'charged') {
      const charge = this.charge!;
      this.charge = charge.earlier;
      this.subtractRefund(charge, 'rates');
      void charge.refund();
      void charge.confirm();
    }
    if (this.chargeState !== 'granted') this.chargeState = 'new';
    if (this.permitState === 'charged') this.subtractRefund(this.permits!, 'permits');
    if (this.permitState !== 'granted') this.freePermits();
  }

  /** Follows plans and overrides. Never call this while an answer to the old limits is on its way. */
  updateLimits(): void {
    const { nextDemand: next, demand } = this;
    this.nextDemand = undefined;
    if (next?.limits.hasShapesOf(demand.limits)) this.demand = { ...next, amounts: demand.amounts };
    else if (next && !this.payer.charge && !this.permits) {
      this.demand = next;
      this.chargeState = 'new';
    }
    this.demand = this.presentDemand;
  }

  /** Takes over what another call for the key has just been charged, if this one would pay the same. */
  takeChargeOf(other: Ticket): boolean {
    this.updateLimits();
    const { limits, amounts } = this.demand;
    const isAlike =
      limits.isLike(other.demand.limits) &&
      amounts.every((amount, at) => amount === other.demand.amounts[at]) &&
      this.claimToRead().pending === other.charge!.claim.pending;
    if (!isAlike || !this.needsTurn) return false;
    this.takeOver(other);
    return true;
  }

  /** For a retry of the same call: a ticket that is paid for by this one, and takes permits of its own. */
  copyFor(holder: Holder): Ticket {
    const copy = new Ticket(this.issuer, holder, this.demand);
    copy.chargeState = 'granted';
    copy.firstAttempt = this.payer;
    return copy;
  }

  /** Starts timing the call's work, if `adaptive` has a `latency`. The returned function stops it. */
  startTiming(): ((hasFailed: boolean) => void) | undefined {
    const { workTimer, limits, amounts } = this.demand;
    if (!workTimer) return undefined;
    const at = limits.all.findLastIndex(({ held }) => held);
    const share = at < 0 ? 0 : amounts[at]! / limits.all[at]!.capacity;
    return workTimer.start(this.issuer.store.clock, share);
  }

  /** Puts off `endReservation` and `release` until the work has ended. */
  hold(work: Promise<unknown>): void {
    const all = (this.heldWork = Promise.allSettled([this.heldWork, work]));
    void all.then(() => this.heldWork === all && (this.heldWork = undefined));
  }

  /** An estimate that has not been settled stands if the work has run, and else goes back. */
  endReservation(hasRun: boolean): void {
    if (!this.reserves) return;
    if (this.heldWork) void this.heldWork.then(() => this.endReservation(hasRun));
    else this.settlement.endWork(hasRun);
  }

  /** Frees the ticket's permits, if it holds any. */
  release(): void {
    if (!this.holdsPermits) return;
    if (this.heldWork) return void this.heldWork.then(() => this.release());
    this.issuer.onRelease(this);
    // First, as a listener to the `released` event may release again.
    this.permitState = 'new';
    this.issuer.reporter.released(this.policy, this.heldSince);
    this.freePermits();
  }

  /** Moves all that another ticket has been given to this one, with the answer that gave it. */
  protected takeOver(other: Ticket): void {
    const { chargeState, charge, permitState, permits, heldSince, isReported } = other;
    Object.assign(this, { chargeState, charge, permitState, permits, heldSince, isReported });
    const { readings, blockedMs, refusal, isDegraded } = other;
    Object.assign(this, { readings, blockedMs, refusal, isDegraded });
    other.chargeState = other.permitState = 'new';
    other.charge = other.permits = undefined;
  }

  /** What a ticket that lacks its charge has to take from a window or bucket. */
  protected owedTo(_limit: Limit, at: number): number | null {
    return this.demand.amounts[at]!;
  }

  private applyUncharged(claim: PolicyClaim, given: Decision): void {
    const turnInMs = claim.maxDelayMs > 0 && this.needsTurn ? timeToTurn(claim, given) : 0;
    const answer = turnInMs > 0 ? withTurn(claim, given, turnInMs) : given;
    const { demand, issuer } = this;
    this.readings = answer.readings;
    this.blockedMs = answer.status === 'refused' ? answer.blockedMs : 0;
    const refusal = refusalOf(claim, answer, turnInMs);
    this.refusal =
      refusal && demand.base
        ? untilOverrideEnds(refusal, demand, this.blockedMs, issuer.store.clock.now())
        : refusal;
    // A block turns the key's waiters away.
    if (answer.status === 'refused' && answer.startedBlock) issuer.wake(claim);
  }

  private freePermits(): void {
    const { permits } = this;
    this.permitState = 'new';
    this.permits = undefined;
    permits?.releasePermits();
  }

  /** Shows the quotas as they are once a charge has gone back, without asking the store. */
  private subtractRefund({ claim, amounts }: Charge, kind: 'rates' | 'permits'): void {
    this.readings = this.readings.map((reading, at) =>
      claim.limits[at]!.held === (kind === 'permits')
        ? { ...reading, used: Math.max(0, reading.used - (amounts[at] ?? 0)) }
        : reading,
    );
  }
}

function asksForPermits({ limits, amounts }: PolicyClaim): boolean {
  return amounts[limits.findIndex(({ held }) => held)] !== null;
}
