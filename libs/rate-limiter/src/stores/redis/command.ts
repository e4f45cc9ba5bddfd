import type { Clock } from '../../engine/clock.js';
import type { Claim } from '../../engine/store.js';
import { isOwnCount, type Limit } from '../../limits/limit.js';
import { ledgerSuffix } from './key-names.js';
import { PRIORITY_ZERO } from './lua/queue-positions.js';

// How the parts of a batch are written for its script, as JSON.

const PENDING = { none: 0, others: 1, own: 2 };

/** In thousandths, a larger one would not fit a record. Between processes it counts as this. */
const MAX_PRIORITY = 4e12;

const encodedLimits = new WeakMap<readonly Limit[], string>();

/** One number if it stands for all. */
export function encodeAmounts(claim: Claim, wallTime: number): string | number {
  const first = claim.amounts[0] ?? null;
  const isUniform = !claim.calendars && claim.amounts.every((amount) => amount === first);
  return isUniform ? (first ?? -1) : listAmounts(claim, wallTime);
}

/** An amount for each limit, and then the bounds of their calendars. */
export function listAmounts({ amounts, calendars = [] }: Claim, wallTime: number): string {
  let text = amounts.map((amount) => amount ?? -1).join();
  for (const calendar of calendars) {
    text += calendar ? `,[${calendar.around(wallTime).join()}]` : ',false';
  }
  return `[${text}]`;
}

/** A claim's place as the script takes it. */
export function placeOf({ place }: Claim): [string, number, number] | false {
  if (!place) return false;
  const priority = Math.max(-MAX_PRIORITY, Math.min(MAX_PRIORITY, place.priority));
  const stored = PRIORITY_ZERO + Math.round(priority * 1000);
  return [`wait:${place.process}`, place.waitedMs ?? -1, stored];
}

export function encodeTerms(claim: Claim, clock: Clock): string {
  const { blockMs, shadow, maxDelayMs, pending, limits, place } = claim;
  let encoded = encodedLimits.get(limits);
  if (encoded === undefined) {
    encoded = limits.map((limit) => encodeLimit(limit, clock.now())).join('');
    if (!limits.some(({ rates }) => rates)) encodedLimits.set(limits, encoded);
  }
  const rank = place ? JSON.stringify(placeOf(claim)) : false;
  return `[${blockMs},${shadow},${maxDelayMs},${PENDING[pending]},${rank}${encoded}]`;
}

/** Redis has a clock of its own, so the ends of rates go as times from `now`. */
function encodeLimit(limit: Limit, now: number): string {
  const { algorithm, id, count, window, capacity, maxCharge, segments } = limit;
  const isShape = !limit.held && !isOwnCount(id);
  const rates = limit.rates?.flatMap(({ count, until }) => [count, until - now]).slice(0, -1);
  const rare = [
    limit.months,
    limit.calendar,
    limit.stepped,
    ledgerSuffix(limit) ?? false,
    rates ?? false,
    limit.shortestPeriod || false,
  ];
  return `,${JSON.stringify([algorithm, id, count, window, capacity, maxCharge, isShape, segments, ...(rare.some(Boolean) ? rare : [])])}`;
}
