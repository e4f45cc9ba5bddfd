import { STATUS_CODES } from 'node:http';
import type { AppliedPolicy } from '../engine/policy/applied-policy.js';
import type { Policy } from '../engine/policy/policy.js';
import {
  bodyOf,
  RateLimitExceededException,
} from '../transports/http/rate-limit-exceeded.exception.js';
import { canReject, describeUse } from './describe-policy.js';
import { RETRY_AFTER, type RejectionBody } from './rejection-body.js';

const integer = (description: string) => ({ type: 'integer', description });
const string = (description: string) => ({ type: 'string', description });
const header = ({ type, description }: { type: string; description: string }) => ({
  description,
  schema: { type },
});

const draftHeaders = (left: string, seconds: string) => ({
  RateLimit: header(
    string(
      `For each limit, what is left (${left}) and the seconds until there is more (${seconds}).`,
    ),
  ),
  'RateLimit-Policy': header(
    string('For each limit, its quota (q) and its window in seconds (w).'),
  ),
});

const HEADERS = {
  'draft-12': draftHeaders('a', 'w'),
  'draft-8': draftHeaders('r', 't'),
  'x-ratelimit': {
    'X-RateLimit-Limit': header(integer('The size of the tightest limit.')),
    'X-RateLimit-Remaining': header(integer('What is left of it.')),
    'X-RateLimit-Reset': header(integer('Seconds until there is more.')),
  },
};

const LIMITED = { reason: 'limit', retryAfterMs: 1000 } as const;
const STORE_DOWN = 'The rate limit cannot be checked right now.';

/** Whether `rejectionResponses` would give any, without the cost of describing them. */
export function hasRejections(uses: readonly AppliedPolicy[]): boolean {
  return uses.some((use) => canReject(use) || rejectsInOutage(use));
}

/**
 * The OpenAPI responses for a route's policies, by status code. `isFiltered` says that one of the
 * app's exception filters answers rejections, so that our body may not be the one that is sent.
 */
export function rejectionResponses(
  uses: readonly AppliedPolicy[],
  body: RejectionBody,
  isFiltered: boolean,
): Record<number, object> {
  const enforced = uses.filter(canReject);
  const styles = enforced.flatMap(({ policy }) => policy.headers);
  const headers = {
    'Retry-After': header(integer(RETRY_AFTER)),
    ...Object.fromEntries(styles.flatMap((style) => Object.entries(HEADERS[style]))),
  };
  const strict = uses.filter(rejectsInOutage).map(({ policy }) => policy);
  const statuses = [...enforced.map(({ policy }) => policy.statusCode), ...strict.map(() => 503)];
  const responses: Record<number, object> = {};
  for (const status of new Set(statuses)) {
    const own = enforced.filter(({ policy }) => policy.statusCode === status);
    const failing = status === 503 ? strict : [];
    const lines = own.flatMap(describeUse).map((line) => `- ${line}`);
    const sentences = [`${STATUS_CODES[status] ?? 'Rejected'}.`];
    if (failing.length > 0) sentences.push(STORE_DOWN);
    if (lines.length > 0) sentences.push(`Rate limits:\n\n${lines.join('\n')}`);
    const policies = [...own.map(({ policy }) => policy), ...failing];
    const rejection = own[0]
      ? { ...LIMITED, rejectedBy: limitNameOf(own[0]) }
      : { reason: 'storeDown' as const };
    const example = bodyOf(
      { policy: policies[0]!.name, ...rejection },
      status,
      body.problemDetails,
    );
    const [type, ...others] = new Set(policies.map((policy) => bodyTypeOf(policy, isFiltered)));
    const content = { [body.mediaType]: { schema: body.schema, example } };
    responses[status] = {
      description: sentences.join(' '),
      ...(own.length > 0 && { headers }),
      ...(type && others.length === 0
        ? type === RateLimitExceededException
          ? { content }
          : { type }
        : {}),
    };
  }
  return responses;
}

/** The name of a limit that could reject, for the example. */
function limitNameOf({ policy, limits }: AppliedPolicy): string | undefined {
  return typeof limits === 'function' ? policy.name : limits.all.find(({ soft }) => !soft)?.name;
}

function rejectsInOutage({ policy }: AppliedPolicy): boolean {
  return policy.onStoreFailure === 'reject' && policy.shadow !== true;
}

/** Undefined if a hook or a filter may send a body that nobody has described. */
function bodyTypeOf({ bodyType, onRejected }: Policy, isFiltered: boolean): unknown {
  return bodyType ?? (onRejected || isFiltered ? undefined : RateLimitExceededException);
}
