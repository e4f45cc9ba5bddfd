import type { Cluster, Redis } from 'ioredis';
import { systemClock, type Clock } from '../../engine/clock.js';
import { parseDuration, type Duration } from '../../options/duration.js';
import {
  asGiven,
  expected,
  isObject,
  readFields,
  required,
  SettingError,
  within,
  type Readers,
} from '../../options/setting.js';

/** Options of `RedisStore`. Give either `url` or `client`. */
export interface RedisStoreOptions {
  /** `redis://…`, or `rediss://…` for TLS. */
  url?: string | undefined;
  /** The app's own client, for Sentinel, Cluster or other settings. The store connects a copy. */
  client?: Redis | Cluster;
  /** Starts every key. Default `'sluice:'`. */
  prefix?: string;
  /** How long Redis may take to answer, or to reconnect, before it counts as down. Default `'250ms'`. */
  timeout?: Duration;
  /** How long a dead process's concurrency permits stay taken. Default `'30s'`. */
  leaseTtl?: Duration;
  /** For tests only: a `ManualClock` to use in place of Redis's own time. */
  clock?: Clock;
}

const UNDOES_TAGS = "would undo Cluster's hash tags";

const READERS = {
  url: readUrl,
  client: readClient,
  prefix: readPrefix,
  timeout: readTimeout,
  leaseTtl: parseDuration,
  clock: asGiven,
} satisfies Readers<RedisStoreOptions>;

export type RedisSettings = ReturnType<typeof readRedisOptions>;

export function readRedisOptions(value: RedisStoreOptions) {
  return within('RedisStore', () => {
    if (!isObject(value)) {
      throw new SettingError("expected options, such as { url: 'redis://localhost:6379' }.");
    }
    if (value.url != null && value.client != null) {
      throw new SettingError('give "url" or "client", not both.');
    }
    const { url, client, prefix = 'sluice:', timeout, leaseTtl } = readFields(value, READERS);
    const keyPrefix = client?.options.keyPrefix ?? '';
    if ((keyPrefix + prefix).includes('{}')) {
      throw new SettingError(`client: its keyPrefix can't have "{}", which ${UNDOES_TAGS}.`);
    }
    return {
      source: client ?? url ?? required(value, 'url', readUrl),
      keyPrefix,
      prefix,
      clock: (value.clock as Clock | undefined) ?? systemClock,
      timeoutMs: timeout ?? 250,
      leaseTtlMs: leaseTtl ?? 30_000,
    };
  });
}

function readUrl(value: unknown): string {
  const url = typeof value === 'string' ? value.trim() : '';
  // ioredis turns TLS on only for a scheme in lower case.
  const scheme = /^rediss?:\/\/(?=.)/i.exec(url)?.[0].toLowerCase();
  if (scheme && URL.canParse(url)) return checkUrl(scheme + url.slice(scheme.length));
  // A URL may hold a password, so it is never quoted.
  const found = url ? 'text of another form' : 'nothing';
  throw new SettingError(`expected "redis://host:port" or "rediss://host:port", but got ${found}.`);
}

/** ioredis would ignore the first mistake, and report the second as an outage. */
function checkUrl(url: string): string {
  const { pathname, username, password } = new URL(url);
  if (!/^\/?\d*$/.test(pathname)) {
    throw new SettingError('the path must be a database number, as in "redis://host:6379/2".');
  }
  try {
    decodeURIComponent(`${username}:${password}`);
  } catch {
    throw new SettingError('the user and password must be percent-encoded: write "%" as "%25".');
  }
  return url;
}

function readClient(value: unknown): Redis | Cluster {
  if (isObject(value) && typeof value.defineCommand === 'function') {
    return value as unknown as Redis;
  }
  throw new SettingError('expected a Redis or Cluster from ioredis. For a URL, use "url".');
}

function readPrefix(value: unknown): string {
  if (typeof value === 'string' && !value.includes('{}')) return value;
  throw expected(`text without "{}", which ${UNDOES_TAGS}`, value);
}

function readTimeout(value: unknown): number {
  const ms = parseDuration(value);
  if (ms > 60_000) throw expected('a duration of up to a minute', value);
  return ms;
}
