/** No wait is reported as longer than this, 100 years, so that times stay exact integers. */
export const MAX_WAIT = 3_153_600_000_000;

// A count times a window can pass 2^53, where doubles start to skip integers.
const EXACT_BELOW = 2 ** 52;

/** floor((a * b + extra) / divisor), exactly. */
export function quotient(a: number, b: number, extra: number, divisor: number): number {
  const total = a * b + extra;
  if (total < EXACT_BELOW) return Math.floor(total / divisor);
  return Number((BigInt(a) * BigInt(b) + BigInt(extra)) / BigInt(divisor));
}

/** (a * b + extra) mod divisor, exactly. */
export function remainder(a: number, b: number, extra: number, divisor: number): number {
  const total = a * b + extra;
  if (total < EXACT_BELOW) return total - Math.floor(total / divisor) * divisor;
  return Number((BigInt(a) * BigInt(b) + BigInt(extra)) % BigInt(divisor));
}
