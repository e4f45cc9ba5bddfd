import proxyaddr from 'proxy-addr';
import { normaliseAddress } from '../../engine/policy/address.js';
import { expected, readCount, SettingError, show } from '../../options/setting.js';
import { keepingRecent } from '../../options/recent.js';

/** Whether to believe what an address, so many hops from us, says of the one before it. */
export type Trust = (address: string | undefined, hop: number) => boolean;

const NAMED_RANGES = ['loopback', 'linklocal', 'uniquelocal'];

/** Reads addresses, CIDR ranges and the named ranges, as a list or separated by commas. */
export function readRanges(value: unknown): (address: string) => boolean {
  const ranges = listOf(value);
  for (const range of ranges) {
    if (!isRange(range)) {
      throw new SettingError(
        `${show(range)} is not an address, a range such as "10.0.0.0/8", or one of ${NAMED_RANGES.join(', ')}.`,
      );
    }
  }
  const contains = proxyaddr.compile(ranges);
  return keepingRecent((address) => contains(address, 0));
}

/** Undefined for an empty list or blank text, which is what a variable that is not set gives. */
export function readTrust(value: unknown): Trust | undefined {
  const items = listOf(['number', 'boolean'].includes(typeof value) ? show(value) : value);
  if (items.length === 0) return undefined;
  if (items.some((item) => /^(true|all|\*|.*\/0)$/.test(item))) {
    throw new SettingError(
      "trusting every proxy lets callers choose their address. Give your proxies' ranges, or their number.",
    );
  }
  const only = items.length === 1 ? items[0]! : '';
  if (only === 'false') return () => false;
  if (typeof value === 'number' || /^\d+$/.test(only)) {
    const hops = readCount(typeof value === 'number' ? value : only, 0, 100);
    return (_address, hop) => hop < hops;
  }
  const contains = readRanges(value);
  return (address) => contains(normaliseAddress(address) ?? '');
}

function listOf(value: unknown): string[] {
  return [value].flat().flatMap((item) => {
    if (typeof item !== 'string') throw expected('address ranges, such as ["10.0.0.0/8"]', item);
    return item
      .toLowerCase()
      .split(/[\s,;]+/)
      .filter(Boolean);
  });
}

function isRange(range: string): boolean {
  // proxy-addr alone would read "10" or "0x7f.1" as an address.
  if (!NAMED_RANGES.includes(range) && !normaliseAddress(range.split('/')[0])) return false;
  try {
    proxyaddr.compile(range);
    return true;
  } catch {
    return false;
  }
}
