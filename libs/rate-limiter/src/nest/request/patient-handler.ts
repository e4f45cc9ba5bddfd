import {
  catchError,
  concatWith,
  defer,
  EMPTY,
  finalize,
  switchMap,
  throwError,
  type Observable,
} from 'rxjs';
import { attendants, type Attempt, type Attendant } from '../../engine/admission/attendant.js';
import { callerWith, type Caller } from '../../engine/admission/caller.js';
import type { Lease } from '../../engine/admission/lease.js';
import type { MaybePromise } from '../../engine/maybe-promise.js';
import { RateLimitExceededException } from '../../transports/http/rate-limit-exceeded.exception.js';

/** An event that waits in this process, as its broker can't take it back. */
export interface PatientEvent {
  readonly caller: Caller;
  attended<T>(step: MaybePromise<T>): MaybePromise<T>;
  readonly isStopping: boolean;
  /** Throws once the consumer has given the event up, which in a shutdown is all that ends it. */
  waitOut(lease: Pick<Lease, 'reason' | 'retryAfterMs'>, caller?: Caller): Promise<void>;
  onRerun(lease: Lease): void;
}

/**
 * Runs such an event's handler. Its limiters reject as they do anywhere, as it may catch that. If it
 * doesn't, it runs again with limiters that wait, since another run could be rejected at the same spot.
 */
export class PatientHandler implements Attendant {
  isHandling = true;
  private isRerun = false;
  private isCutShort = false;
  /** These follow the event only while it is handled, as a call that was not awaited outlives it. */
  private readonly controller = new AbortController();
  private onEnd!: () => void;
  private readonly ended = new Promise<void>((resolve) => (this.onEnd = resolve));

  constructor(
    private readonly event: PatientEvent,
    private readonly handler: () => Observable<unknown>,
  ) {}

  run(): Observable<unknown> {
    // A handler that catches the end of a wait must not get its event committed.
    const end = defer(() => (this.isCutShort ? this.event.waitOut({ reason: 'shutdown' }) : EMPTY));
    const { caller } = this.event;
    const stopFollowing = caller.onLeave(() => this.controller.abort(caller.reason));
    return this.runUntilAdmitted().pipe(
      concatWith(end),
      finalize(() => {
        this.isHandling = false;
        stopFollowing();
        this.onEnd();
      }),
    );
  }

  async attend<T>(attempt: Attempt<T>, own: AbortSignal | undefined): Promise<T> {
    const { event, isRerun } = this;
    const signal = own ? AbortSignal.any([own, this.controller.signal]) : this.controller.signal;
    try {
      for (;;) {
        try {
          const step = attempt(signal, isRerun);
          await event.attended(Promise.race([step, this.ended]));
          return await step;
        } catch (error) {
          if (!this.isHandling || !passesInTime(error)) throw error;
          // The handler ends at once, as a shutdown hook of the app's may wait for that.
          this.isCutShort ||= event.isStopping;
          if (!isRerun || event.isStopping) throw error;
          await event.waitOut(error.lease, callerWith(signal));
        }
      }
    } catch (error) {
      this.isCutShort ||= event.caller.hasLeft;
      throw error;
    }
  }

  private runUntilAdmitted(): Observable<unknown> {
    const again = (error: unknown) => {
      if (!passesInTime(error)) return throwError(() => error);
      this.isRerun = true;
      if (!this.event.isStopping) this.event.onRerun(error.lease);
      const waited = defer(() => this.event.waitOut(error.lease));
      return waited.pipe(switchMap(() => this.runUntilAdmitted()));
    };
    return defer(() => attendants.run(this, this.handler)).pipe(catchError(again));
  }
}

function passesInTime(error: unknown): error is RateLimitExceededException {
  return error instanceof RateLimitExceededException && error.lease.reason !== 'tooCostly';
}
