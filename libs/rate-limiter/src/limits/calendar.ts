// A calendar window starts at fixed moments, and not with a key's first call. With an anchor of 31 January
// and a window of a month, periods start on 28 February, 31 March, 30 April and so on: each boundary is
// counted from the anchor, so that a short month doesn't move the later ones. Windows over an hour follow
// the zone's wall clock, which makes a day 23 or 25 hours long when the clocks change.
import { DAY } from '../options/duration.js';
import { oncePer } from '../options/recent.js';
import { isBlank, required } from '../options/setting.js';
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

  /** @internal */
  get zoneName(): string | undefined {
    return this.zone.name;
  }

  /** @internal */
  isOf({ window, months }: Limit, zone: TimeZone, anchor: Anchor | undefined): boolean {
    const isAlike = this.window === window && this.months === months && this.zone === zone;
    return (
      isAlike && this.anchor?.time === anchor?.time && this.anchor?.isLocal === anchor?.isLocal
    );
  }

  /** For windows up to an hour. By wall time, one minute would last 61 when the clocks go back. */
  private byElapsedTime(time: number): Boundaries {
    const { window, zone, anchor } = this;
    const origin = anchor?.isLocal
      ? zone.timeOf(anchor.time)
      : (anchor?.time ?? -zone.offsetAt(time));
    const start = origin + Math.floor((time - origin) / window) * window;
    return [start, start + window, start + 2 * window];
  }

  /** Estimates the period's number from the mean length, and then steps to the period that has the time in it. */
  private byWallTime(time: number): Boundaries {
    const { window, months, zone, anchor } = this;
    const epoch = !months && window % WEEK === 0 ? FIRST_MONDAY : 0;
    const origin = !anchor ? epoch : anchor.isLocal ? anchor.time : zone.wallTimeOf(anchor.time);
    const monthsAfter = months > 0 && countingMonthsFrom(origin);
    const boundary = (n: number) =>
      zone.timeOf(monthsAfter ? monthsAfter(n * months) : origin + n * window);
    let n = Math.floor((time - origin) / (months * MEAN_MONTH || window));
    let [start, end] = [boundary(n), boundary(n + 1)];
    while (start > time) [start, end] = [boundary(--n), start];
    while (end <= time) [start, end] = [end, boundary(++n + 1)];
    return [start, end, boundary(n + 2)];
  }
}

/** Gives the same day and time of a later month, or of its last day if it has no such day. */
function countingMonthsFrom(wallTime: number): (months: number) => number {
  const date = new Date(wallTime);
  const [year, month, day] = [date.getUTCFullYear(), date.getUTCMonth(), date.getUTCDate()];
  const timeOfDay = wallTime - Math.floor(wallTime / DAY) * DAY;
  return (months) => {
    const lastDay = day > 28 ? Date.UTC(year, month + months + 1, 0) : Infinity;
    return Math.min(Date.UTC(year, month + months, day), lastDay) + timeOfDay;
  };
}

/** The calendar of a window that has no anchor and no time zone. */
export const utcCalendarOf = oncePer(({ window, months }: Limit) => new Calendar(window, months));

/** A cache of calendars by a hash of their anchor, window and zone. A collision only replaces the older one. */
const recent = new Array<Calendar | undefined>(4093);

/** Reads a limit's anchor and time zone. Equal ones mostly give the same calendar. */
export function readCalendar(limit: Limit, definition: Record<string, unknown>): Calendar {
  const { window, months } = limit;
  const zone = isBlank(definition.timeZone) ? UTC : required(definition, 'timeZone', readTimeZone);
  const anchor = isBlank(definition.anchor)
    ? undefined
    : required(definition, 'anchor', readAnchor);
  const at = Math.abs((anchor?.time ?? 0) + window + zone.serial) % recent.length;
  const known = recent[at];
  if (known?.isOf(limit, zone, anchor)) return known;
  return (recent[at] = new Calendar(window, months, zone, anchor));
}
