import { MAX_COUNT } from '../../options/setting.js';
import { CostReader, isPriced, type Cost } from '../policy/cost.js';
import { keyText } from '../policy/identity.js';
import { placeOf } from '../policy/policy.js';
import type { Lease, Quota, Rejection, RejectionReason } from './lease.js';
import { leastRemaining, quotasOf } from './quotas.js';
import type { ActualAmounts } from './settlement.js';
import type { Holder, Ticket } from './ticket.js';

/** What a lease needs of its call. */
interface LeaseHolder extends Pick<Holder, 'caller' | 'tickets'> {
  /** Set for a limiter's call, whose work ends with the lease's release. */
  onRelease?(hasFailed: boolean): void;
}

/** A ticket as users see it. With no ticket it is the harmless lease of a call that was not counted. */
export class TicketLease implements Lease {
  readonly acquired: boolean;
  readonly policy: string;
  readonly reason: RejectionReason | undefined;
  readonly rejectedBy: string | undefined;
  readonly retryAfterMs: number | undefined;
  // The holder and the ticket lead to the key. They are private at run time, so that logging a lease can't leak it.
  readonly #holder: LeaseHolder;
  readonly #ticket: Ticket | undefined;
  #signal: AbortSignal | undefined;

  constructor(policy: string, holder: LeaseHolder, ticket?: Ticket, rejection?: Rejection) {
    this.acquired = rejection === undefined;
    this.policy = policy;
    this.reason = rejection?.reason;
    // A lease that is acquired has a refusal only in shadow.
    this.rejectedBy = (rejection ?? ticket?.refusal)?.rejectedBy;
    this.retryAfterMs = rejection?.retryAfterMs;
    this.#holder = holder;
    this.#ticket = ticket;
  }

  /** Releases a lease whose work has thrown. */
  static releaseAfterFailure(lease: Lease): void {
    (lease as TicketLease).#release(true);
  }

  /** The `ctx.key` of the call that a lease is for. */
  static keyOf(lease: Lease): string {
    const ticket = #ticket in lease ? lease.#ticket : undefined;
    return ticket ? keyText(ticket.demand.identity) : '';
  }

  get wouldReject(): RejectionReason | undefined {
    return this.#ticket?.demand.shadow ? this.#ticket.refusal?.reason : undefined;
  }

  get startedBlock(): boolean {
    return !this.acquired && this.#ticket?.refusal?.startedBlock === true;
  }

  get degraded(): boolean {
    return this.#ticket?.isDegraded === true;
  }

  get overridden(): boolean {
    return this.#ticket?.demand.base !== undefined;
  }

  get quotas(): Quota[] {
    const ticket = this.#ticket;
    if (!ticket) return [];
    const { limits, applied } = ticket.demand;
    const quotas = quotasOf(limits, ticket.readings, ticket.blockedMs);
    return applied.route ? quotas.map((quota) => ({ ...quota, route: applied.route })) : quotas;
  }

  get remaining(): number {
    return this.#ticket ? leastRemaining(this.#ticket.demand.limits, this.quotas) : Infinity;
  }

  get signal(): AbortSignal {
    return (this.#signal ??= this.#holder.caller.signal);
  }

  settle(actualCost: Cost): Promise<void> {
    const settled = this.#settle(actualCost);
    // A stream settles as it ends, with nobody to await it. A bad cost must not end the process.
    settled.catch((error) =>
      this.#allTickets[0]?.issuer.reporter.problem(
        `${placeOf(this.policy)} settled nothing`,
        error,
      ),
    );
    return settled;
  }

  hold(work: Promise<unknown>): void {
    for (const ticket of this.#allTickets) ticket.hold(work);
  }

  release(): void {
    this.#release(false);
  }

  toJSON() {
    const { acquired, policy, reason, rejectedBy, retryAfterMs, wouldReject } = this;
    const { startedBlock, degraded, overridden, remaining, quotas } = this;
    const answer = { acquired, policy, reason, rejectedBy, retryAfterMs, wouldReject };
    return { ...answer, startedBlock, degraded, overridden, remaining, quotas };
  }

  /** All that cover the call, with the lease's own last. */
  get #allTickets(): Ticket[] {
    const others = this.#holder.tickets.filter((it) => it !== this.#ticket);
    return this.#ticket ? [...others, this.#ticket] : others;
  }

  #release(hasFailed: boolean): void {
    if (!this.acquired) return;
    this.#ticket?.release();
    this.#holder.onRelease?.(hasFailed);
  }

  async #settle(given: Cost): Promise<void> {
    const all = this.#allTickets;
    const place = `${placeOf(this.policy)}: settle`;
    const reader = new CostReader(place, all[0]?.issuer.reporter, MAX_COUNT);
    const cost = reader.read(given);
    if (!this.acquired) return;
    const tickets = typeof cost === 'number' ? all.filter((it) => it === this.#ticket) : all;
    // All are read first, so that a bad amount settles nothing.
    const amounts = tickets.map((ticket) => actualAmounts(ticket, cost, reader));
    const counted = tickets.flatMap(({ demand }) => demand.limits.all).some(({ unit }) => unit);
    if (counted && amounts.flat().every((amount) => amount === undefined)) {
      all[0]!.issuer.reporter.advise(
        `${place} named no unit that a limit counts, and so settled nothing.`,
      );
    }
    await Promise.all(tickets.map(({ payer }, at) => payer.settlement.settle(amounts[at]!)));
  }
}

function actualAmounts({ demand }: Ticket, actual: Cost, reader: CostReader): ActualAmounts {
  return demand.limits.all.map((limit) => {
    if (typeof actual === 'number') return isPriced(limit, demand.cost) ? actual : undefined;
    return limit.unit === undefined ? undefined : reader.member(actual, limit.unit);
  });
}
