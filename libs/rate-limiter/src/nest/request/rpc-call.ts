import { catchError, defer, from, switchMap, throwError, type Observable } from 'rxjs';
import type { Rejected } from '../../engine/admission/admission.js';
import type { Caller } from '../../engine/admission/caller.js';
import type { Lease } from '../../engine/admission/lease.js';
import type { Mode } from '../../engine/admission/stage.js';
import type { Ticket } from '../../engine/admission/ticket.js';
import { andThen, isPromise, rejectWith, type MaybePromise } from '../../engine/maybe-promise.js';
import { MissingKeyError, type AppliedPolicy } from '../../engine/policy/applied-policy.js';
import { PolicyContext } from '../../engine/policy/context.js';
import { show } from '../../options/setting.js';
import { RateLimitExceededException } from '../../transports/http/rate-limit-exceeded.exception.js';
import {
  adapterFor,
  EventTurnedDown,
  type Delivery,
  type KeptEvent,
} from '../../transports/rpc/delivery.js';
import { rpcExceptionFor } from '../../transports/rpc/rpc.js';
import type { Request } from '../../transports/transport.js';
import { MessageCall } from './message-call.js';
import { PatientHandler, type PatientEvent } from './patient-handler.js';

/** How soon a patient event asks again, when nothing says how long it has to wait. */
const AGAIN_MS = 250;

/** A microservice's message. Its `Delivery` says what its transporter needs done with a rejection. */
export class RpcCall extends MessageCall implements PatientEvent {
  delivery: Delivery = {};
  /** That of its latest stage. */
  private mode!: Mode;

  override get caller(): Caller {
    return this.delivery.caller ?? super.caller;
  }

  override get request(): Request | undefined {
    return this.delivery.request;
  }

  get isPatient(): boolean {
    const { event } = this.delivery;
    return event !== undefined && !event.putBack;
  }

  get isStopping(): boolean {
    return this.app.admission.isStopping;
  }

  override get isStream(): boolean {
    return this.delivery.isStream ?? false;
  }

  override beforeAuth(policies: readonly AppliedPolicy[]): MaybePromise<true> {
    return andThen(adapterFor(this.args), (adapter) => {
      if (adapter) this.delivery = adapter(this.args, this.app.deliveryHost, this.isEvent);
      return this.attended(super.beforeAuth(policies));
    });
  }

  override afterAuth(policies: readonly AppliedPolicy[]): MaybePromise<true> {
    return this.attended(super.afterAuth(policies));
  }

  /** Treats a limiter's rejection inside the handler as one of the message itself. */
  override handle(handler: () => Observable<unknown>): Observable<unknown> {
    const recover = (error: unknown): Observable<unknown> => {
      if (!(error instanceof RateLimitExceededException)) return throwError(() => error);
      const { lease } = error;
      const policy = this.app.registry.policies.find(({ name }) => name === lease.policy);
      const hook = () => policy?.onRejected?.(lease, new PolicyContext(this, lease.policy, false));
      const replaced = this.delivery.event ? this.errorFor(lease, hook) : this.statusFor(lease);
      return from(Promise.resolve(replaced)).pipe(switchMap((it) => throwError(() => it ?? error)));
    };
    const handled = this.isPatient ? new PatientHandler(this, handler).run() : defer(handler);
    return handled.pipe(catchError(recover));
  }

  onRerun({ policy }: Lease): void {
    const { label } = this.plan!.handler;
    const fate = `${label} runs again for an event, as policy ${show(policy)} rejected a call inside it`;
    this.app.reporter.problem(fate, undefined, 'warn');
  }

  attended<T>(step: MaybePromise<T>): MaybePromise<T> {
    return isPromise(step) && this.delivery.during ? this.delivery.during(step) : step;
  }

