import type { Type } from '@nestjs/common';
import { REJECTION_REASONS } from '../engine/admission/lease.js';

const NAME = 'RateLimitRejection';

/** The static method in which Swagger's CLI plugin describes a model or a controller. */
export const PLUGIN_METADATA = '_OPENAPI_METADATA_FACTORY';

const text = { type: 'string' };
const integer = { type: 'integer' };

export const RETRY_AFTER = 'Seconds until a retry can pass. Absent when no time is known.';

const DETAILS = {
  policy: { ...text, description: 'The policy that rejected the request.' },
  reason: { ...text, enum: [...REJECTION_REASONS] },
  rejectedBy: { ...text, description: 'The limit that had too little left.', required: false },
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

  constructor(readonly problemDetails: boolean) {
    this.mediaType = problemDetails ? 'application/problem+json' : 'application/json';
    this.model = Object.defineProperties(class {}, {
      // Named by hand, as a minifier would rename a class.
      name: { value: NAME },
      // Described as the plugin would, since `@ApiProperty` would make every app load Swagger.
      [PLUGIN_METADATA]: { value: () => (problemDetails ? PROBLEM : PLAIN) },
    });
  }
}
