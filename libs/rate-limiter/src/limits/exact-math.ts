/** No wait is reported as longer than this, 100 years, so that times stay exact integers. */
export const MAX_WAIT = 3_153_600_000_000;

// A count times a window can pass 2^53, where doubles start to skip integers.
const EXACT_BELOW = 2 ** 52;

/** Rounds up, but not for the noise in a fraction's last digits: 0.07 * 100 is 7.000000000000001. */
export function roundUp(amount: number): number {
  return Math.ceil(Number(amount.toPrecision(14)));
}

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
