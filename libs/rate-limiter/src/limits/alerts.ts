import { expected, isBlank, SettingError, show } from '../options/setting.js';

const MAX_ALERTS = 20;
const MARKS_PER_LIMIT = 1_000_000;

/** A level of a fixed window's usage that `onAlert` is told of. */
export interface AlertLevel {
  /** As the user gave it: a fraction of the limit. */
  readonly threshold: number;
  /** The same in millionths, which is how a store keeps it. */
  readonly mark: number;
  /** The least usage that reaches it. */
  readonly used: number;
}

/** Reads `alertAt`, lowest first. */
export function readThresholds(value: unknown): number[] {
  if (isBlank(value)) return [];
  if (typeof value === 'string' && /(^|[\s,])0,\d/.test(value)) {
    throw new SettingError(
      `${show(value)} has a decimal comma. Write a point, as in "0.8", or "80%".`,
    );
  }
  const listed: unknown[] = typeof value === 'string' ? value.split(/, *(?=.)/) : [value].flat();
  if (listed.length > MAX_ALERTS) throw expected(`at most ${MAX_ALERTS} fractions`, value);
  return [...new Set(listed.map(readThreshold))].sort((a, b) => a - b);
}

function readThreshold(value: unknown): number {
  const [, digits, percent] =
    (typeof value === 'string' && /^\s*([\d.]+)\s*(%?)\s*$/.exec(value)) || [];
  const given = digits ? Number(digits) / (percent ? 100 : 1) : value;
  const fraction = typeof given === 'number' ? markOf(given) / MARKS_PER_LIMIT : NaN;
  // A larger number is surely meant as a percentage.
  if (fraction > 0 && fraction < 10) return fraction;
  throw expected('a fraction of the limit such as 0.8 or "80%", above 0 and below 10', value);
}

export function alertLevelsOf(thresholds: readonly number[], count: number): AlertLevel[] {
  return thresholds.map((threshold) => {
    const mark = markOf(threshold);
    const used = (BigInt(count) * BigInt(mark) - 1n) / BigInt(MARKS_PER_LIMIT) + 1n;
    return { threshold, mark, used: Math.max(1, Number(used)) };
  });
}

/** The mark of the highest level that so much usage reaches, or 0. */
export function markReached(levels: readonly AlertLevel[], used: number): number {
  return levels.findLast((level) => level.used <= used)?.mark ?? 0;
}

function markOf(fraction: number): number {
  return Math.round(fraction * MARKS_PER_LIMIT);
}
