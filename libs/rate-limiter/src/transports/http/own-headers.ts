import { validateHeaderName, validateHeaderValue } from 'node:http';
import type { CallQuota, Lease } from '../../engine/admission/lease.js';
import { quotasOf, type Counted } from '../../engine/admission/quotas.js';
import { andThen, orElse, type MaybePromise } from '../../engine/maybe-promise.js';
import type { Context } from '../../engine/policy/context.js';
import { oncePer } from '../../options/recent.js';
import { expected, isObject } from '../../options/setting.js';
import { removeHeader, setHeader, type HttpResponse } from './response.js';

/** For each response: how often functions have been asked, and the headers that they have given it. */
const stateOf = oncePer<object, { runs: number; names: string[] }>(() => ({ runs: 0, names: [] }));

export function hasOwnHeaders({ policy }: Counted): boolean {
  return policy.ownHeaders !== undefined;
}

/** Writes what the policies' `headers` functions give, in place of what they gave at an earlier stage. */
export function writeOwnHeaders(
  tickets: readonly Counted[],
  context: Context,
  rejection: Lease | undefined,
  response: HttpResponse,
): MaybePromise<void> {
  const state = stateOf(response.raw ?? response);
  const run = ++state.runs;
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
    // The fields of a GraphQL request get here side by side. Only the latest run has seen all their tickets.
    if (run < state.runs) return;
    for (const name of state.names) removeHeader(response, name);
    for (const [name, value] of headers) setHeader(response, name, value);
    state.names = headers.map(([name]) => name);
  });
}

type Header = [name: string, value: string];

function quotasFor({ policy, demand, readings, blockedMs }: Counted): CallQuota[] {
  if (policy.headers.length === 0 && !policy.ownHeaders) return [];
  const { limits, shadow } = demand;
  return quotasOf(limits, readings, blockedMs).map((quota, at) => {
    const { soft } = limits.shown[at]!;
    return { ...quota, policy: policy.name, shadow, soft };
  });
}

/** Checks the headers now. Fastify would meet a bad one only as it sends the response, and fail the request. */
function readHeaders(given: unknown): Header[] {
  const isPlain = given == null || (isObject(given) && !(Symbol.iterator in given));
  if (!isPlain) throw expected('a plain object of headers', given);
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
