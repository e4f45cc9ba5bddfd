import { isAsyncFunction } from 'node:util/types';
import {
  HttpException,
  type CallHandler,
  type ExecutionContext,
  type NestInterceptor,
} from '@nestjs/common';
import { Observable, type Subscriber } from 'rxjs';
import { systemClock } from '../engine/clock.js';
import { andThen, orElse } from '../engine/maybe-promise.js';
import { ClientLeftException } from '../transports/departure.js';
import { findCall, type Call } from './call.js';

/** An async handler may also return a silent stream, which would otherwise be waited on for ever. */
const MAX_LINGER_MS = 60_000;

/** Keeps a call's permits while its handler runs. Shared by all apps, like `afterAuthGuard`. */
export const workInterceptor: NestInterceptor = {
  intercept(context, next) {
    const call = findCall(context);
    if (!call) return next.handle();
    return new Observable((subscriber) =>
      call.transport.response
        ? runRequest(call, next, subscriber)
        : runMessage(call, context, next, subscriber),
    );
  },
};

/** The response's end is the outcome, so only the handler's end is of interest here. */
function runRequest(call: Call, next: CallHandler, subscriber: Subscriber<unknown>): void {
  if (call.hasEnded && call.signal.aborted) return subscriber.error(new ClientLeftException());
  call.startWork();
  subscriber.add(() => call.endWork());
  next.handle().subscribe(subscriber);
}

/** With no response to watch, the later stage, the work and the outcome are all here. */
function runMessage(
  call: Call,
  context: ExecutionContext,
  next: CallHandler,
  subscriber: Subscriber<unknown>,
): void {
  const end = (status?: number) => call.end(call.signal.aborted ? undefined : status);
  const fail = (error: unknown) => {
    end(error instanceof HttpException ? error.getStatus() : 500);
    subscriber.error(error);
  };

  const work = () => {
    if (subscriber.closed || call.signal.aborted) return fail(new ClientLeftException());
    let isPending = returnsPromise(context);
    let hasAnswered = false;
    const running = next.handle().subscribe({
      next(value) {
        isPending = false;
        hasAnswered = true;
        if (subscriber.closed) stop();
        else subscriber.next(value);
      },
      error: fail,
      complete() {
        end(200);
        subscriber.complete();
      },
    });
    const stop = () => {
      running.unsubscribe();
      end(hasAnswered ? 200 : undefined);
    };
    // Nest unsubscribes when a socket closes, but that stops no promise: its permit stays taken.
    subscriber.add(() =>
      isPending && !call.hasEnded ? running.add(systemClock.schedule(MAX_LINGER_MS, stop)) : stop(),
    );
  };

  const { plan, postponed = [] } = call;
  call.postponed = undefined;
  const isDue = plan?.interceptorAdmits && !call.hasEnded;
  void orElse(
    () => andThen(isDue && call.enforcer.admit(call, plan.afterAuth, postponed), work),
    fail,
  );
}

function returnsPromise(context: ExecutionContext): boolean {
  const handler = context.getHandler();
  const prototype = context.getClass().prototype as object;
  return (
    isAsyncFunction(handler) ||
    Reflect.getMetadata('design:returntype', prototype, handler.name) === Promise
  );
}
