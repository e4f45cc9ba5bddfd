// Policies in words, for Swagger and for the dashboard alike.

import type { AppliedPolicy } from '../engine/policy/applied-policy.js';
import type { Policy } from '../engine/policy/policy.js';
import { spellDuration } from '../options/duration.js';
import type { Calendar } from '../limits/calendar.js';
import type { Limit } from '../limits/limit.js';

const WHO = { address: 'per IP address', user: 'per user', shared: 'shared by all callers' };

/** The policy's own `description`, or else its limits. */
export function describeUse(use: AppliedPolicy): string[] {
  // The text becomes one item of a Markdown list, in which Swagger UI would render HTML.
  const description = use.policy.description?.replace(/\s*[\r\n]\s*/g, ' ').replaceAll('<', '&lt;');
  return description && !use.hasOwnLimits ? [description] : describeLimits(use);
}

/** One line for each limit, such as "100 per minute, per user". */
export function describeLimits(use: AppliedPolicy, limits = use.limits): string[] {
  const { key, cost, only } = use;
  const whose = whoseBy(key);
  // Swagger shows the same text for every method and path of a handler, even if a rule limits just one.
  const who = only ? `${whose}, for some methods or paths only` : whose;
  const price =
    typeof cost !== 'number'
      ? '; the cost of a call varies'
      : cost === 1
        ? ''
        : `; a call costs ${cost}`;
  if (typeof limits === 'function') return [`varying limits, ${who}${price}`];
  return limits.shown.map(
    (limit) =>
      `${amountOf(limit)}, ${who}${mannerOf(limit)}${limit.weighted && (typeof cost !== 'object' || limit.unit) ? price : ''}${limit.soft ? '; not enforced' : ''}`,
  );
}

/** Such as "100 per minute, evenly spaced". `calendar` is that of one key. */
export function describeLimit(limit: Limit, calendar: Calendar | undefined): string {
  const zone = calendar?.zoneName ? ` in ${calendar.zoneName}` : '';
  return `${amountOf(limit)}${mannerOf(limit)}${zone}${limit.soft ? '; not enforced' : ''}`;
}

/** What a policy does beside counting. Only operators are told, as it would help a password guesser. */
export function describeRules({ blockMs, refundIf, price, queue, perRoute }: Policy): string[] {
  const blockTime =
    typeof blockMs === 'function' ? 'a time that varies' : blockMs && spanOf(blockMs);
  const room = queue?.limit === Infinity ? 'Calls' : `Up to ${queue && figure(queue.limit)} calls`;
  const rules = [
    perRoute && 'Each route counts apart.',
    price.isEstimate && 'A call reserves an estimate, and is then charged what it has used.',
    refundIf && 'Some calls are refunded, depending on how they end.',
    queue && `${room} may wait in each process, for up to ${spanOf(queue.maxWaitMs)}.`,
    blockTime && `A key that goes over a limit is blocked for ${blockTime}.`,
  ];
  return rules.filter((rule) => typeof rule === 'string');
}

export function periodOf({ held, window }: Limit): string {
  return held ? 'at once' : `per ${spellDuration(window)}`;
}

/** Whether the policy can turn a call down. */
export function canReject({ policy, limits }: AppliedPolicy): boolean {
  return (
    policy.shadow !== true && (typeof limits === 'function' || limits.all.some(({ soft }) => !soft))
  );
}

/** A key function may count by organisation, API key or anything else, so it is described vaguely. */
function whoseBy(key: Policy['key']): string {
  return typeof key === 'function' || (key.by === 'user' && key.getId) ? 'per caller' : WHO[key.by];
}

/** Such as "9 tokens per day". A unit that could be read as Markdown is shown as "units". */
function amountOf(limit: Limit): string {
  const { count, unit } = limit;
  const what = unit === undefined ? '' : /^[a-z][a-z\d ]*$/i.test(unit) ? ` ${unit}` : ' units';
  return `${figure(count)}${what} ${periodOf(limit)}`;
}

function mannerOf(limit: Limit): string {
  if (limit.paced) return ', evenly spaced';
  if (limit.hasCalendar) return ', by the calendar';
  if (limit.calendar) return ', by the UTC calendar';
  return limit.allowance === limit.count ? '' : `, in bursts of up to ${figure(limit.allowance)}`;
}

/** 5000, but 50,000. */
function figure(count: number): string {
  return count < 10_000 ? String(count) : count.toLocaleString('en-US');
}

/** Such as "1 hour" or "15 minutes". */
function spanOf(ms: number): string {
  return spellDuration(ms).replace(/^(?!\d)/, '1 ');
}