  /** Waits until a retry may pass. In a shutdown none will, so that lasts until the consumer stops. */
  async waitOut(
    { reason, retryAfterMs = AGAIN_MS }: Pick<Lease, 'reason' | 'retryAfterMs'>,
    caller = this.caller,
  ) {
    const cancels: (() => void)[] = [];
    const waiting = new Promise<void>((resolve) => {
      cancels.push(caller.onLeave(() => resolve()));
      if (caller.hasLeft) resolve();
      // A block may be lifted early.
      const delayMs = reason === 'blocked' ? Math.min(retryAfterMs, 1000) : retryAfterMs;
      if (!this.isStopping) cancels.push(this.app.store.clock.schedule(delayMs, resolve));
    });
    await this.attended(waiting);
    for (const cancel of cancels) cancel();
    if (caller.hasLeft) throw caller.reason;
  }

  protected override get isOverOnLeaving(): boolean {
    return this.delivery.caller !== undefined;
  }

  protected override admit(tickets: readonly Ticket[], mode: Mode): MaybePromise<true> {
    this.mode = mode;
    const admitted = super.admit(tickets, mode);
    // The interceptor's stage is outside the guards.
    return mode.withPermits ? this.attended(admitted) : admitted;
  }

  protected override conclude(
    stage: readonly Ticket[],
    rejected: Rejected | undefined,
  ): MaybePromise<true> {
    if (!rejected || !this.isPatient || rejected.rejection.reason === 'tooCostly') {
      return super.conclude(stage, rejected);
    }
    for (const ticket of this.tickets) ticket.release();
    return this.waitOut(rejected.rejection).then(() => super.admit(stage, this.mode));
  }

  protected override async errorFor(lease: Lease, hook: () => unknown): Promise<unknown> {
    const { event } = this.delivery;
    const { reporter } = this.app;
    const { label } = this.plan!.handler;
    const because = `, which policy ${show(lease.policy)} rejected`;
    if (!event) {
      if (this.isEvent) reporter.problem(`${label} lost an event${because}`);
      try {
        await hook();
      } catch (error) {
        this.delivery.onRejected?.(lease);
        throw error;
      }
      return (await this.statusFor(lease)) ?? rpcExceptionFor(lease);
    }
    try {
      await this.attended(Promise.resolve().then(hook));
    } catch (error) {
      reporter.problem(`${label}: onRejected threw for an event${because}`, error);
    }
    if (lease.reason === 'tooCostly') return this.giveUp(event, `that can never fit${because}`);
    const fate = this.putBack(event, lease.retryAfterMs)
      ? 'put an event back in its queue'
      : 'turned down an event that the app had acked or nacked';
    reporter.problem(`${label} ${fate}${because}`, undefined, 'warn');
    return new EventTurnedDown();
  }

  protected override fail(error: unknown): PromiseLike<never> {
    const { event } = this.delivery;
    if (event && error instanceof MissingKeyError) {
      return rejectWith(this.giveUp(event, `that has no key for policy ${show(error.policy)}`));
    }
    if (event) this.putBack(event, undefined);
    else this.delivery.onFailed?.();
    return super.fail(error);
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

  private putBack(event: KeptEvent, retryAfterMs: number | undefined): boolean {
    if (!event.putBack?.(retryAfterMs)) return false;
    // It is charged anew when it comes back.
    for (const ticket of this.tickets) ticket.settlement.finish(true);
    return true;
  }

  /** For an event that no later try would let pass. */
  private giveUp(event: KeptEvent, why: string): EventTurnedDown {
    const { reporter } = this.app;
    const fate = `${this.plan!.handler.label} ${event.giveUp()} an event ${why}`;
    if (event.place) reporter.log.error(`${fate} (${event.place}).`);
    else reporter.problem(fate);
    return new EventTurnedDown();
  }

  private async statusFor(lease: Lease): Promise<Error | undefined> {
    const status = this.delivery.onRejected?.(lease);
    return status && rpcExceptionFor(lease, status);
  }
}
