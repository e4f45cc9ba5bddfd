import { MAX_WAIT } from '../../limits/exact-math.js';
import type { Amounts, LimitSet } from '../../limits/limit-set.js';
import type { Limit } from '../../limits/limit.js';
import { orElse, type MaybePromise } from '../maybe-promise.js';
import type { Demand } from '../policy/applied-policy.js';
import type { Subject } from '../policy/context.js';
import { ENDLESS_QUEUE, type Policy, type Queue } from '../policy/policy.js';
import type { Decision, PolicyClaim } from '../safe-store.js';
import type { Adjusted, Place, Reading } from '../store.js';
import { checkAlerts, mayAlert } from './alerts.js';
import type { Caller } from './caller.js';
import { Charge, type Issuer } from './charge.js';
import { refusalOf, untilOverrideEnds, type Refusal } from './refusal.js';
import { Settlement } from './settlement.js';
import { timeToTurn, withTurn } from './turn.js';

/** The request, message or limiter call that tickets belong to. */
export interface Holder extends Subject {
  readonly caller: Caller;
  /** Those that it has been granted so far. */
  readonly tickets: readonly Ticket[];
  /** Those of another holder that cover it too, as a request's do a GraphQL field. */
  readonly borrowed?: readonly Ticket[];
  /** Those that an earlier attempt at the same call was charged by. */
  readonly inherited?: readonly Ticket[];
  /** Whether it will tell each ticket how it ended, for `refundIf`. */
  readonly hasOutcome: boolean;
  /**
   * Set for an event that its broker keeps. It waits this long for anything that time can mend, even
   * a block, whatever its policies' queues allow. It starts no block, and its rejections aren't counted.
   */
  readonly patienceMs?: number | undefined;
  /** Whether such a holder gives up at once when its wait is known to outlast that time. */
  readonly holdsUpOthers?: boolean | undefined;
}

export const NO_TICKETS: readonly Ticket[] = [];
const NO_READINGS: readonly Reading[] = [];

/**
 * One policy's share of one call, from its first claim to the return of its permits. It needs two
 * things, which it may get at different times: a charge from its windows and buckets, and permits.
 */
export class Ticket {
  readonly policy: Policy;
  readings = NO_READINGS;
  blockedMs = 0;
  /** Whether the latest answer was this process's own, in an outage. */
  isDegraded = false;
  /** The rank at which it last asked, if it has to keep a queue's order, and how many were ahead. */
  place: Place | undefined = undefined;
  ahead = 0;
  refusal: Refusal | undefined = undefined;
  /** Whether waiters, here or in another process, were ahead of it at the latest answer. */
  isBehind = false;
  /** Time from the latest answer to its leaky bucket's next turn. */
  turnInMs = 0;
  hasWaited = false;
  /** What a change of plan has given it while it waits. It takes that with its next ask. */
  nextDemand: Demand | undefined = undefined;
  /** The latest of what windows and buckets have taken. */
  charge: Charge | undefined = undefined;
  private permits: Charge | undefined = undefined;
  /** The amounts that `charge` covers: the demand's own list, once it covers them all. */
  private paid: readonly number[] | undefined = undefined;
  /** The charge and amounts as of the last grant, which a later stage's rejection leaves alone. */
  private keptCharge: Charge | undefined = undefined;
  private keptPaid: readonly number[] | undefined = undefined;
  /** Passed uncounted: in shadow, or in an outage. */
  private isExcused = false;
  private isReported = false;
  private heldSince: number | undefined = undefined;
  /** What waits for the work that its lease was told to `hold` for. */
  private held: { works: number; steps: (() => void)[] } | undefined = undefined;
  private stopTimer: ((hasFailed: boolean) => void) | undefined = undefined;
  private ownSettlement: Settlement | undefined = undefined;

  constructor(
    readonly issuer: Issuer,
    readonly holder: Holder,
    public demand: Demand,
  ) {
    this.policy = demand.policy;
    this.paid = this.keptPaid = paidAtFirst(demand);
  }

