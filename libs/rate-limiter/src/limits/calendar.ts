import { DAY } from '../options/duration.js';
import { Recent } from '../options/recent.js';
import { isDate, optional } from '../options/setting.js';
import { readAnchor, type Anchor } from './anchor.js';
import type { Limit } from './limit.js';
import { readTimeZone, UTC, type TimeZone } from './time-zone.js';

const HOUR = 3_600_000;
const WEEK = 7 * DAY;
const FIRST_MONDAY = 4 * DAY;
const MEAN_MONTH = 30.436875 * DAY;

/** When a period starts, when it ends, and when the one after it ends. */
export type Boundaries = readonly [start: number, end: number, nextEnd: number];

/** For each limit of a set, its calendar if it has an anchor or a time zone. */
export type Calendars = readonly (Calendar | undefined)[];

/** Where the periods of one calendar window lie. With no anchor they are counted from 1970. */
export class Calendar {
  private latest: Boundaries | undefined = undefined;

  /** @internal */
  constructor(
    private readonly window: number,
    private readonly months: number,
    private readonly zone: TimeZone = UTC,
    private readonly anchor?: Anchor,
  ) {}

  /** The boundaries of the period that a time since 1970 lies in. */
  around(time: number): Boundaries {
    const { latest } = this;
    if (latest && latest[0] <= time && time < latest[1]) return latest;
    return (this.latest = this.window > HOUR ? this.byWallTime(time) : this.byElapsedTime(time));
  }

  /** A minute must not last an hour more when the clocks go back. */
  private byElapsedTime(time: number): Boundaries {
    const { window } = this;
    const origin = this.anchor?.time ?? -this.zone.offsetAt(time);
    const start = origin + Math.floor((time - origin) / window) * window;
    return [start, start + window, start + 2 * window];
  }

  private byWallTime(time: number): Boundaries {
    const { window, months, zone } = this;
    const origin = this.anchor?.wallTime ?? (!months && window % WEEK === 0 ? FIRST_MONDAY : 0);
    const boundary = (n: number) =>
      zone.timeOf(months ? monthsAfter(origin, n * months) : origin + n * window);
    let n = Math.floor((time - origin) / (months * MEAN_MONTH || window));
    let [start, end] = [boundary(n), boundary(n + 1)];
    while (start > time) [start, end] = [boundary(--n), start];
    while (end <= time) [start, end] = [end, boundary(++n + 1)];
    return [start, end, boundary(n + 2)];
  }
}

/** The same day and time of a later month, or of its last day if it has no such day. */
function monthsAfter(wallTime: number, months: number): number {
  const date = new Date(wallTime);
  const [year, month] = [date.getUTCFullYear(), date.getUTCMonth() + months];
  const day = Math.min(Date.UTC(year, month, date.getUTCDate()), Date.UTC(year, month + 1, 0));
  return day + (wallTime - Math.floor(wallTime / DAY) * DAY);
}

const inUtc = new WeakMap<Limit, Calendar>();

/** The calendar of a window that has no anchor and no time zone. */
export function utcCalendarOf(limit: Limit): Calendar {
  let calendar = inUtc.get(limit);
  if (!calendar) inUtc.set(limit, (calendar = new Calendar(limit.window, limit.months)));
  return calendar;
}

const recent = new Recent<Calendar>(5000);

/** Reads a limit's anchor and time zone. Equal ones mostly give the same calendar. */
export function readCalendar(limit: Limit, definition: Record<string, unknown>): Calendar {
  const { window, months } = limit;
  const read = () => {
    const zone = optional(definition, 'timeZone', readTimeZone) ?? UTC;
    const anchor = optional(definition, 'anchor', (value) => readAnchor(value, zone));
    return new Calendar(window, months, zone, anchor);
  };
  const [zone, anchor] = [textOf(definition.timeZone), textOf(definition.anchor)];
  return zone && anchor ? recent.get(`${window} ${months}${zone}${anchor}`, read) : read();
}

function textOf(value: unknown): string | undefined {
  if (typeof value === 'string') return ` ${value.length}"${value}`;
  return isDate(value) ? ` @${value.getTime()}` : value == null ? ' ' : undefined;
}
