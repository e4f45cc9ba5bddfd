import { isIPv4, isIPv6 } from 'node:net';
import ipaddr from 'ipaddr.js';
import { keepingRecent } from '../../options/recent.js';

const MAX_LENGTH = 100;
const MAPPED = '::ffff:';
const WITH_PORT = /^(?:\[(.+)\](?::\d+)?|([\d.]+):\d+)$/;

/** By prefix. Reading IPv6 takes longer than all the rest of a decision. */
const readers: Record<number, (text: string) => string | undefined> = {};

/**
 * The one spelling of a client's address: no port or zone, IPv4 unwrapped from IPv6, and other
 * IPv6 cut to its network. Undefined if the text is not an address.
 */
export function normaliseAddress(text: unknown, ipv6Prefix = 128): string | undefined {
  if (typeof text !== 'string' || text.length > MAX_LENGTH) return undefined;
  // Nearly every request comes in one of these two forms.
  const plain = text.startsWith(MAPPED) ? text.slice(MAPPED.length) : text;
  if (isIPv4(plain)) return plain;
  return (readers[ipv6Prefix] ??= keepingRecent((other) => readAddress(other, ipv6Prefix)))(text);
}

function readAddress(text: string, ipv6Prefix: number): string | undefined {
  const trimmed = text.trim();
  const match = WITH_PORT.exec(trimmed);
  let host = (match?.[1] ?? match?.[2] ?? trimmed).replace(/%.*/s, '');
  if (isIPv4(host)) return host;
  // Some proxies add a port to IPv6 without brackets.
  if (!isIPv6(host)) host = host.replace(/:\d{1,5}$/, '');
  if (!isIPv6(host)) return undefined;

  const address = ipaddr.IPv6.parse(host);
  if (address.isIPv4MappedAddress() || isNat64(address.parts)) {
    return address.toByteArray().slice(12).join('.');
  }
  const network = address.parts.map((part, index) => {
    const dropped = Math.min(16, Math.max(0, (index + 1) * 16 - ipv6Prefix));
    return (part >> dropped) << dropped;
  });
  return new ipaddr.IPv6(network).toRFC5952String();
}

/** What an address that is in its one spelling already is counted as. */
export function networkOf(address: string, ipv6Prefix: number): string {
  return address.includes(':') ? normaliseAddress(address, ipv6Prefix)! : address;
}

function isNat64([first, second, ...rest]: number[]): boolean {
  return first === 0x64 && second === 0xff9b && rest.slice(0, 4).every((part) => part === 0);
}