  /** A leaky bucket, and a broker's event, have a queue without saying so. */
  get queue(): Queue | undefined {
    const { queue } = this.policy;
    return queue ?? (this.needsTurn || this.isKeptEvent ? ENDLESS_QUEUE : undefined);
  }

  get isKeptEvent(): boolean {
    return this.holder.patienceMs !== undefined;
  }

  /** False for a leaky bucket with no `queue`, whose calls wait only for their turn and for a pause. */
  get waitsForAnyLimit(): boolean {
    return this.policy.queue !== undefined || this.isKeptEvent;
  }

  /** Whether it has a leaky bucket, and has not been granted its turn there yet. */
  get needsTurn(): boolean {
    return this.demand.limits.isPaced && this.keptPaid === undefined && !this.demand.shadow;
  }

  /** Whether that turn had yet to come at the latest answer. */
  get awaitsTurn(): boolean {
    return this.needsTurn && (this.turnInMs > 0 || this.isBehind || !!this.refusal?.isPaused);
  }

  /** How long its leaky bucket gives no other call a turn after its own. 0 if it has none. */
  get turnLengthMs(): number {
    const { limits, amounts } = this.demand;
    const lengthOf = ({ paced, window, count }: Limit, at: number) =>
      paced && count > 0 ? Math.ceil((amounts[at]! * window) / count) : 0;
    return Math.max(0, ...limits.all.map(lengthOf));
  }

  /** Whether its queue waits for all that refuses it. */
  get mayWait(): boolean {
    return this.isWaitable && !!this.queue && (this.waitsForAnyLimit || !this.obstacles.length);
  }

  get lacksOnlyPermits(): boolean {
    return this.isWaitable && this.obstacles.every(({ held }) => held);
  }

  get hasSharedKey(): boolean {
    return this.demand.scope.kind === 'shared';
  }

  get settlement(): Settlement {
    return (this.ownSettlement ??= new Settlement(this));
  }

  /** Whether its charge is pending until the call has ended, and `refundIf` has judged it. */
  get awaitsOutcome(): boolean {
    const { applied, policy } = this.demand;
    return (policy.refundIf !== undefined || applied.isProvisional) && this.holder.hasOutcome;
  }

  get label(): string | undefined {
    return this.demand.applied.labelOf(this.demand, this.holder);
  }

  /** Its limits, but for overrides. */
  get baseLimits(): LimitSet {
    return (this.demand.base ?? this.demand).limits;
  }

  /** The ticket's limits under the overrides that hold now, which may be newer than its demand. */
  get presentLimits(): readonly Limit[] {
    return this.demand.applied.overrides.apply(this.demand).limits.all;
  }

  /** Whether an override has come or gone since it last asked. */
  get isOutdated(): boolean {
    const { limits, shadow } = this.demand.applied.overrides.apply(this.demand);
    return limits !== this.demand.limits || shadow !== this.demand.shadow;
  }

  get reserves(): boolean {
    return this.demand.applied.reserves;
  }

