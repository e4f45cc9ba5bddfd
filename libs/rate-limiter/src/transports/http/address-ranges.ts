import proxyaddr from 'proxy-addr';
import { normaliseAddress } from '../../engine/address.js';
import { expected, readCount, SettingError, show } from '../../limits/setting.js';

/** Whether to believe what an address, so many hops from us, says of the one before it. */
export type Trust = (address: string, hop: number) => boolean;

const NAMED_RANGES = ['loopback', 'linklocal', 'uniquelocal'];

/** Reads addresses, CIDR ranges and the named ranges, as a list or separated by commas. */
export function readRanges(value: unknown): (address: string) => boolean {
  const ranges = [value].flat().flatMap((item) => {
    if (typeof item !== 'string') throw expected('address ranges, such as ["10.0.0.0/8"]', item);
    return item
      .toLowerCase()
      .split(/[\s,;]+/)
      .filter(Boolean);
  });
  for (const range of ranges) {
    if (!isRange(range)) {
      throw new SettingError(
        `${show(range)} is not an address, a range such as "10.0.0.0/8", or one of ${NAMED_RANGES.join(', ')}.`,
      );
    }
  }
  const contains = proxyaddr.compile(ranges);
  return (address) => contains(address, 0);
}

export function readTrust(value: unknown): Trust {
  if (value === true || value === 'true') {
    throw new SettingError(
      "trusting every proxy lets callers choose their address. Give your proxies' ranges, or their number.",
    );
  }
  if (value === false || value === 'false') return () => false;
  if (typeof value === 'number' || (typeof value === 'string' && /^\s*\d+\s*$/.test(value))) {
    const hops = readCount(value, 0, 100);
    return (_address, hop) => hop < hops;
  }
  const contains = readRanges(value);
  return (address) => contains(normaliseAddress(address) ?? '');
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
