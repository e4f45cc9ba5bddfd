import type { AppliedPolicy } from '../engine/policy/applied-policy.js';
import type { Policy } from '../engine/policy/policy.js';
import { spellDuration } from '../options/duration.js';
import type { Limit } from '../limits/limit.js';

const WHO = { address: 'per IP address', user: 'per user', shared: 'shared by all callers' };

/** The policy's own `description`, or else its limits. */
export function describeUse(use: AppliedPolicy): string[] {
  // The text becomes one item of a Markdown list, in which Swagger UI would render HTML.
  const description = use.policy.description?.replace(/\s*[\r\n]\s*/g, ' ').replaceAll('<', '&lt;');
  return description && !use.hasOwnLimits ? [description] : describeLimits(use);
}

/** One line for each limit, such as "100 per minute, per user". */
export function describeLimits({ policy, limits, cost, only }: AppliedPolicy): string[] {
  const whose = whoseBy(policy.key);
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

/** Such as "100 per minute, evenly spaced". */
export function describeLimit(limit: Limit): string {
  return `${amountOf(limit)}${mannerOf(limit)}${limit.soft ? '; not enforced' : ''}`;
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
  return `${count}${what} ${periodOf(limit)}`;
}

function mannerOf(limit: Limit): string {
  if (limit.paced) return ', evenly spaced';
  if (limit.hasCalendar) return ', by the calendar';
  if (limit.calendar) return ', by the UTC calendar';
  return limit.allowance === limit.count ? '' : `, in bursts of up to ${limit.allowance}`;
}
