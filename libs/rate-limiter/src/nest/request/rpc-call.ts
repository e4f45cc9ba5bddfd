// A microservice's message. What a rejection has to do depends on who could be told of it:
//
// - A request gets an error, in the form that its transporter's `Delivery` gives.
// - An event that its broker keeps (Kafka, and RabbitMQ with manual acks) waits, and goes back to the broker
//   if the wait is too long. Only an event that can never fit is given up.
// - Any other event is lost, so `onRejected` runs and the log says so.
//
// `EventTurnedDown` ends the handling of a message that has been dealt with, without stopping its consumer.

import { catchError, defer, finalize, from, switchMap, throwError, type Observable } from 'rxjs';
import type { Rejected } from '../../engine/admission/rejection.js';
import type { Caller } from '../../engine/admission/caller.js';
import type { Lease } from '../../engine/admission/lease.js';
import type { Mode } from '../../engine/admission/stage.js';
import { TicketLease } from '../../engine/admission/ticket-lease.js';
import type { Ticket } from '../../engine/admission/ticket.js';
import { isPromise, orElse, rejectWith, type MaybePromise } from '../../engine/maybe-promise.js';
import { MissingKeyError, type AppliedPolicy } from '../../engine/policy/applied-policy.js';
import { PolicyContext } from '../../engine/policy/context.js';
import { show } from '../../options/setting.js';
import { RateLimitExceededException } from '../../transports/http/rate-limit-exceeded.exception.js';
import { EventTurnedDown, type Delivery, type KeptEvent } from '../../transports/rpc/delivery.js';
import { rpcExceptionFor } from '../../transports/rpc/rpc.js';
import type { Request } from '../../transports/transport.js';
import type { Work } from './call.js';
import { MessageCall } from './message-call.js';
import { KeptEventHandler, type EventCall } from './kept-event-handler.js';

export class RpcCall extends MessageCall implements EventCall {
  delivery: Delivery = {};
  private isPutBack = false;

  override get caller(): Caller {
    return this.delivery.caller ?? super.caller;
  }

  override get request(): Request | undefined {
    return this.delivery.request;
  }

  get keptEvent(): KeptEvent | undefined {
    return this.delivery.event;
  }

  override get needsStartHook(): boolean {
    return super.needsStartHook || this.delivery.onHandlerStart !== undefined;
  }

  override get isStream(): boolean {
    return this.delivery.isStream ?? false;
  }

  override beforeAuth(policies: readonly AppliedPolicy[]): MaybePromise<true> {
    this.delivery = this.app.rpcAdapter!(this.args, this.app.store.clock, this.isEvent);
    const hasRun = this.delivery.event?.history.finished.has(this.label);
    return hasRun ? rejectWith(new EventTurnedDown()) : this.keptAlive(super.beforeAuth(policies));
  }

  override afterAuth(policies: readonly AppliedPolicy[]): MaybePromise<true> {
    return this.keptAlive(super.afterAuth(policies));
  }

  override run(work: Work, isAwaited: () => boolean): MaybePromise<void> {
    return orElse(
      () => super.run(work, isAwaited),
      (error) => {
        throw this.answered(error);
      },
    );
  }

  /** Treats a limiter's rejection inside the handler as one of the message itself. */
  override handle(handler: () => Observable<unknown>): Observable<unknown> {
    const recover = (error: unknown): Observable<unknown> => {
      if (!(error instanceof RateLimitExceededException)) return throwError(() => error);
      const { lease } = error;
      const policy = this.app.registry.policies.find(({ name }) => name === lease.policy);
      const context = new PolicyContext(this, lease.policy, false);
      context.key = TicketLease.keyOf(lease);
      const hook = () => policy?.onRejected?.(lease, context);
      const replaced = this.isUnanswered ? this.errorFor(lease, hook) : this.statusFor(lease);
      return from(Promise.resolve(replaced)).pipe(
        switchMap((it) => throwError(() => this.answered(it ?? error))),
      );
    };
    const { event } = this.delivery;
    if (!event) return defer(handler).pipe(catchError(recover));
    let isDone = true;
    const recoverOrFail = (error: unknown) => ((isDone = false), recover(error));
    return new KeptEventHandler(this, event, this.label, handler).run().pipe(
      catchError(recoverOrFail),
      finalize(() => {
        if (isDone && !this.isPutBack && !this.caller.hasLeft) {
          event.history.finished.add(this.label);
        }
      }),
    );
  }

  override onHandlerStart(): void {
    super.onHandlerStart();
    this.delivery.onHandlerStart?.();
  }

  onRerun(policy: string): void {
    const fate = `${this.label} runs again for an event, as policy ${show(policy)} rejected a call inside it`;
    this.app.reporter.problem(fate, undefined, 'warn');
  }

