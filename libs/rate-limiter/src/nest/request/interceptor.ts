// Tells a call while its handler runs, so that permits last exactly as long as the work. The response alone
// can't say that: when a client leaves, or a timeout interceptor fires, an `async` handler runs on. So the
// interceptor stays subscribed to a handler that may be a pending promise, even after Nest has unsubscribed.
// An interceptor is costly, so a handler gets this one only if its `RoutePlan` needs it.

import { AsyncResource } from 'node:async_hooks';
import { isAsyncFunction } from 'node:util/types';
import {
  HttpException,
  StreamableFile,
  type CallHandler,
  type ExecutionContext,
  type NestInterceptor,
} from '@nestjs/common';
import { Observable, type Subscriber } from 'rxjs';
import type { Ticket } from '../../engine/admission/ticket.js';
import { orElse } from '../../engine/maybe-promise.js';
import { isObject } from '../../options/setting.js';
import { findCall, type Call, type Work } from './call.js';
import { watchStart } from './handler-start.js';
import { metadata } from '../internals.js';
import { hideAdvice } from './hide-advice.js';

/** From here a silent stream looks like a pending promise, and would be waited on for ever. */
const MAX_LINGER_MS = 60_000;

/** Keeps a call's permits while its handler runs. Shared by all apps, like `afterAuthGuard`. */
export const workInterceptor: NestInterceptor = {
  intercept(context, next) {
    const call = findCall(context);
    if (!call || !(call.type === 'http' || call.plan?.needsInterceptor)) {
      return next.handle();
    }
    // Nest 10 and 11 subscribe outside the async context in which they call `intercept`. Without this scope, the
    // handler would lose a tenant or a transaction that an earlier interceptor has put in an `AsyncLocalStorage`.
    const scope = new AsyncResource('RateLimitedHandler');
    return new Observable((subscriber) => {
      const work: Work = (attempt, onEnd) => {
        const run = () => runHandler(call, attempt.timedTickets, context, next, subscriber, onEnd);
        if (!attempt.needsStartHook) return run();
        watchStart(context.getHandler(), () => attempt.onHandlerStart(), run);
      };
      void orElse(
        () => scope.runInAsyncScope(() => call.run(work, () => !subscriber.closed)),
        (error) => subscriber.error(hideAdvice(error, call.app.reporter.log)),
      );
    });
  },
};

/**
 * A second one for HTTP, outside the handler's other interceptors. Some libraries have the handler return a
 * function, and do the real work in their interceptor. The request keeps its permits until both have ended.
 */
export const outerInterceptor: NestInterceptor = {
  intercept: (context, next) =>
    context.getType() === 'http' ? workInterceptor.intercept(context, next) : next.handle(),
};

/** Tells `onEnd`, once, how the handler ended: with no status if nobody stayed for its answer. */
function runHandler(
  call: Call,
  tickets: readonly Ticket[],
  context: ExecutionContext,
  next: CallHandler,
  subscriber: Subscriber<unknown>,
  onEnd: (status: number | undefined) => void,
): void {
  let hasAnswered = false;
  let hasEnded = false;
  // Work is timed to its first answer, so neither a stream's length nor a slow reader counts.
  const timers = tickets.map((ticket) => ticket.startTiming());
  const stopTiming = (status: number) => timers.forEach((stop) => stop?.(status >= 400));
  const end = (status: number) => {
    stopTiming(status);
    if (!hasEnded) onEnd(subscriber.closed && !hasAnswered ? undefined : status);
    hasEnded = true;
  };
  const running = call
    .handle(() => next.handle())
    .subscribe({
      next(value) {
        stopTiming(200);
        if (!subscriber.closed) {
          hasAnswered = true;
          if (value instanceof StreamableFile) {
            value.getStream().once('error', () => (call.hasFailed = true));
          }
          return subscriber.next(value);
        }
        // Nest closes a file that comes too late, but only if nobody is subscribed.
        if (value instanceof StreamableFile) value.getStream().destroy();
        end(200);
        queueMicrotask(stop);
      },
      error(error) {
        end(statusOf(error));
        subscriber.error(error);
      },
      complete() {
        end(200);
        subscriber.complete();
      },
    });
  const stop = () => {
    running.unsubscribe();
    end(200);
  };
  // Unsubscribing, as a timeout or a closing socket does, stops no promise: its permit stays taken.
  subscriber.add(() =>
    hasAnswered || hasEnded || !mayBePending(call, context)
      ? stop()
      : running.add(call.app.store.clock.schedule(MAX_LINGER_MS, stop)),
  );
}

/** A `WsException`, `RpcException` or `GraphQLError` is meant for the client, and is no crash. */
export function statusOf(error: unknown): number {
  if (error instanceof HttpException) return error.getStatus();
  return isObject(error) && (error.getError ?? error.extensions) ? 400 : 500;
}

/** Whether a handler that has not answered may have returned a promise, rather than a stream. */
function mayBePending(call: Call, context: ExecutionContext): boolean {
  const handler = context.getHandler();
  const declared: unknown = Reflect.getMetadata(
    'design:returntype',
    context.getClass().prototype as object,
    handler.name,
  );
  if (declared === Observable || metadata('sse', handler)) return false;
  // Over HTTP, a client's leaving makes Nest unsubscribe only from streams.
  const isStream = call.isStream || (call.type === 'http' && call.caller.signal.aborted);
  return !isStream || isAsyncFunction(handler);
}
