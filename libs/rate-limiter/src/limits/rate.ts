import { MAX_DURATION, parseSpan, squeeze, type Duration, type Span } from '../options/duration.js';
import { refuseForeignRate } from './foreign-rates.js';
import {
  expected,
  isObject,
  readCount,
  readOptions,
  required,
  SettingError,
  show,
  within,
} from '../options/setting.js';

/** A whole number, or its digits as the environment gives them. */
export type Count = number | bigint | string;

/** So many permits in so long: `'5/minute'`, `'100 per day'`, `'5/15m'` or `{ limit, window }`. */
export type Rate = string | { limit: Count; window: Duration };

export interface ParsedRate {
  count: number;
  window: Span;
}

const RATE = /^([-+]?[\d.,_]+)(?:r|reqs?|requests?)?(?:\/|per)(.*)$/i;
const MAX_STRETCH = 10;
const FRACTION = /^(\d*)\.(\d{1,3})$/;

/** Whether text is meant as a rate, valid or not, rather than as a policy's name. */
export function looksLikeRate(text: string): boolean {
  // `docker --env-file` keeps the quotes around a value.
  return RATE.test(squeeze(splitRates(text)[0] ?? '').replace(/^['"]/, ''));
}

/** Splits `'1/second; 5/minute'`. A comma separates too, unless it is inside a number. */
export function splitRates(text: string): string[] {
  if (text.length > 2000) throw expected('at most 2,000 characters of rates', text);
  const rates = text.split(/[;|\n]|(?<!\d),/).filter((rate) => rate.trim() !== '');
  return rates.length > 0 ? rates : [text];
}

export function parseRate(value: unknown): ParsedRate {
  if (isObject(value)) {
    refuseForeignRate(value);
    const rate = readOptions(value, ['limit', 'window']);
    const window = required(rate, 'window', parseSpan);
    return required(rate, 'limit', (limit) => inWholePermits(limit, window));
  }
  const match = typeof value === 'string' ? RATE.exec(squeeze(value)) : null;
  if (!match && typeof value === 'string' && /^\s*['"]/.test(value)) {
    throw new SettingError(
      `the rate ${show(value)} has quotes in it, as from an env file. Remove them.`,
    );
  }
  if (!match) throw expected('a rate such as "100/minute" or "5 per 15m"', value);
  return within(`in ${show(value)}`, () => inWholePermits(match[1], parseSpan(match[2])));
}

/** A count with a fraction gets the shortest window that makes it whole: 0.5 a second is 1 in 2 s. */
function inWholePermits(count: unknown, window: Span): ParsedRate {
  const text = typeof count === 'number' || typeof count === 'string' ? String(count).trim() : '';
  const [, whole = '', decimals] = FRACTION.exec(text) ?? [];
  if (decimals === undefined) return { count: readCount(count), window };
  if (typeof count === 'string' && /^[1-9]\d{0,2}\.\d{3}$/.test(text)) {
    throw new SettingError(
      `${show(text)} could be thousands or a fraction. Write ${whole + decimals}, or a whole number in a longer window.`,
    );
  }
  const [numerator, denominator] = [Number(whole + decimals), 10 ** decimals.length];
  let times = 1;
  while ((Number(decimals) * times) % denominator !== 0) times++;
  const permits = numerator / (denominator / times);
  // All of a window's permits can be spent at once, so 16.67 a second must not become 1,667.
  if ((times > MAX_STRETCH && permits > MAX_STRETCH) || window.ms * times > MAX_DURATION) {
    throw new SettingError(
      `${text} is whole only in a window ${times} times as long. Round it, or write that window.`,
    );
  }
  return {
    count: readCount(permits),
    window: { ms: window.ms * times, months: window.months * times },
  };
}
