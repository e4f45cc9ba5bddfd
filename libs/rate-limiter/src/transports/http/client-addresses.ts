// A caller can write anything into `X-Forwarded-For`, so an entry counts only if a trusted proxy added it. The
// search starts at the socket's peer, and takes one entry off the end of the header for each trusted hop.
// With `trustedProxies: 1` and `X-Forwarded-For: 6.6.6.6, 203.0.113.7`, the client is 203.0.113.7.
//
// If the settings are wrong, all visitors count as their proxy and share one limit. A request that looks like
// that gets a `ProxyFault`, whose fix is logged once. The request is still counted by the address that was found.
import { networkOf, normaliseAddress } from '../../engine/policy/address.js';
import type { Reporter } from '../../engine/report/reporter.js';
import { SettingError } from '../../options/setting.js';
import type { Request } from '../transport.js';
import type { Trust } from './address-ranges.js';
import { entriesOf, FORWARDED_FOR } from './forwarding-headers.js';
import {
  describeFault,
  headerNamingAnother,
  headerShowingProxy,
  type ProxyFault,
} from './proxy-warnings.js';

export interface AddressSettings {
  readonly trustedProxies: Trust | undefined;
  readonly clientIpHeader: string | undefined;
  readonly ipv6Prefix: number;
  readonly isExempt: ((address: string) => boolean) | undefined;
}

/** The proxies that Express or Fastify itself was told to trust. */
export interface AdapterTrust {
  readonly trustsEveryProxy: boolean;
  /** For a request that never passed through the adapter, such as a socket's handshake. */
  addressOf(request: Request): string | undefined;
}

/** The whole address that a request counts as, and what is wrong if that is a proxy's. */
interface Client {
  readonly address: string | undefined;
  readonly fault?: ProxyFault;
}

/** Finds who a request is from: by `trustedProxies` if that is set, else as the adapter does. */
export class ClientAddresses {
  private readonly header: string;

  constructor(
    private readonly settings: AddressSettings,
    private readonly reporter: Reporter,
    private readonly adapter: AdapterTrust,
  ) {
    this.header = settings.clientIpHeader ?? FORWARDED_FOR;
  }

  of(request: Request, ipv6Prefix = this.settings.ipv6Prefix): string | undefined {
    const { address, fault } = this.find(request);
    if (fault) this.reporter.advise(describeFault(fault));
    return address && networkOf(address, ipv6Prefix);
  }

  isExempt(request: Request): boolean {
    const { address, fault } = this.find(request);
    if (address === undefined || !this.settings.isExempt?.(address)) return false;
    // If a trusted proxy forwards for a client that we can't name, the proxy's own exemption must not cover
    // that client. A peer that is not trusted is exempt whatever headers it sends.
    if (fault && fault.cause !== 'untrusted' && fault.cause !== 'outerProxy') return false;
    if (fault) this.reporter.advise(describeFault(fault));
    return true;
  }

  /** Throws if callers could choose the address that a policy counts them by. */
  checkTrust(): void {
    if (this.settings.trustedProxies || !this.adapter.trustsEveryProxy) return;
    throw new SettingError(
      'it counts by address, but the adapter trusts every proxy (Express\'s "trust proxy" or ' +
        'Fastify\'s "trustProxy"), so callers could choose theirs. Give RateLimiterModule ' +
        '"trustedProxies": your proxies\' address ranges, or their number, such as 1.',
    );
  }

  private find(original: Request): Client {
    const { header } = this;
    // Each read of a request of Express's is slow, as no two have the same shape.
    const request = { headers: original.headers, socket: original.socket };
    const peer = request.socket?.remoteAddress;
    const { trustedProxies } = this.settings;
    const isForwarded = request.headers[header] !== undefined;
    if (isForwarded && !trustedProxies && this.adapter.trustsEveryProxy) {
      return this.peerOf(request, 'trustsEveryProxy');
    }
    const named = trustedProxies
      ? this.walk(request, trustedProxies)
      : (original.ip ?? (isForwarded && request.socket ? this.adapter.addressOf(original) : peer));
    if (named === peer) return this.peerOf(request);
    const address = normaliseAddress(named);
    if (address === undefined) return this.peerOf(request, 'unreadable');
    const witness = headerShowingProxy(request, address, header);
    return witness ? { address, fault: { cause: 'outerProxy', header: witness } } : { address };
  }

  /** The last entry that no trusted proxy accounts for. */
  private walk(request: Request, trust: Trust): string | undefined {
    let named = request.socket?.remoteAddress;
    const entries = entriesOf(request, this.header);
    for (let hop = 0; entries.length > 0 && trust(named, hop); hop++) named = entries.pop();
    return named;
  }

  /** The peer as the client, which is a fault if it forwards for someone else. */
  private peerOf(request: Request, cause?: ProxyFault['cause']): Client {
    const address = normaliseAddress(request.socket?.remoteAddress);
    if (address === undefined) return { address };
    // A known cause holds whatever the headers say, as a visitor can write the proxy's own address there.
    if (cause) return { address, fault: { cause, header: this.header } };
    const header = headerNamingAnother(request, address, this.header);
    if (header === undefined) return { address };
    const isTrusted = this.settings.trustedProxies?.(address, 0);
    // A trusted proxy that names its own address has another on the same host in front of it.
    const ofTrusted = header === this.header ? 'outerProxy' : 'otherHeader';
    return { address, fault: { cause: isTrusted ? ofTrusted : 'untrusted', header } };
  }
}
