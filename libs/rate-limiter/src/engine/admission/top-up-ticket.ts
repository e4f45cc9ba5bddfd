import type { Limit } from '../../limits/limit.js';
import type { MaybePromise } from '../maybe-promise.js';
import type { Demand } from '../policy/applied-policy.js';
import { Ticket } from './ticket.js';

/**
 * Takes the place of the middleware's ticket, at a route that states a cost of its own. If the
 * middleware has charged 1 and the route costs 50, this ticket asks for the other 49. Should those be
 * rejected, the 1 stays charged. The call has been counted already, and has had its place in the queue.
 */
export class TopUpTicket extends Ticket {
  /** What the middleware has taken from each limit. */
  private readonly prepaid: readonly number[];
  private readonly wasPending: boolean;

  constructor(
    readonly paid: Ticket,
    demand: Demand,
  ) {
    // A call that shadow has let through stays so, whatever has become of its override.
    const shadow = paid.refusal ? paid.demand.shadow : demand.shadow;
    super(paid.issuer, paid.holder, { ...demand, shadow });
    this.prepaid = paid.demand.amounts;
    this.wasPending = paid.awaitsOutcome;
    const isDearer = demand.amounts.some((amount, at) => amount > this.prepaid[at]!);
    const isRepriced = isDearer || demand.amounts.some((amount, at) => amount < this.prepaid[at]!);
    // Permits can't be added to, so weighted ones are taken anew.
    if (isRepriced && demand.limits.all.some(({ held, weighted }) => held && weighted)) {
      paid.release();
    }
    this.takeOver(paid);
    if (isDearer && this.charge) this.chargeState = 'new';
  }

  override get owesTopUp(): boolean {
    return this.lacksCharge;
  }

  /** The middleware's charge may be pending for a reason that the route lacks, and has to be confirmed. */
  override get awaitsOutcome(): boolean {
    return this.wasPending || super.awaitsOutcome;
  }

  override get needsTurn(): boolean {
    return false;
  }

  /** Gives back what the middleware has charged beyond the route's cost. */
  refundExcess(): MaybePromise<unknown> {
    return this.settlement.change(this.differences().map((more) => Math.min(0, more)));
  }

  override grant(): boolean {
    const isCharged = this.chargeState === 'charged';
    const isFirst = super.grant();
    if (!isCharged) return isFirst;
    // The call has had its turn, so what it still owes a leaky bucket delays the calls after it.
    const { all } = this.demand.limits;
    const owed = this.differences().map((more, at) => (all[at]!.paced ? Math.max(0, more) : 0));
    void this.settlement.change(owed);
    return isFirst;
  }

  protected override owedTo({ paced }: Limit, at: number): number | null {
    const more = this.differences()[at]!;
    return !paced && more > 0 ? more : null;
  }

  private differences(): number[] {
    return this.demand.amounts.map((amount, at) => amount - this.prepaid[at]!);
  }
}
