import { normaliseAddress } from '../../engine/policy/address.js';
import type { Request } from '../transport.js';
import { readRanges } from './address-ranges.js';
import { entriesOf, FORWARDED_FOR } from './forwarding-headers.js';

/** Headers in which a CDN names the visitor, whatever other proxies follow it. */
const CDN_HEADERS = ['cf-connecting-ip', 'true-client-ip', 'fly-client-ip'];
const ADDRESS_HEADERS = [FORWARDED_FOR, 'forwarded', 'x-real-ip', ...CDN_HEADERS];

const isPrivate = readRanges('loopback, linklocal, uniquelocal, 100.64.0.0/10');

const FIXES = {
  untrusted: (header: string) =>
    `requests carry ${header}, but from a peer that is not trusted. If it is your proxy, set ` +
    `"trustedProxies" to its address range, or to 1${header === FORWARDED_FOR ? '' : `, and "clientIpHeader" to "${header}"`}.`,
  otherHeader: (header: string) =>
    `it names them in ${header}, which is not the header that is read. Set "clientIpHeader" to "${header}".`,
  unreadable: (header: string) =>
    `the value in ${header} can't be read as an address. Check what the proxy writes there.`,
  outerProxy: (header: string) =>
    `${header} shows a further proxy. If it is yours, add it to "trustedProxies"${header === FORWARDED_FOR ? '' : `, or set "clientIpHeader" to "${header}"`}.`,
  trustsEveryProxy: () =>
    'the adapter trusts every proxy, which would let callers choose their address. Set "trustedProxies".',
};

/** Why visitors are being counted as their proxy. */
export interface ProxyFault {
  readonly cause: keyof typeof FIXES;
  readonly header: string;
}

/** It quotes no address, and nothing that a caller wrote. */
export function describeFault({ cause, header }: ProxyFault): string {
  return `Visitors are counted as their proxy, and share one limit: ${FIXES[cause](header)}`;
}

/** The first header that shows a request to be from someone other than its peer. */
export function headerNamingAnother(request: Request, peer: string, read: string) {
  let found: string | undefined;
  for (const header of read === FORWARDED_FOR ? ADDRESS_HEADERS : [read, ...ADDRESS_HEADERS]) {
    if (request.headers[header] === undefined) continue;
    const addresses = addressesIn(request, header);
    if (addresses[0] === peer) continue;
    // Some gateways pass the client on as the peer, and append it to what the client wrote.
    if (addresses.includes(peer) && !isPrivate(peer)) return undefined;
    found ??= header;
  }
  return found;
}

/** The header that shows a forwarded address to be a further proxy's, if one does. */
export function headerShowingProxy(request: Request, address: string, read: string) {
  if (CDN_HEADERS.includes(read)) return undefined;
  const cdn = CDN_HEADERS.find((header) => request.headers[header] !== undefined);
  if (cdn) return addressesIn(request, cdn)[0] === address ? undefined : cdn;
  const chain = read === 'forwarded' ? read : FORWARDED_FOR;
  if (!request.headers[chain]?.includes(',')) return undefined;
  const addresses = addressesIn(request, chain);
  return addresses[addresses.lastIndexOf(address) - 1] && isPrivate(address) ? chain : undefined;
}

function addressesIn(request: Request, header: string): (string | undefined)[] {
  return entriesOf(request, header).map((entry) => normaliseAddress(entry));
}
