import type { Claim } from '../../engine/store.js';
import type { Amounts } from '../../limits/limit-set.js';
import { isOwnCount, sizeOf, type Limit } from '../../limits/limit.js';
import { ledgerSuffix } from './key-names.js';

// How the parts of a batch are written for its script, as JSON.

const PENDING = { none: 0, others: 1, own: 2 };

const encodedLimits = new WeakMap<readonly Limit[], string>();

export function encodeAmounts(amounts: Amounts): string | number {
  const first = amounts[0] ?? null;
  if (amounts.every((amount) => amount === first)) return first ?? -1;
  return `[${amounts.map((amount) => amount ?? -1).join()}]`;
}

/** A claim's place as the script takes it. */
export function placeOf({ place, limits }: Claim): [string, number, number] | false {
  return place !== undefined && [`wait:${place.process}`, place.waitedMs ?? -1, sizeOf(limits)];
}

export function encodeTerms(claim: Claim): string {
  const { blockMs, shadow, mayWait, pending, limits, place } = claim;
  let encoded = encodedLimits.get(limits);
  if (encoded === undefined) {
    encodedLimits.set(limits, (encoded = limits.map(encodeLimit).join('')));
  }
  const rank = place ? JSON.stringify(placeOf(claim)) : false;
  return `[${blockMs},${shadow},${mayWait},${PENDING[pending]},${rank}${encoded}]`;
}

function encodeLimit(limit: Limit): string {
  const { algorithm, id, count, window, capacity, maxCharge, segments } = limit;
  const isShape = !limit.held && !isOwnCount(id);
  const rare = [limit.months, limit.calendar, limit.stepped, ledgerSuffix(limit) ?? false];
  return `,${JSON.stringify([algorithm, id, count, window, capacity, maxCharge, isShape, segments, ...(rare.some(Boolean) ? rare : [])])}`;
}
