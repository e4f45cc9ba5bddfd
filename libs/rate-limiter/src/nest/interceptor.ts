import {
  HttpException,
  type CallHandler,
  type ExecutionContext,
  type NestInterceptor,
} from '@nestjs/common';
import { Observable, type Subscriber } from 'rxjs';
import { andThen, orElse } from '../engine/maybe-promise.js';
import { isObject } from '../limits/setting.js';
import { ClientLeftException } from '../transports/departure.js';
import { Call, findCall } from './call.js';

/** From here a silent stream looks like a pending promise, and would be waited on for ever. */
const MAX_LINGER_MS = 60_000;

const attempted = new WeakSet<Call>();

/** Keeps a call's permits while its handler runs. Shared by all apps, like `afterAuthGuard`. */
export const workInterceptor: NestInterceptor = {
  intercept(context, next) {
    const call = findCall(context);
    if (!call) return next.handle();
    if (call.transport.response) return new Observable((to) => runRequest(call, next, to));
    if (!call.plan?.interceptorAdmits) return next.handle();
    return new Observable((to) => runMessage(attemptOf(call), context, next, to));
  },
};

/** The response's end is the outcome, so only the handler's end is of interest here. */
function runRequest(call: Call, next: CallHandler, subscriber: Subscriber<unknown>): void {
  if (call.hasEnded && call.signal.aborted) return subscriber.error(new ClientLeftException());
  call.startWork();
  subscriber.add(() => call.endWork());
  next.handle().subscribe(subscriber);
}

/** An interceptor ahead of this one may retry, and each attempt needs permits of its own. */
function attemptOf(call: Call): Call {
  if (!attempted.has(call)) {
    attempted.add(call);
    return call;
  }
  const { enforcer, transport, args, plan, executionContext, postponed } = call;
  return Object.assign(new Call(enforcer, transport, args), { plan, executionContext, postponed });
}

/** With no response to watch, the later stage, the work and the outcome are all here. */
function runMessage(
  call: Call,
  context: ExecutionContext,
  next: CallHandler,
  subscriber: Subscriber<unknown>,
): void {
  // A call that never reaches its handler has no outcome, and so no refund.
  const turnAway = (error: unknown) => {
    call.end(undefined);
    subscriber.error(error);
  };
  const work = () =>
    subscriber.closed || call.signal.aborted
      ? turnAway(new ClientLeftException())
      : runHandler(call, context, next, subscriber);
  const admit = () => call.enforcer.admit(call, call.plan!.afterAuth, call.postponed?.slice());
  void orElse(() => andThen(admit(), work), turnAway);
}

function runHandler(
  call: Call,
  context: ExecutionContext,
  next: CallHandler,
  subscriber: Subscriber<unknown>,
): void {
  let hasAnswered = false;
  const end = (status: number) => {
    const isAbandoned = call.signal.aborted || (subscriber.closed && !hasAnswered);
    call.end(isAbandoned ? undefined : status);
  };
  const running = next.handle().subscribe({
    next(value) {
      if (subscriber.closed) return stop();
      hasAnswered = true;
      subscriber.next(value);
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
  // Unsubscribing, as Nest does when a socket closes, stops no promise: its permit stays taken.
  subscriber.add(() =>
    hasAnswered || call.hasEnded || returnsStream(context)
      ? stop()
      : running.add(call.enforcer.engine.store.clock.schedule(MAX_LINGER_MS, stop)),
  );
}

/** A `WsException`, `RpcException` or `GraphQLError` is meant for the client, and is no crash. */
function statusOf(error: unknown): number {
  if (error instanceof HttpException) return error.getStatus();
  return isObject(error) && (error.getError ?? error.extensions) ? 400 : 500;
}

function returnsStream(context: ExecutionContext): boolean {
  const prototype = context.getClass().prototype as object;
  const { name } = context.getHandler();
  return Reflect.getMetadata('design:returntype', prototype, name) === Observable;
}
