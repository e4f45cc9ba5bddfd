import { expected, isDate, SettingError } from '../options/setting.js';

const EARLIEST = Date.UTC(1900, 0);
const LATEST = Date.UTC(3000, 0);

/** ISO 8601, or with the space and the short offset that databases print. */
const ISO_TEXT =
  /^([12]\d{3})-(\d\d)-(\d\d)(?:[t ]([01]\d|2[0-3]):([0-5]\d)(?::([0-5]\d)(?:[.,](\d{1,9}))?)? ?(z|([-+])([01]\d)(?::?([0-5]\d))?)?)?$/i;

/** The moment from which periods are counted. */
export interface Anchor {
  /** Since 1970, or a wall time if it `isLocal`. */
  readonly time: number;
  readonly isLocal: boolean;
}

export function readAnchor(value: unknown): Anchor {
  if (typeof value === 'number') {
    throw new SettingError(
      `${value} could be seconds or milliseconds. Give a Date, such as new Date(seconds * 1000).`,
    );
  }
  const anchor = isDate(value) ? { time: value.getTime(), isLocal: false } : parse(value);
  if (!anchor || !(anchor.time >= EARLIEST && anchor.time < LATEST)) {
    const shown = isDate(value) ? (value.toJSON() ?? String(value)) : value;
    throw expected(
      'a Date or ISO text such as "2027-01-31T09:00", of the years 1900 to 2999',
      shown,
    );
  }
  return anchor;
}

/** `Date.parse` would read a local time in the process's own zone, and 30 February as March. */
function parse(value: unknown): Anchor | undefined {
  const match = typeof value === 'string' && value.length < 100 && ISO_TEXT.exec(value.trim());
  if (!match) return undefined;
  const part = (at: number) => Number(match[at] ?? 0);
  const date = new Date(Date.UTC(part(1), part(2) - 1, part(3)));
  if (date.getUTCMonth() !== part(2) - 1) return undefined;
  const offset = (match[9] === '-' ? -1 : 1) * (part(10) * 60 + part(11));
  const ms = Number((match[7] ?? '').padEnd(3, '0').slice(0, 3));
  return { time: date.setUTCHours(part(4), part(5) - offset, part(6), ms), isLocal: !match[8] };
}
