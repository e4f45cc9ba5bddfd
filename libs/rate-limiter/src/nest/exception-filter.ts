import { Catch, type ArgumentsHost, type ExceptionFilter } from '@nestjs/common';
import { BaseExceptionFilter, type HttpAdapterHost } from '@nestjs/core';
import { throwError } from 'rxjs';
import { RateLimitedFieldError } from '../transports/graphql.js';
import { describeRejection } from '../transports/http/http.js';
import { RateLimitExceededException } from '../transports/http/rate-limit-exceeded.exception.js';
import { payloadOf } from '../transports/rejection.js';

/**
 * Answers properly when `acquire` or `run` throws inside a handler: a limiter doesn't know of the
 * request that it serves. Any filter of the app's own comes before this one.
 */
@Catch(RateLimitExceededException)
export class RejectionFilter implements ExceptionFilter {
  constructor(private readonly adapterHost: HttpAdapterHost) {}

  catch(exception: RateLimitExceededException, host: ArgumentsHost): unknown {
    switch (host.getType<string>()) {
      case 'http':
        describeRejection(host.getArgs(), exception);
        return new BaseExceptionFilter(this.adapterHost.httpAdapter).catch(exception, host);
      case 'graphql':
        return new RateLimitedFieldError(exception.lease);
      case 'rpc':
        return throwError(() => payloadOf(exception.lease));
      default:
        throw exception;
    }
  }
}
