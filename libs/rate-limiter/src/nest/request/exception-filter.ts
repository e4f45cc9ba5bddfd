import { Catch, type ArgumentsHost, type ExceptionFilter } from '@nestjs/common';
import { BaseExceptionFilter, type HttpAdapterHost } from '@nestjs/core';
import { of, throwError } from 'rxjs';
import type { Log } from '../../engine/report/reporter.js';
import { SettingError } from '../../options/setting.js';
import { RateLimitedFieldError } from '../../transports/graphql.js';
import { describeRejection } from '../../transports/http/http.js';
import { RateLimitExceededException } from '../../transports/http/rate-limit-exceeded.exception.js';
import { payloadOf, retryAfterOf } from '../../transports/rejection.js';
import { hideAdvice } from './hide-advice.js';
import { EventTurnedDown } from '../../transports/rpc/delivery.js';

/**
 * Answers properly when `acquire` or `run` throws inside a handler: a limiter doesn't know of the
 * request that it serves. Any filter of the app's own comes before this one.
 */
@Catch(RateLimitExceededException, RateLimitedFieldError)
export class RejectionFilter implements ExceptionFilter {
  constructor(private readonly adapterHost: HttpAdapterHost) {}

  catch(
    exception: RateLimitExceededException | RateLimitedFieldError,
    host: ArgumentsHost,
  ): unknown {
    // A field's error is ready to be sent. It is caught only because Nest logs one that no filter takes.
    if (exception instanceof RateLimitedFieldError) throw exception;
    switch (host.getType<string>()) {
      case 'http':
        return this.respond(exception, host);
      case 'graphql':
        return new RateLimitedFieldError(exception.lease);
      case 'rpc':
        return throwError(() => payloadOf(exception.lease));
      default:
        throw exception;
    }
  }

  private respond(exception: RateLimitExceededException, host: ArgumentsHost): void {
    const { httpAdapter } = this.adapterHost;
    const response = host.getArgByIndex<{ hasHeader(name: string): boolean }>(1);
    const retryAfter = retryAfterOf(exception.lease);
    // A guard's rejection has its headers already.
    if (!httpAdapter.isHeadersSent(response) && !response.hasHeader('Retry-After')) {
      if (retryAfter !== undefined) {
        httpAdapter.setHeader(response, 'Retry-After', String(retryAfter));
      }
      describeRejection(host.getArgs(), exception);
    }
    new BaseExceptionFilter(httpAdapter).catch(exception, host);
  }
}

/** Hides from the client the advice in a mistake that a limiter or a lease finds inside a handler. */
@Catch(SettingError)
export class AdviceFilter implements ExceptionFilter {
  constructor(
    private readonly adapterHost: HttpAdapterHost,
    private readonly log: Log,
  ) {}

  catch(exception: SettingError, host: ArgumentsHost): unknown {
    const hidden = hideAdvice(exception, this.log) as Error;
    switch (host.getType<string>()) {
      case 'http':
        return new BaseExceptionFilter(this.adapterHost.httpAdapter).catch(hidden, host);
      case 'rpc':
        return throwError(() => ({ status: 'error', message: hidden.message }));
      default:
        return hidden;
    }
  }
}

/** Comes before any filter of the app's, so that an event that has been dealt with stops no consumer. */
@Catch(EventTurnedDown)
class EventFilter implements ExceptionFilter {
  catch({ cause }: EventTurnedDown): unknown {
    return cause === undefined ? of(undefined) : throwError(() => cause);
  }
}

export const eventFilter = new EventFilter();
