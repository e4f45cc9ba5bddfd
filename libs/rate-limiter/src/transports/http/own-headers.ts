import { validateHeaderName, validateHeaderValue } from 'node:http';
import type { CallQuota, Lease } from '../../engine/admission/lease.js';
import { quotasOf } from '../../engine/admission/quotas.js';
import type { Ticket } from '../../engine/admission/ticket.js';
import { andThen, orElse, type MaybePromise } from '../../engine/maybe-promise.js';
import type { Context } from '../../engine/policy/context.js';
import { expected, isObject } from '../../options/setting.js';
import { removeHeader, setHeader, type HttpResponse } from './response.js';

/** The headers that functions have given each response so far. */
const written = new WeakMap<object, string[]>();

export function hasOwnHeaders({ policy }: Ticket): boolean {
  return policy.ownHeaders !== undefined;
}

/** Writes what the policies' `headers` functions give, in place of what they gave at an earlier stage. */
export function writeOwnHeaders(
  tickets: readonly Ticket[],
  context: Context,
  rejection: Lease | undefined,
  response: HttpResponse,
): MaybePromise<void> {
  const quotas = tickets.flatMap(quotasFor);
  const owners = new Map(tickets.filter(hasOwnHeaders).map((it) => [it.policy.ownHeaders!, it]));
  let all: MaybePromise<Header[]> = [];
  for (const [make, { policy, issuer }] of owners) {
    const more = orElse(
      () => andThen(make(quotas, context, rejection), readHeaders),
      (error) => {
        issuer.reporter.problem(`${policy.place} sent no headers, as its function failed`, error);
        return [];
      },
    );
    all = andThen(all, (some) => andThen(more, (others) => [...some, ...others]));
  }
  return andThen(all, (headers) => {
    const node = response.raw ?? response;
    for (const name of written.get(node) ?? []) removeHeader(response, name);
    for (const [name, value] of headers) setHeader(response, name, value);
    written.set(
      node,
      headers.map(([name]) => name),
    );
  });
}

type Header = [name: string, value: string];

function quotasFor({ policy, demand, readings, blockedMs }: Ticket): CallQuota[] {
  if (policy.headers.length === 0 && !policy.ownHeaders) return [];
  const { limits, shadow } = demand;
  return quotasOf(limits, readings, blockedMs).map((quota, at) => {
    const { unit, window: windowMs, soft } = limits.shown[at]!;
    return { ...quota, policy: policy.name, unit, windowMs, shadow, soft };
  });
}

/** Fastify would meet a bad header only as it sends the response. */
function readHeaders(given: unknown): Header[] {
  if (given != null && !isObject(given)) throw expected('an object of headers', given);
  return Object.entries(given ?? {}).flatMap(([name, value]): Header[] => {
    if (value == null) return [];
    if (typeof value !== 'string' && !Number.isFinite(value)) {
      throw expected(`text or a number for ${name}`, value);
    }
    const text = `${value as string | number}`;
    validateHeaderName(name);
    validateHeaderValue(name, text);
    return [[name, text]];
  });
}
