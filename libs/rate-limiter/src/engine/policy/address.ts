import { isIPv4, isIPv6 } from 'node:net';
import ipaddr from 'ipaddr.js';
import { keepingRecent } from '../../options/recent.js';
import { SettingError, show } from '../../options/setting.js';

const MAX_LENGTH = 100;
const MAPPED = '::ffff:';
const WITH_PORT = /^(?:\[(.+)\](?::\d+)?|([\d.]+):\d+)$/;
/** Text that is surely meant as an address, or as several: `203.0.113`, `10.0.*`, `10.0.0.0/8`, `2001:db8:1`. */
const LIKE_IPV4 =
  /^\d{1,4}(\.[\d*x]*){2,}([-/,:\s][-\d./,:\s]*)?$|^\d{1,3}(\.\d{1,3})?(\.\*|\/\d\d?)$/i;
const LIKE_IPV6 = /^\[?(?=.*::|[\da-f]{4}:|.*\/)[\da-f]{0,4}(:[\da-f.*]*){2,}\]?(\/\d+)?$/i;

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

/** A key for a policy by address. Services may use any text as a key, but a near miss is a mistake. */
export function readTypedAddress(text: string): string {
  const address = normaliseAddress(text);
  if (address !== undefined) return address;
  const trimmed = text.trim();
  if (text.length > MAX_LENGTH || !(LIKE_IPV4.test(trimmed) || LIKE_IPV6.test(trimmed))) {
    return text;
  }
  throw new SettingError(
    `${show(text)} is not one address, so no caller is counted under it. Give a whole address, such ` +
      'as "203.0.113.7": a range is no key, but any address of an IPv6 network stands for all of it.',
  );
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
