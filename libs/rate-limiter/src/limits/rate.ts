import { parseSpan, squeeze, type Duration, type Span } from './duration.js';
import { expected, isObject, readCount, readOptions, required, show, within } from './setting.js';

/** A whole number, or its digits as the environment gives them. */
export type Count = number | string;

/** So many permits in so long: `'5/minute'`, `'100 per day'`, `'5/15m'` or `{ limit, window }`. */
export type Rate = string | { limit: Count; window: Duration };

export interface ParsedRate {
  count: number;
  window: Span;
}

const RATE = /^([-+]?[\d.,_]+)(?:r|reqs?|requests?)?(?:\/|per)(.*)$/;

/** Whether text is meant as a rate, valid or not, rather than as a policy's name. */
export function looksLikeRate(text: string): boolean {
  return RATE.test(squeeze(splitRates(text)[0] ?? ''));
}

/** Splits `'1/second; 5/minute'`. A comma separates too, unless it is inside a number. */
export function splitRates(text: string): string[] {
  if (text.length > 2000) throw expected('at most 2,000 characters of rates', text);
  const rates = text.split(/[;|\n]|(?<!\d),/).filter((rate) => rate.trim() !== '');
  return rates.length > 0 ? rates : [text];
}

export function parseRate(value: unknown): ParsedRate {
  if (isObject(value)) {
    const rate = readOptions(value, ['limit', 'window']);
    return {
      count: required(rate, 'limit', readCount),
      window: required(rate, 'window', parseSpan),
    };
  }
  const match = typeof value === 'string' ? RATE.exec(squeeze(value)) : null;
  if (!match) throw expected('a rate such as "100/minute" or "5 per 15m"', value);
  return within(`in ${show(value)}`, () => ({
    count: readCount(match[1]),
    window: parseSpan(match[2]),
  }));
}
