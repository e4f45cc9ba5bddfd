// The IETF draft's two headers list every limit of a request, and the older `X-RateLimit-*` headers describe
// only the tightest. For a policy `api` of 100 a minute, with 40 left and more in 12 seconds:
//
//   RateLimit-Policy: "api";q=100;w=60
//   RateLimit: "api";a=40;w=12
import type { Lease, Quota } from '../../engine/admission/lease.js';
import { utcCalendarOf } from '../../limits/calendar.js';
import { quotient } from '../../limits/exact-math.js';
import type { Limit } from '../../limits/limit.js';
import { oncePer } from '../../options/recent.js';
import { printable, retryAfterOf } from '../rejection.js';
import { isTighter, quotasOf, type Counted } from '../../engine/admission/quotas.js';
import { setHeader, type HttpResponse } from './response.js';

const MAX_INTEGER = 999_999_999_999_999;

/** The parts of a limit's header items that never change. */
const labelOf = oncePer((limit: Limit) => {
  const name = quoted(limit.name);
  return { name, policy: name + parametersOf(limit) };
});

/** Writes `Retry-After` and the named styles of headers, for all tickets of a request so far. */
export function writeHeaders(
  tickets: readonly Counted[],
  rejection: Lease | undefined,
  response: HttpResponse,
): void {
  const retryAfter = rejection && retryAfterOf(rejection);
  const taken = tickets.length > 1 ? new Set<string>() : undefined;
  let policies = '';
  let states = '';
  let tightest: Quota | undefined;

  for (const { policy, demand, readings, blockedMs, issuer } of tickets) {
    const { headers } = policy;
    if (demand.shadow || headers.length === 0) continue;
    const quotas = quotasOf(demand.limits, readings, blockedMs);
    for (const style of headers) {
      for (let at = 0; at < quotas.length; at++) {
        const quota = quotas[at]!;
        const limit = demand.limits.shown[at]!;
        // A soft limit rejects nothing, but a client that read `a=0` would hold back.
        if (limit.soft) continue;
        if (style === 'x-ratelimit') {
          if (!tightest || isTighter(quota, tightest)) tightest = quota;
          continue;
        }
        const label = labelOf(limit);
        const name = taken ? untaken(label.name, taken) : label.name;
        const separator = policies ? ', ' : '';
        const period = limit.calendar
          ? periodOf(demand, at, issuer.store.clock.wallTime())
          : undefined;
        const isAsCached = name === label.name && !period;
        policies +=
          separator + (isAsCached ? label.policy : name + parametersOf(limit, period?.ms));
        states += `${separator}${name}${style === 'draft-8' ? ';r=' : ';a='}${quota.remaining}`;
        if (limit.held) continue;
        const seconds = Math.ceil((quota.resetMs || (period?.leftMs ?? limit.window)) / 1000);
        states += `${style === 'draft-8' ? ';t=' : ';w='}${Math.min(seconds, retryAfter ?? seconds)}`;
      }
    }
  }

  if (policies) {
    setHeader(response, 'RateLimit-Policy', policies);
    setHeader(response, 'RateLimit', states);
  }
  if (tightest) {
    const resetSeconds = retryAfter ?? Math.ceil(tightest.resetMs / 1000);
    setHeader(response, 'X-RateLimit-Limit', String(tightest.limit));
    setHeader(response, 'X-RateLimit-Remaining', String(tightest.remaining));
    setHeader(response, 'X-RateLimit-Reset', String(resetSeconds));
  }
  if (retryAfter !== undefined) setHeader(response, 'Retry-After', String(retryAfter));
}

/** A calendar's periods differ in length, and end whether or not anything was used. */
function periodOf({ limits, calendars }: Counted['demand'], at: number, now: number) {
  const [start, end] = (calendars?.[at] ?? utcCalendarOf(limits.all[at]!)).around(now);
  return { ms: end - start, leftMs: end - now };
}

/** A structured-field string holds only printable ASCII. */
function quoted(name: string): string {
  return `"${printable(name).replace(/["\\]/g, '\\$&')}"`;
}

function parametersOf(limit: Limit, window = limit.window): string {
  const count = limit.capacity === 0 ? 0 : limit.count;
  if (limit.held) return `;q=${count};qu="concurrent-requests"`;
  // The field takes whole seconds, so the count is scaled to match.
  const seconds = Math.ceil(window / 1000);
  const scaled = quotient(count, seconds * 1000, 0, window);
  return `;q=${Math.min(scaled, MAX_INTEGER)};w=${seconds}`;
}

/** Limits of different policies may share a name, but the items of one field may not. */
function untaken(name: string, taken: Set<string>): string {
  let candidate = name;
  for (let n = 2; taken.has(candidate.toLowerCase()); n++) candidate = `${name.slice(0, -1)}-${n}"`;
  taken.add(candidate.toLowerCase());
  return candidate;
}
