import type { Rejected } from '../../engine/admission/rejection.js';
import type { Lease } from '../../engine/admission/lease.js';
import type { Counted } from '../../engine/admission/quotas.js';
import { WAITING, WAITING_WITHOUT_PERMITS } from '../../engine/admission/stage.js';
import { Ticket } from '../../engine/admission/ticket.js';
import { andThen, orElse, type MaybePromise } from '../../engine/maybe-promise.js';
import { ClientLeftException } from '../../transports/connection.js';
import { removeHeader, type HttpResponse } from '../../transports/http/response.js';
import { Call, callOn, type Work } from './call.js';
import { fieldHeadersOf } from './field-headers.js';
import { RequestCall } from './request-call.js';

/** Nothing tells that a later guard has turned a message down. After this long, it is taken to have. */
const GUARDS_MS = 10_000;

/**
 * A GraphQL field, a socket's message or an RPC call. With no response to watch, nothing would free
 * a permit if a later guard threw. So the interceptor takes the permits, and sees the outcome.
 */
export class MessageCall extends Call {
  /** Set once the interceptor has run. An interceptor ahead of ours may retry, and gets a new call. */
  private nextAttempt: (() => MessageCall) | undefined = undefined;
  private cancelGiveUp: (() => void) | undefined;
  private releaseRequest: (() => void) | undefined;

  /** The HTTP request of a GraphQL field, if a ticket of its middleware covers the field. */
  private get httpRequest(): RequestCall | undefined {
    return this.tickets.map(({ holder }) => holder).find((it) => it instanceof RequestCall);
  }

  run(work: Work, isAwaited: () => boolean): MaybePromise<void> {
    if (this.nextAttempt) return this.nextAttempt().run(work, isAwaited);
    this.cancelGiveUp?.();
    const tickets = this.tickets.filter((each) => each.lacksCharge || each.lacksPermits);
    const unpaid = tickets.filter(({ lacksCharge }) => lacksCharge);
    this.nextAttempt = () => this.attemptWith(tickets, unpaid);
    const start = () => {
      // A sender may close its socket right behind a message, and still mean it.
      if (!isAwaited() && !this.caller.hasLeft) {
        // A timeout of the app's has answered the message while it waited, so it costs nothing.
        for (const ticket of unpaid) ticket.settlement.finish(true);
        throw new ClientLeftException();
      }
      if (this.isOverOnLeaving && this.caller.hasLeft) throw this.caller.reason;
      work(this, (status) => this.onHandled(status, (last) => this.end(last)));
    };
    return this.endOnError(() => {
      this.releaseRequest = this.httpRequest?.startWork();
      return andThen(this.admit(tickets, WAITING), start);
    });
  }

  /** Whether a message whose caller has left is no longer wanted, or will come again. */
  protected get isOverOnLeaving(): boolean {
    return false;
  }

  protected onHandled(status: number | undefined, end: (status?: number) => void): void {
    end(this.caller.hasLeft ? undefined : status);
  }

  protected copy(): MessageCall {
    return new MessageCall(this.app, this.transport, this.args);
  }

  protected admitStage(tickets: Ticket[], isAfterAuth: boolean): MaybePromise<true> {
    if (isAfterAuth && [...this.tickets, ...tickets].some(({ lacksPermits }) => lacksPermits)) {
      // The interceptor asks for this stage and the permits at once, so that a rejection charges nothing.
      this.tickets = this.with(tickets);
      return true;
    }
    this.cancelGiveUp?.();
    return this.endOnError(() =>
      andThen(this.admit(tickets, WAITING_WITHOUT_PERMITS), () => this.giveUpLater()),
    );
  }

  protected afterStage(stage: readonly Ticket[], rejected: Rejected | undefined): void {
    if (!rejected) {
      this.tickets = this.with(stage);
      return this.httpRequest?.endIfOver(stage.filter(({ holder }) => holder !== this));
    }
    const { stage: when } = rejected.ticket.policy;
    // A permit that had to wait for the interceptor is still part of the first stage.
    if (when === 'beforeAuth') for (const ticket of this.ownTickets) ticket.settlement.finish(true);
  }

  /** Only a GraphQL field has a response, which it shares with the other fields and the middleware. */
  protected override showQuotas(
    tickets: readonly Counted[],
    rejection: Lease | undefined,
    response: HttpResponse,
  ) {
    const node = response.raw ?? response;
    const shared = fieldHeadersOf(node);
    shared.add([...(callOn(node.req)?.tickets ?? []), ...tickets], rejection);
    if (rejection) removeHeader(response, 'Retry-After');
    return super.showQuotas(shared.counts, shared.rejection, response);
  }

  /**
   * A retry needs permits of its own, as the first attempt may still be running. It pays again only for
   * the tickets that were `unpaid` until the interceptor.
   */
  private attemptWith(asked: readonly Ticket[], unpaid: readonly Ticket[]): MessageCall {
    const { plan, executionContext, user } = this;
    const attempt = Object.assign(this.copy(), {
      plan,
      executionContext,
      user,
      refundsIfNeverStarted: true,
    });
    attempt.tickets = this.tickets.map((ticket) => {
      if (ticket.holder !== this || !asked.includes(ticket)) return ticket;
      const { issuer, demand } = ticket;
      return unpaid.includes(ticket)
        ? new Ticket(issuer, attempt, demand)
        : ticket.copyFor(attempt);
    });
    return attempt;
  }

  /** A charge must not stay pending for a message that never reaches the interceptor. */
  private giveUpLater(): true {
    const pending = this.ownTickets.filter(
      ({ awaitsOutcome, reserves }) => awaitsOutcome || reserves,
    );
    if (pending.length === 0) return true;
    const giveUp = () => {
      for (const ticket of pending) {
        ticket.endReservation(false);
        ticket.settlement.finish(false);
      }
    };
    this.cancelGiveUp = this.app.store.clock.schedule(GUARDS_MS, giveUp);
    return true;
  }

  /** A call that never reaches its handler has no outcome, and so no refund. */
  private endOnError<T>(step: () => MaybePromise<T>): MaybePromise<T> {
    return orElse(step, (error) => {
      this.end(undefined);
      throw error;
    });
  }

  private end(status: number | undefined): void {
    for (const ticket of this.ownTickets) this.finish(ticket, status);
    this.endWork();
    this.releaseRequest?.();
    this.releaseRequest = undefined;
  }
}
