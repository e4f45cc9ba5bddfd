import type { Type } from '@nestjs/common';
import { REJECTION_REASONS } from '../engine/admission/lease.js';
import type { Swagger } from './load-swagger.js';

const NAME = 'RateLimitRejection';

const text = { type: 'string' };
const integer = { type: 'integer' };

export const RETRY_AFTER = 'Seconds until a retry can pass. Absent when no time is known.';

const DETAILS = {
  policy: { ...text, description: 'The policy that rejected the request.' },
  reason: { ...text, enum: [...REJECTION_REASONS] },
  retryAfter: { ...integer, description: RETRY_AFTER, required: false },
};

const PLAIN = { statusCode: integer, error: text, message: text, ...DETAILS };

const PROBLEM = {
  type: { ...text, format: 'uri' },
  title: text,
  status: integer,
  detail: text,
  'violated-policies': { type: 'array', items: text },
  ...DETAILS,
};

/** Our rejection's body as one named schema, so that generated clients get one type. */
export class RejectionBody {
  readonly model: Type;
  readonly schema = { $ref: `#/components/schemas/${NAME}` };
  readonly mediaType: string;

  constructor(
    swagger: Swagger,
    readonly problemDetails: boolean,
  ) {
    this.mediaType = problemDetails ? 'application/problem+json' : 'application/json';
    // Named by hand, as a minifier would rename a class.
    this.model = Object.defineProperty(class {}, 'name', { value: NAME });
    for (const [name, options] of Object.entries(problemDetails ? PROBLEM : PLAIN)) {
      swagger.ApiProperty(options)(this.model.prototype as object, name);
    }
  }
}
