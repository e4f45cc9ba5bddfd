import { randomInt } from 'node:crypto';

/** A key as a shard's map holds it. */
export type RowKey = string | number;

const DOT = 46;
const ZERO = 48;
// V8 hashes numbers without a seed of its own, so callers could otherwise choose keys that collide.
const SEED = randomInt(2 ** 32) | 0;

/**
 * An IPv4 address becomes an integer. A map finds that without reading any string, which halves the
 * cache misses of a lookup, and nothing has to be kept of the text. Other keys stay as they are.
 */
export function rowKey(key: string): RowKey {
  let packed = 0;
  let dots = 0;
  let octet = -1;
  for (let at = 0; at < key.length; at++) {
    const code = key.charCodeAt(at);
    if (code === DOT && octet >= 0) {
      packed = (packed << 8) | octet;
      octet = -1;
      dots++;
      continue;
    }
    const digit = code - ZERO;
    // A leading zero would give one number two spellings.
    if (digit < 0 || digit > 9 || octet === 0) return key;
    octet = octet < 0 ? digit : octet * 10 + digit;
    if (octet > 255) return key;
  }
  return dots === 3 && octet >= 0 ? ((packed << 8) | octet) ^ SEED : key;
}

/** A cheap hash, to choose a shard by. An uneven spread costs only time, when a big shard grows. */
export function spread(key: RowKey): number {
  if (typeof key === 'number') return key ^ (key >> 8) ^ (key >> 16);
  const { length } = key;
  if (length < 4) return 0;
  const middle = key.charCodeAt(length >> 2) * 5 + key.charCodeAt(length - 4) * 3;
  return middle + key.charCodeAt(length - 2) * 10 + key.charCodeAt(length - 1);
}

/** V8 keeps a substring of 13 characters or more as a view that pins the whole of its source. */
export function unpinned(key: RowKey): RowKey {
  return typeof key === 'number' || key.length < 13 ? key : [key[0], key.slice(1)].join('');
}
