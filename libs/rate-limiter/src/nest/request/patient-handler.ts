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
import type { Caller } from '../../engine/admission/caller.js';
import type { Lease } from '../../engine/admission/lease.js';
import type { MaybePromise } from '../../engine/maybe-promise.js';
import { RateLimitExceededException } from '../../transports/http/rate-limit-exceeded.exception.js';

/** An event that waits in this process, as its broker can't take it back. */
export interface PatientEvent {
  readonly caller: Caller;
  attended<T>(step: MaybePromise<T>): MaybePromise<T>;
  waitOut(lease: Lease): Promise<void>;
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

  constructor(
    private readonly event: PatientEvent,
    private readonly handler: () => Observable<unknown>,
  ) {}

  run(): Observable<unknown> {
    // A handler that catches the end of a wait must not get its event committed.
    const end = defer(() => (this.isCutShort ? throwError(() => this.event.caller.reason) : EMPTY));
    return this.runUntilAdmitted().pipe(
      concatWith(end),
      finalize(() => (this.isHandling = false)),
    );
  }

  async attend<T>(attempt: Attempt<T>): Promise<T> {
    const { event, isRerun } = this;
    try {
      for (;;) {
        try {
          return await event.attended(attempt(event.caller.signal, isRerun));
        } catch (error) {
          if (!isRerun || !passesInTime(error)) throw error;
          await event.waitOut(error.lease);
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
      this.event.onRerun(error.lease);
      const waited = defer(() => this.event.waitOut(error.lease));
      return waited.pipe(switchMap(() => this.runUntilAdmitted()));
    };
    return defer(() => attendants.run(this, this.handler)).pipe(catchError(again));
  }
}

function passesInTime(error: unknown): error is RateLimitExceededException {
  return error instanceof RateLimitExceededException && error.lease.reason !== 'tooCostly';
}
