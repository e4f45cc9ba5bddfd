import { expected, SettingError, show } from './setting.js';

/** A length of time with its unit, such as `'500ms'`, `'30s'`, `'15 minutes'`, `'1h30m'` or `'PT10M'`. */
export type Duration = string;

export interface Span {
  ms: number;
  /** The same span in calendar months, if it was given in months or years alone; else 0. */
  months: number;
}

export const DAY = 86_400_000;
export const MAX_DURATION = 3650 * DAY;

const UNITS = [
  { short: 'y', word: 'year', spelled: /^(y|yrs?|years?)$/, ms: 365 * DAY, months: 12 },
  { short: 'mo', word: 'month', spelled: /^(mos?|months?)$/, ms: 30 * DAY, months: 1 },
  { short: 'w', word: 'week', spelled: /^(w|wks?|weeks?)$/, ms: 7 * DAY, months: 0 },
  { short: 'd', word: 'day', spelled: /^(d|days?)$/, ms: DAY, months: 0 },
  { short: 'h', word: 'hour', spelled: /^(h|hrs?|hours?)$/, ms: 3_600_000, months: 0 },
  { short: 'm', word: 'minute', spelled: /^(m|mins?|minutes?)$/, ms: 60_000, months: 0 },
  { short: 's', word: 'second', spelled: /^(s|secs?|seconds?)$/, ms: 1000, months: 0 },
  { short: 'ms', word: 'millisecond', spelled: /^(ms|msecs?|milliseconds?)$/, ms: 1, months: 0 },
];

const WELL_FORMED = /^([a-z]+|(\d+(\.\d+)?[a-z]+)+|\.\d+[a-z]+)$/;

const AMOUNT = String.raw`\d+(?:\.\d+)?`;
const ISO_8601 = new RegExp(`^p((?:${AMOUNT}[ymwd])*)(?:t((?:${AMOUNT}[hms])+))?$`);
/** As .NET writes a `TimeSpan`: perhaps days, then hours, minutes and seconds. */
const CLOCK_TIME = /^(?:(\d+)\.)?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$/;

/** Text with its spaces removed. Text too long to be a setting becomes `''`. */
export function squeeze(text: string): string {
  return text.length > 200 ? '' : text.replace(/\s/g, '');
}

/** A duration in lower case, with a unit after each amount. */
function spellOut(written: string): string {
  const text = written.toLowerCase();
  const iso = ISO_8601.exec(text);
  if (iso) return iso[1]!.replace('m', 'mo') + (iso[2] ?? '');
  const time = CLOCK_TIME.exec(text);
  if (time) return `${time[1] ?? 0}d${time[2]}h${time[3]}m${time[4]}s`;
  // Many tools write months so. Beside hours or seconds it can only be minutes.
  const capital = /(?<![a-zA-Z])M(?![a-zA-Z])/;
  if (capital.test(written) && WELL_FORMED.test(text) && !/\d[hs]/.test(text)) {
    const [months, minutes] = ['mo', 'min'].map((unit) => show(written.replace(capital, unit)));
    throw new SettingError(
      `${show(written)} could be months or minutes. Write ${months} or ${minutes}.`,
    );
  }
  return text;
}

/** A duration as it is written, of any size. */
function readSpan(value: unknown, written = value): Span {
  const text = typeof written === 'string' ? spellOut(squeeze(written)) : '';
  if (!WELL_FORMED.test(text)) {
    throw expected('a duration with a unit, such as "500ms", "30s" or "15m"', value);
  }
  let ms = 0;
  let months = 0;
  for (const [, digits, spelling = ''] of text.matchAll(/([\d.]*)([a-z]+)/g)) {
    const unit = UNITS.find(({ spelled }) => spelled.test(spelling));
    if (!unit) {
      throw new SettingError(
        `unknown unit ${show(spelling)} in ${show(value)}. ` +
          'Use ms, second, minute, hour, day, week, month or year.',
      );
    }
    const amount = digits ? Number(digits) : 1;
    if (amount === 0) continue;
    ms += amount * unit.ms;
    months += unit.months ? amount * unit.months : NaN;
  }
  return { ms, months };
}

export function parseSpan(value: unknown): Span {
  const { ms, months } = readSpan(value);
  const whole = Math.round(ms);
  // The tolerance is for binary fractions: 1.1 * 1000 is not quite 1100.
  if (whole < 1 || whole > MAX_DURATION || Math.abs(whole - ms) > 1e-4) {
    throw expected('a duration of whole milliseconds, from 1ms to 10 years', value);
  }
  return { ms: whole, months: Number.isInteger(months) ? months : 0 };
}

/** Reads a duration as milliseconds. A bare number is refused: it could be seconds too. */
export function parseDuration(value: unknown): number {
  return parseSpan(value).ms;
}

/** Reads a wait as a provider states it. That may be 0, already past, or finer than a millisecond. */
export function parseDelay(value: unknown): number {
  const isPast = typeof value === 'string' && value.trimStart().startsWith('-');
  const { ms } = readSpan(value, isPast ? value.replace('-', '') : value);
  return isPast ? 0 : Math.min(MAX_DURATION, Math.max(0, Math.ceil(ms - 1e-4)));
}

function inLargestUnit(ms: number) {
  const unit = UNITS.find((candidate) => ms % candidate.ms === 0)!;
  return { unit, amount: ms / unit.ms };
}

/** 900000 is `15m`. */
export function abbreviateDuration(ms: number): string {
  const { unit, amount } = inLargestUnit(ms);
  return `${amount}${unit.short}`;
}

/** 60000 is `minute` and 900000 is `15 minutes`, to follow "per". */
export function spellDuration(ms: number): string {
  const { unit, amount } = inLargestUnit(ms);
  return amount === 1 ? unit.word : `${amount} ${unit.word}s`;
}
