import { STATUS_CODES } from 'node:http';
import { HttpException } from '@nestjs/common';
import type { Lease } from '../../engine/admission/lease.js';
import { isOurFault, messageOf, retryAfterOf } from '../rejection.js';

const PROBLEM_TYPES = 'https://iana.org/assignments/http-problem-types#';

type Rejection = Pick<Lease, 'policy' | 'reason' | 'rejectedBy' | 'retryAfterMs'>;

export interface ExceptionOptions {
  readonly statusCode: number;
  readonly problemDetails: boolean;
}

/** Thrown for a rejected call. Exception filters find the details on `lease`. */
export class RateLimitExceededException extends HttpException {
  readonly lease: Lease;

  constructor(lease: Lease, { statusCode = 429, problemDetails = false } = {}) {
    const status = isOurFault(lease) ? 503 : statusCode;
    super(bodyOf(lease, status, problemDetails), status);
    this.lease = lease;
    if (problemDetails) this.message = messageOf(lease);
  }
}

/** The exception for a lease, without a stack trace: that is most of what a rejection would cost. */
export function exceptionFor(lease: Lease, options: ExceptionOptions): RateLimitExceededException {
  const { stackTraceLimit } = Error;
  Reflect.set(Error, 'stackTraceLimit', 0);
  try {
    return new RateLimitExceededException(lease, options);
  } finally {
    Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  }
}

export function bodyOf(lease: Rejection, status: number, problemDetails: boolean): object {
  const { policy, reason, rejectedBy } = lease;
  const details = { policy, reason, rejectedBy, retryAfter: retryAfterOf(lease) };
  const message = messageOf(lease);
  const error = STATUS_CODES[status] ?? 'Too Many Requests';
  if (!problemDetails) return { statusCode: status, error, message, ...details };
  return {
    type: PROBLEM_TYPES + (status === 503 ? 'temporary-reduced-capacity' : 'quota-exceeded'),
    title: error,
    status,
    detail: message,
    'violated-policies': [rejectedBy ?? policy],
    ...details,
  };
}
