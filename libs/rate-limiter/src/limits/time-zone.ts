import { DAY } from '../options/duration.js';
import { keepingRecent } from '../options/recent.js';
import { expected } from '../options/setting.js';

/** About 20 years of one zone. */
const MAX_DAYS = 8000;
/** The platform also takes abbreviations, and reads BST as Bangladesh and EST as never changing. */
const ABBREVIATION = /^(?!utc|gmt|[cew]et)[a-z]{3}$/;

/** The offset as a day begins, and if that changes within the day, when and to what. */
type Day = number | { readonly before: number; readonly at: number; readonly after: number };

let zonesMade = 0;

/** A zone of the platform's data. A wall time is a local date and time, counted as if it were UTC. */
export class TimeZone {
  /** Tells it from the other zones. */
  readonly serial = zonesMade++;
  /** Such as `Europe/Berlin`. Undefined for UTC. */
  readonly name: string | undefined;
  private readonly days = new Map<number, Day>();

  constructor(private readonly format?: Intl.DateTimeFormat) {
    this.name = format?.resolvedOptions().timeZone;
  }

  wallTimeOf(time: number): number {
    return time + this.offsetAt(time);
  }

  /** A wall time that comes twice is the first, and one that is skipped moves forward with the clocks. */
  timeOf(wallTime: number): number {
    const [before, after] = [this.offsetAt(wallTime - DAY), this.offsetAt(wallTime + DAY)];
    const isAfter =
      before !== after &&
      this.offsetAt(wallTime - before) !== before &&
      this.offsetAt(wallTime - after) === after;
    return wallTime - (isAfter ? after : before);
  }

  offsetAt(time: number): number {
    if (!this.format) return 0;
    const index = Math.floor(time / DAY);
    let day = this.days.get(index);
    if (day === undefined) {
      if (this.days.size >= MAX_DAYS) this.days.clear();
      this.days.set(index, (day = this.readDay(index * DAY)));
    }
    return typeof day === 'number' ? day : time < day.at ? day.before : day.after;
  }

  private readDay(start: number): Day {
    const [before, after] = [this.askPlatform(start), this.askPlatform(start + DAY)];
    if (before === after) return before;
    let [low, at] = [start, start + DAY];
    while (at - low > 1) {
      const middle = Math.floor((low + at) / 2);
      if (this.askPlatform(middle) === before) low = middle;
      else at = middle;
    }
    return { before, at, after };
  }

  private askPlatform(time: number): number {
    const [, sign, hours = 0, minutes = 0, seconds = 0] =
      /GMT([-+−])(\d+):(\d+)(?::(\d+))?$/.exec(this.format!.format(time)) ?? [];
    const offset = ((Number(hours) * 60 + Number(minutes)) * 60 + Number(seconds)) * 1000;
    return sign === '+' ? offset : 0 - offset;
  }
}

export const UTC = new TimeZone();

/** There are only some hundreds. */
const zones = new Map([['utc', UTC]]);

export function readTimeZone(value: unknown): TimeZone {
  return typeof value === 'string' && value.length < 100 ? readName(value) : refuse(value);
}

const readName = keepingRecent((text) => {
  const name = text.trim().toLowerCase();
  let zone = zones.get(name);
  if (zone) return zone;
  const format = /^[a-z]/.test(name) && !ABBREVIATION.test(name) && formatIn(name);
  if (!format) return refuse(text);
  zones.set(name, (zone = new TimeZone(format)));
  return zone;
});

function refuse(value: unknown): never {
  throw expected('an IANA time zone such as "America/New_York" or "UTC"', value);
}

function formatIn(timeZone: string): Intl.DateTimeFormat | undefined {
  try {
    return new Intl.DateTimeFormat('en-US', { timeZone, timeZoneName: 'longOffset' });
  } catch {
    return undefined;
  }
}
