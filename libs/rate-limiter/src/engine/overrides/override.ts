import type { Count } from '../../limits/rate.js';
import { parseDuration, type Duration } from '../../options/duration.js';
import {
  asGiven,
  expected,
  isObject,
  readCount,
  readFields,
  readFlag,
  readName,
  SettingError,
  show,
  within,
  type Readers,
} from '../../options/setting.js';
import type { Key } from '../policy/keys.js';

const MAX_COUNTS = 32;
const MAX_SCALE = 1_000_000;
const MAX_NOTE = 500;

/** What `override` changes, for whom and for how long. */
export interface OverrideOptions {
  /** Default: every key of the policy. */
  key?: Key;
  /** New counts, by the limits' names. A bucket's size changes in proportion. */
  counts?: Readonly<Record<string, Count>>;
  /** Multiplies all other counts. They are rounded up. */
  scale?: number | string;
  /** Turns shadow mode on or off. */
  shadow?: boolean | string;
  for: Duration;
  /** Why, in up to 500 characters. */
  note?: string;
}

/** An override that is in force. */
export interface Override {
  /** The key's address, or the start of its digest, or what the dashboard shows. Absent for all keys. */
  label?: string;
  counts?: Record<string, number>;
  scale?: number;
  shadow?: boolean;
  note?: string;
  /** The operator, if it was made in the dashboard. */
  by?: string;
  expiresAt: Date;
}

/** An override as the store keeps it. */
export interface StoredOverride extends Omit<Override, 'expiresAt'> {
  policy: string;
  /** The key's id. Absent for all keys. */
  key?: string;
}

/** What an override does to a call. */
export type Adjustment = Pick<Override, 'counts' | 'scale' | 'shadow'>;

export const CHANGE_READERS = { counts: readCounts, scale: readScale, shadow: readFlag };

const READERS = {
  key: asGiven,
  ...CHANGE_READERS,
  for: parseDuration,
  note: readNote,
} satisfies Readers<OverrideOptions>;

/** `names` are those of all the policy's limits, unless a function makes any of them. */
export function readOverride(value: unknown, names: readonly string[] | undefined) {
  const { counts, scale, shadow, note, for: forMs } = readFields(value, READERS, 'for');
  if (!counts && scale === undefined && shadow === undefined) {
    throw new SettingError('it would change nothing. Give "counts", "scale" or "shadow".');
  }
  for (const name of Object.keys(counts ?? {})) {
    if (!names || names.includes(name)) continue;
    const known = names.map(show).join(', ') || 'none';
    throw new SettingError(`counts: no limit is called ${show(name)}. The limits are ${known}.`);
  }
  return { forMs, fields: { counts, scale, shadow, note } };
}

export function readNote(value: unknown): string | undefined {
  if (typeof value === 'string' && value.length <= MAX_NOTE) return value.trim() || undefined;
  throw expected(`text of up to ${MAX_NOTE} characters`, value);
}

function readCounts(value: unknown): Record<string, number> | undefined {
  if (!isObject(value) || value instanceof Map || Object.keys(value).length > MAX_COUNTS) {
    throw expected(`up to ${MAX_COUNTS} counts by the limits' names, such as { api: 500 }`, value);
  }
  const counts = Object.entries(value).map(([name, count]): [string, number] => [
    // A default name is made of the policy's and more.
    name.length > 100 && name.length <= 300 ? name : readName(name),
    within(show(name), () => readCount(count)),
  ]);
  return counts.length > 0 ? Object.fromEntries(counts) : undefined;
}

function readScale(value: unknown): number {
  const scale =
    typeof value === 'string' && /^\s*\d*\.?\d+\s*$/.test(value) ? Number(value) : value;
  if (typeof scale === 'number' && scale >= 0 && scale <= MAX_SCALE) return scale;
  throw expected('a factor from 0 to 1,000,000, such as 2 or 0.5', value);
}