  putBack(retryAfterMs: number | undefined): EventTurnedDown | undefined {
    const { event } = this.delivery;
    if (!event) return undefined;
    this.isPutBack = true;
    // The event is charged anew when the broker delivers it again.
    for (const ticket of this.tickets) ticket.settlement.finish(true);
    return new EventTurnedDown('', { cause: event.putBack(retryAfterMs) });
  }

  /** Keeps the message ours while a step waits, as by Kafka's heartbeats. */
  keptAlive<T>(step: MaybePromise<T>): MaybePromise<T> {
    return isPromise(step) && this.delivery.during ? this.delivery.during(step) : step;
  }

  protected override get isOverOnLeaving(): boolean {
    return this.delivery.caller !== undefined;
  }

  protected override admit(tickets: readonly Ticket[], mode: Mode): MaybePromise<true> {
    const admitted = super.admit(tickets, mode);
    // The interceptor's stage is outside the guards.
    return mode.withPermits ? this.keptAlive(admitted) : admitted;
  }

  protected override conclude(
    stage: readonly Ticket[],
    rejected: Rejected | undefined,
  ): MaybePromise<true> {
    const canFit = rejected && rejected.rejection.reason !== 'tooCostly';
    const putBack = canFit && this.putBack(rejected.rejection.retryAfterMs);
    return putBack ? rejectWith(putBack) : super.conclude(stage, rejected);
  }

  /** For a request, an event that is lost, or a kept event that can never fit. */
  protected override async errorFor(lease: Lease, hook: () => unknown): Promise<unknown> {
    const { event } = this.delivery;
    const { reporter } = this.app;
    const because = `, which policy ${show(lease.policy)} rejected`;
    if (!this.isUnanswered) {
      try {
        await hook();
      } catch (error) {
        this.delivery.onRejected?.(lease);
        throw error;
      }
      return (await this.statusFor(lease)) ?? rpcExceptionFor(lease);
    }
    try {
      await this.keptAlive(Promise.resolve().then(hook));
    } catch (error) {
      reporter.problem(`${this.label}: onRejected threw for an event${because}`, error);
    }
    if (event) return this.giveUp(event, `that can never fit${because}`);
    // Any other error would have Nest 12 log a line for each event.
    reporter.problem(`${this.label} lost an event${because}`);
    return new EventTurnedDown();
  }

  protected override fail(error: unknown): PromiseLike<never> {
    const { event } = this.delivery;
    if (event && error instanceof MissingKeyError) {
      return rejectWith(this.giveUp(event, `that has no key for policy ${show(error.policy)}`));
    }
    if (event && !(error instanceof EventTurnedDown)) this.putBack(undefined);
    else this.delivery.onFailed?.();
    return this.delivery.fail ? rejectWith(this.answered(error)) : super.fail(error);
  }

  protected override onHandled(status: number | undefined, end: (status?: number) => void): void {
    if (this.delivery.onHandled) this.delivery.onHandled(status, end);
    else super.onHandled(status, end);
  }

  protected override copy(): RpcCall {
    const { app, transport, args, delivery } = this;
    return Object.assign(new RpcCall(app, transport, args), { delivery });
  }

  private get isEvent(): boolean {
    return this.plan?.handler.isEvent ?? false;
  }

  /** Whether no sender waits for its answer. */
  private get isUnanswered(): boolean {
    return this.isEvent || this.delivery.event !== undefined;
  }

  private get label(): string {
    return this.plan!.handler.label;
  }

  /** Sends an error itself if the server may not. Gives what is then to be thrown. */
  private answered(error: unknown): unknown {
    const { fail } = this.delivery;
    if (!fail || error instanceof EventTurnedDown) return error;
    const status = (error as { getError?(): unknown } | undefined)?.getError?.();
    if (this.caller.hasLeft) return new EventTurnedDown();
    if (status === undefined) this.app.reporter.problem(`${this.label} failed a call`, error);
    fail(status ?? { message: 'Internal server error' });
    return new EventTurnedDown();
  }

  /** For an event that no later try would let pass. */
  private giveUp(event: KeptEvent, why: string): EventTurnedDown {
    const { reporter } = this.app;
    event.history.finished.add(this.label);
    const fate = `${this.label} ${event.giveUp()} an event ${why}`;
    if (event.place) reporter.log.error(`${fate} (${event.place}).`);
    else reporter.problem(fate);
    return new EventTurnedDown();
  }

  private async statusFor(lease: Lease): Promise<Error | undefined> {
    const status = this.delivery.onRejected?.(lease);
    return status && rpcExceptionFor(lease, status);
  }
}
