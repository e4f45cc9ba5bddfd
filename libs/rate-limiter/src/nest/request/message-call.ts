import type { Rejected } from '../../engine/admission/admission.js';
import type { Caller } from '../../engine/admission/caller.js';
import type { Lease } from '../../engine/admission/lease.js';
import type { Mode } from '../../engine/admission/stage.js';
import { NO_TICKETS, type Ticket } from '../../engine/admission/ticket.js';
import { andThen, orElse, type MaybePromise } from '../../engine/maybe-promise.js';
import { ClientLeftException } from '../../transports/connection.js';
import { removeHeader, type HttpResponse } from '../../transports/http/response.js';
import { Call, callOn, WITH_PERMITS, type Work } from './call.js';
import { FieldHeaders } from './field-headers.js';
import type { RequestCall } from './request-call.js';

const WITHOUT_PERMITS: Mode = { mayWait: true, withPermits: false };

/** Nothing tells that a later guard has turned a message down. After this long, it is taken to have. */
const GUARDS_MS = 10_000;

/**
 * A GraphQL field, a socket's message or an RPC call. With no response to watch, nothing would free
 * a permit if a later guard threw. So the interceptor takes the permits, and sees the outcome.
 */
export class MessageCall extends Call {
  /** The later stage, if it has to wait for the interceptor because it takes permits. */
  private postponed = NO_TICKETS;
  /** Set once the interceptor has run, to what it had admitted. */
  private attempted: readonly Ticket[] | undefined = undefined;
  private knownCaller: Caller | undefined = undefined;
  private cancelGiveUp: (() => void) | undefined;
  private endLoan: (() => void) | undefined;

  get caller(): Caller {
    return (this.knownCaller ??= this.transport.caller(this.args));
  }

  private get lender(): RequestCall | undefined {
    return this.borrowed[0]?.holder as RequestCall | undefined;
  }

  run(work: Work, isAwaited: () => boolean): MaybePromise<void> {
    if (this.attempted) return this.again(this.attempted).run(work, isAwaited);
    this.cancelGiveUp?.();
    const lacking = [...this.tickets, ...this.borrowed].filter(({ lacksPermits }) => lacksPermits);
    const tickets = [...new Set([...lacking, ...this.postponed])];
    this.attempted = tickets;
    const start = () => {
      // A sender may close its socket right behind a message, and still mean it.
      if (!isAwaited() && !this.caller.hasLeft) throw new ClientLeftException();
      if (this.isOverOnLeaving && this.caller.hasLeft) throw this.caller.reason;
      work(this, (status) => this.onHandled(status, (last) => this.end(last)));
    };
    return this.endOnError(() => {
      this.endLoan = this.lender?.startWork();
      return andThen(this.admit(tickets, WITH_PERMITS), start);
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
      this.postponed = tickets;
      return true;
    }
    this.cancelGiveUp?.();
    return this.endOnError(() =>
      andThen(this.admit(tickets, WITHOUT_PERMITS), () => this.giveUpLater()),
    );
  }

  protected afterStage(stage: readonly Ticket[], rejected: Rejected | undefined): void {
    if (!rejected) {
      this.tickets = this.with(stage);
      return this.lender?.endIfOver(stage.filter((ticket) => this.borrowed.includes(ticket)));
    }
    const { stage: when } = rejected.ticket.policy;
    // A permit that had to wait for the interceptor is still part of the first stage.
    if (when === 'beforeAuth') for (const ticket of this.tickets) ticket.settlement.finish(true);
  }

  /** Only a GraphQL field has a response, which it shares with the other fields and the middleware. */
  protected showQuotas(
    tickets: readonly Ticket[],
    rejection: Lease | undefined,
    response: HttpResponse,
  ) {
    const node = response.raw ?? response;
    const shared = FieldHeaders.of(node);
    shared.add([...(callOn(node.req)?.tickets ?? []), ...tickets], rejection);
    if (rejection) removeHeader(response, 'Retry-After');
    return this.writeHeaders(shared.counts, shared.rejection, response);
  }

  /** An interceptor ahead of ours may retry, and each attempt needs permits of its own. */
  private again(tickets: readonly Ticket[]): MessageCall {
    const { plan, executionContext, postponed } = this;
    const attempt = Object.assign(this.copy(), {
      plan,
      executionContext,
      isWatchedForStart: true,
    });
    const copies = tickets.map((ticket) => ticket.copyFor(attempt, !postponed.includes(ticket)));
    attempt.tickets = copies.filter(({ lacksCharge }) => !lacksCharge);
    attempt.inherited = [...this.borrowed, ...this.inherited, ...this.tickets].filter(
      (ticket) => !postponed.includes(ticket),
    );
    attempt.postponed = copies.filter(({ lacksCharge }) => lacksCharge);
    return attempt;
  }

  /** A charge must not stay pending for a message that never reaches the interceptor. */
  private giveUpLater(): true {
    const pending = this.tickets.filter(({ awaitsOutcome, reserves }) => awaitsOutcome || reserves);
    if (pending.length === 0) return true;
    const giveUp = () => {
      for (const ticket of pending) {
        ticket.endWork(false);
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
    for (const ticket of this.tickets) this.finish(ticket, status);
    this.endWork();
    this.endLoan?.();
    this.endLoan = undefined;
  }
}