  get lacksCharge(): boolean {
    return this.paid !== this.demand.amounts && !this.isExcused;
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

  /** The limits that refuse the ticket, except a leaky bucket where it only has to wait for its turn. */
  get obstacles(): Limit[] {
    const { limits, amounts } = this.demand;
    return limits.all.filter(
      ({ paced, maxCharge }, at) =>
        this.readings[at]?.waitMs && (!paced || amounts[at]! > maxCharge),
    );
  }

  /** Whether it is blocked, and its limits would still refuse it once the block has ended. */
  get outlastsBlock(): boolean {
    return this.blockedMs > 0 && this.refusal!.waitMs > this.blockedMs;
  }

  /** Whether a concurrency limit was last seen to have no room for the permits that it lacks. */
  get findsPermitsTaken(): boolean {
    const { limits, amounts } = this.demand;
    const isFull = ({ used }: Reading, at: number) =>
      limits.all[at]!.held && used + amounts[at]! > limits.all[at]!.capacity;
    return this.lacksPermits && this.readings.some(isFull);
  }

  /** Whether one ask for all that it costs decides it, with no queue to mind. */
  isPlain({ withPermits }: { withPermits: boolean }): boolean {
    const { queue, demand } = this;
    if (queue || demand.shadow || this.isReported || this.charge) return false;
    const { holdsPermits, isTimed } = demand.limits;
    if (!holdsPermits) return true;
    return withPermits && (this.paid === undefined || !isTimed);
  }

  /** A claim for what it lacks. With a `horizonMs` of 0, the call can't wait. */
  claim(withPermits: boolean, horizonMs: number, place: Place | undefined): PolicyClaim {
    const mayWait = horizonMs > 0;
    // To a store, a call that goes on to wait looks like one that is rejected.
    const mayBlock = !(mayWait && this.queue) && !this.isTopUp;
    this.place = place;
    // In shadow nobody waits, so the bucket itself holds the turns of those who would.
    const maxDelayMs = mayWait && this.demand.shadow ? MAX_WAIT : horizonMs;
    return this.claimOf(this.amountsLacking(withPermits), maxDelayMs, mayBlock, place);
  }

  /** The claim that a retry would make, for when the call is known to be rejected. */
  wholeClaim(mayWait: boolean, mayBlock: boolean): PolicyClaim {
    return this.claimOf(this.demand.amounts, mayWait ? MAX_WAIT : 0, mayBlock, undefined);
  }

  /** The claim that a retry would make under other overrides. */
  claimUnder({ limits, shadow }: Demand, mayWait: boolean): PolicyClaim {
    return { ...this.wholeClaim(mayWait, false), limits: limits.all, shadow };
  }

  /** A claim that checks and charges nothing. */
  claimToRead(): PolicyClaim {
    return this.claimOf(
      this.demand.amounts.map(() => null),
      0,
      false,
      undefined,
    );
  }

  /** A claim for final use of its windows and buckets. */
  claimToRecord(amounts: readonly number[]): PolicyClaim {
    const timed = this.demand.limits.all.map(({ held }, at) => (held ? null : amounts[at]!));
    const claim = this.claimOf(timed, 0, false, undefined);
    return claim.pending === 'own' ? { ...claim, pending: 'others' } : claim;
  }

  /** Takes in the store's answer to a claim. */
  applyResult(claim: PolicyClaim, answer: Decision): void {
    const isEarly = claim.maxDelayMs > 0 && this.needsTurn && answer.status !== 'charged';
    this.turnInMs = isEarly ? timeToTurn(claim, answer) : 0;
    if (this.turnInMs > 0) answer = withTurn(claim, answer, this.turnInMs);
    this.readings = answer.readings;
    this.isDegraded = answer.isDegraded === true;
    this.blockedMs = answer.status === 'refused' ? answer.blockedMs : 0;
    this.ahead = answer.status === 'refused' ? answer.ahead : 0;
    this.isBehind = this.ahead > 0;
    this.refusal = refusalOf(claim, answer);
    if (this.refusal && this.demand.base) {
      this.refusal = untilOverrideEnds(
        this.refusal,
        this.demand,
        this.blockedMs,
        this.issuer.store.clock.now(),
      );
    }
    if (answer.status === 'refused' && answer.startedBlock) this.issuer.wake(claim);
    if (answer.status !== 'charged') return;
    const charge = new Charge(this, claim, answer.receipt, claim.amounts, this.charge);
    if (this.lacksPermits && asksForPermits(claim)) this.permits = charge;
    if (!this.lacksCharge) return;
    this.charge = charge;
    this.paid = this.demand.amounts;
  }

  /** Follows plans and overrides. Not while an answer is on its way, which has to be read as it was asked. */
  updateLimits(): void {
    const { nextDemand: next, demand } = this;
    this.nextDemand = undefined;
    if (next?.limits.hasShapesOf(demand.limits)) this.demand = { ...next, amounts: demand.amounts };
    else if (next && !this.charge && !this.permits) {
      this.demand = next;
      this.paid = this.keptPaid = paidAtFirst(next);
    }
    this.demand = demand.applied.overrides.apply(this.demand);
  }

  excuse(): void {
    this.isExcused = true;
  }

  /** The demand that it would have now, as the caller's plan may have changed, if that can be told. */
  lookUpAgain(): MaybePromise<Demand | undefined> {
    return orElse<Demand | undefined>(
      () => this.demand.applied.withLimitsAgain(this.demand, this.holder),
      () => undefined,
    );
  }

  /** Takes over what another call for its key has just been charged, if it would be charged the same. */
  takeChargeOf(other: Ticket): boolean {
    this.updateLimits();
    const { limits, amounts } = this.demand;
    const isAlike =
      limits.isLike(other.demand.limits) &&
      amounts.every((amount, at) => amount === other.demand.amounts[at]) &&
      this.claimToRead().pending === other.charge!.claim.pending;
    if (!isAlike || !this.needsTurn) return false;
    const { charge, permits, readings } = other;
    Object.assign(this, { charge, permits, readings, paid: amounts, blockedMs: 0 });
    other.charge = other.permits = other.paid = undefined;
    return true;
  }

  /** Its stage has passed, so what it has taken stays. */
  grant(): void {
    const { policy, issuer, keptPaid, paid } = this;
    // The turn has been taken by now, so a leaky bucket's share of a top-up delays later calls.
    if (keptPaid && paid !== keptPaid) {
      const { all } = this.demand.limits;
      void this.settlement.change(
        all.map(({ paced }, at) => (paced ? paid![at]! - keptPaid[at]! : 0)),
      );
    }
    const mustCheck = this.demand.limits.hasAlerts && this.isNewlyCharged;
    if (mustCheck && this.charge!.claim.pending !== 'own' && mayAlert(this)) checkAlerts(this);
    this.keptCharge = this.charge;
    this.keptPaid = paid;
    if (this.permits && this.heldSince === undefined) {
      this.heldSince = issuer.store.clock.now();
      policy.statistics.held++;
    }
    if (this.isReported || this.lacksPermits) return;
    this.isReported = true;
    if (!this.refusal) issuer.onAcquire(this);
  }

  /** Gives back all that it has taken since its last grant, as nobody will use it. */
  undo(): void {
    for (; this.charge && this.charge !== this.keptCharge; this.charge = this.charge.earlier) {
      this.unread(this.charge, false);
      void this.charge.refund();
      void this.charge.confirm();
    }
    this.paid = this.keptPaid;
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
  reprice(demand: Demand): MaybePromise<unknown> {
    const before = this.demand.amounts;
    const covered = demand.amounts.map((amount, at) => Math.min(amount, before[at]!));
    const isCovered = covered.every((amount, at) => amount === demand.amounts[at]);
    // One that shadow has let through stays so, whatever has become of its override.
    this.demand = this.refusal ? { ...demand, shadow: this.demand.shadow } : demand;
    const isPaid = isCovered || !demand.limits.isTimed;
    if (this.paid) this.paid = this.keptPaid = isPaid ? demand.amounts : covered;
    this.settlement.reprice();
    return this.settlement.change(covered.map((amount, at) => amount - before[at]!));
  }

  /** For another attempt at the same call. What has been granted is not charged again. */
  copyFor(holder: Holder, isPaid: boolean): Ticket {
    const copy = new Ticket(this.issuer, holder, this.demand);
    if (isPaid) copy.paid = copy.keptPaid = this.demand.amounts;
    return copy;
  }

  /** Takes an addition to its charge. */
  follow(charge: Charge): void {
    this.keptCharge = this.charge = charge;
  }

  reread(adjusted: Adjusted | undefined): void {
    if (!adjusted) return;
    this.readings = adjusted.readings;
    this.blockedMs = adjusted.blockedMs;
  }

  /** Puts off `release` and `endWork` until the work has ended. */
  hold(work: Promise<unknown>): void {
    const held = (this.held ??= { works: 0, steps: [] });
    held.works++;
    const end = () => {
      if (--held.works > 0) return;
      this.held = undefined;
      for (const step of held.steps) step();
    };
    Promise.resolve(work).then(end, end);
  }

  /** Starts timing the call's work, if `adaptive` has a `latency` to hold that time to. */
  startTiming(): void {
    const { workTimer, limits, amounts } = this.demand;
    if (!workTimer) return;
    const at = limits.all.findLastIndex(({ held }) => held);
    const share = at < 0 ? 0 : amounts[at]! / limits.all[at]!.capacity;
    this.stopTimer ??= workTimer.start(this.issuer.store.clock, share);
  }

  stopTiming(hasFailed: boolean): void {
    this.stopTimer?.(hasFailed);
  }

  /** Ends its reservation, if it has one. */
  endWork(hasRun: boolean): void {
    if (!this.reserves) return;
    if (this.held) this.held.steps.push(() => this.endWork(hasRun));
    else this.settlement.endWork(hasRun);
  }

  /** Frees its permits, if it has any. It lacks them from then on. */
  release(): void {
    const { permits, heldSince } = this;
    if (!permits || heldSince === undefined) return;
    if (this.held) return void this.held.steps.push(() => this.release());
    this.permits = this.heldSince = undefined;
    this.issuer.onRelease(this);
    this.issuer.reporter.released(this.policy, heldSince);
    permits.releasePermits();
  }

  /** Whether time or a release can end its refusal. Only a queue waits out a pause. */
  private get isWaitable(): boolean {
    const { reason, isPaused } = this.refusal!;
    if (this.isKeptEvent) return reason !== 'tooCostly';
    return isPaused ? this.queue !== undefined : reason === 'limit';
  }

  private amountsLacking(withPermits: boolean): Amounts {
    const { limits, amounts } = this.demand;
    const { paid } = this;
    if (paid === undefined && (withPermits || !limits.holdsPermits)) return amounts;
    const asksPermits = withPermits && this.lacksPermits;
    if (asksPermits && !limits.isTimed) return amounts;
    return limits.all.map(({ held, paced, maxCharge }, at) => {
      const amount = amounts[at]!;
      // What can never pass is refused at the first chance.
      if (amount > maxCharge) return amount;
      if (held) return asksPermits ? amount : null;
      if (paid === undefined) return amount;
      return !paced && paid[at]! < amount ? amount - paid[at]! : null;
    });
  }

  private claimOf(
    amounts: Amounts,
    maxDelayMs: number,
    mayBlock: boolean,
    place: Place | undefined,
  ): PolicyClaim {
    const { scope, key, limits, calendars, shadow, blockMs, policy } = this.demand;
    const mayBePending = policy.refundIf !== undefined || policy.hasPendingCharges;
    // An operator who turns rejections off for a while wants no block to begin unseen.
    const isLetOff = shadow && this.demand.base?.shadow === false;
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

  /** Shows the quotas as they are once a charge has gone back, without asking the store. */
  private unread({ claim, amounts }: Charge, held: boolean): void {
    this.readings = this.readings.map((reading, at) =>
      claim.limits[at]!.held === held
        ? { ...reading, used: Math.max(0, reading.used - (amounts[at] ?? 0)) }
        : reading,
    );
  }
}

/** A ticket with only permits to take has no charge to pay. */
function paidAtFirst({ limits, amounts }: Demand): readonly number[] | undefined {
  return !limits.isTimed && limits.holdsPermits ? amounts : undefined;
}

function asksForPermits({ limits, amounts }: PolicyClaim): boolean {
  return amounts[limits.findIndex(({ held }) => held)] !== null;
}
