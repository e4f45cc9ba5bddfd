import { catchError, defer, finalize, throwError, type Observable } from 'rxjs';
import {
  eventKeepAlives,
  type Attempt,
  type EventKeepAlive,
} from '../../engine/admission/event-keep-alive.js';
import type { Caller } from '../../engine/admission/caller.js';
import type { MaybePromise } from '../../engine/maybe-promise.js';
import { RateLimitExceededException } from '../../transports/http/rate-limit-exceeded.exception.js';
import type { KeptEvent } from '../../transports/rpc/delivery.js';

/** What a `KeptEventHandler` needs of its call. */
export interface EventCall {
  readonly caller: Caller;
  keptAlive<T>(step: MaybePromise<T>): MaybePromise<T>;
  /** Gives the error that ends the handling, or nothing if the broker no longer keeps the event. */
  putBack(retryAfterMs: number | undefined): Error | undefined;
  onRerun(policy: string): void;
}

/**
 * Runs the handler of an event that its broker keeps. On the first run, a limiter inside the handler
 * rejects as it does anywhere, since the handler may catch that. If the rejection escapes, the handler runs
 * again, and now its limiters wait. Else a handler that makes 10 calls under a limit of 5 would never end.
 */
export class KeptEventHandler implements EventKeepAlive {
  isHandling = true;
  /** `controller` and `ended` follow the event only while it is handled, as a limiter call that was not awaited outlives the event. */
  private readonly controller = new AbortController();
  private onEnd!: () => void;
  private readonly ended = new Promise<void>((resolve) => (this.onEnd = resolve));

  constructor(
    private readonly call: EventCall,
    private readonly event: KeptEvent,
    private readonly name: string,
    private readonly handler: () => Observable<unknown>,
  ) {}

  run(): Observable<unknown> {
    const { caller } = this.call;
    const stopFollowing = caller.onLeave(() => this.controller.abort(caller.reason));
    return this.runUntilAdmitted().pipe(
      finalize(() => {
        this.isHandling = false;
        stopFollowing();
        this.onEnd();
      }),
    );
  }

  async keepAliveDuring<T>(attempt: Attempt<T>, own: AbortSignal | undefined): Promise<T> {
    const { call, event, isRerun } = this;
    const signal = own ? AbortSignal.any([own, this.controller.signal]) : this.controller.signal;
    try {
      const step = attempt(signal, isRerun ? event.longestWaitMs : undefined);
      await call.keptAlive(Promise.race([step, this.ended]));
      return await step;
    } catch (error) {
      // A handler that catches the end of a wait must not get its event committed.
      const isCutShort = passesInTime(error) && error.lease.reason === 'shutdown';
      if (isCutShort && this.isHandling) call.putBack(undefined);
      throw error;
    }
  }

  private get isRerun(): boolean {
    return this.event.history.rejected.has(this.name);
  }

  private runUntilAdmitted(): Observable<unknown> {
    const again = (error: unknown) => {
      if (!passesInTime(error)) return throwError(() => error);
      const { policy, reason, retryAfterMs } = error.lease;
      const mayStay = !this.event.holdsUpOthers || (retryAfterMs ?? 0) <= this.event.maxWaitMs;
      const runsNow = mayStay && !this.isRerun && reason !== 'shutdown';
      this.event.history.rejected.add(this.name);
      const putBack = runsNow ? undefined : this.call.putBack(retryAfterMs);
      if (reason !== 'shutdown' && (runsNow || putBack)) this.call.onRerun(policy);
      return runsNow ? this.runUntilAdmitted() : throwError(() => putBack ?? error);
    };
    return defer(() => eventKeepAlives.run(this, this.handler)).pipe(catchError(again));
  }
}

function passesInTime(error: unknown): error is RateLimitExceededException {
  return error instanceof RateLimitExceededException && error.lease.reason !== 'tooCostly';
}
