import type { IncomingMessage } from 'node:http';
import proxyaddr from 'proxy-addr';
import { normaliseAddress } from '../../engine/address.js';
import type { Reporter } from '../../engine/reporter.js';
import type { Request } from '../transport.js';
import type { Trust } from './address-ranges.js';

export interface AddressSettings {
  readonly trustedProxies: Trust | undefined;
  readonly ipv6Prefix: number;
  readonly isExempt: ((address: string) => boolean) | undefined;
}

/** Finds who a request is from: by `trustedProxies` if that is set, else as the adapter does. */
export class ClientAddresses {
  constructor(
    private readonly settings: AddressSettings,
    private readonly reporter: Reporter,
    private readonly expressSetting: (name: string) => unknown,
  ) {}

  /** A proxy that forwards junk is itself the client. */
  of(request: Request, ipv6Prefix = this.settings.ipv6Prefix): string | undefined {
    return (
      normaliseAddress(this.reported(request), ipv6Prefix) ??
      normaliseAddress(request.socket?.remoteAddress, ipv6Prefix)
    );
  }

  isExempt(request: Request): boolean {
    const { isExempt, trustedProxies } = this.settings;
    if (!isExempt) return false;
    const reported = this.reported(request);
    const address = normaliseAddress(reported);
    if (address === undefined || !isExempt(address)) return false;
    if (trustedProxies || reported === request.socket?.remoteAddress) return true;
    const expressTrust = this.expressSetting('trust proxy');
    if (expressTrust !== undefined) return expressTrust !== true;
    // Fastify doesn't tell if it trusts every hop. Only the last entry is sure to be a proxy's word.
    return (
      normaliseAddress(String(request.headers['x-forwarded-for']).split(',').at(-1)) === address
    );
  }

  private reported(request: Request): string | undefined {
    const { trustedProxies } = this.settings;
    const isForwarded = request.headers['x-forwarded-for'] !== undefined;
    if (!isForwarded) {
      return (trustedProxies ? undefined : request.ip) ?? request.socket?.remoteAddress;
    }
    if (trustedProxies) {
      return request.socket && proxyaddr(request as IncomingMessage, trustedProxies);
    }

    const address = request.ip ?? this.askExpress(request);
    if (address === request.socket?.remoteAddress) {
      this.reporter.advise(
        'Requests carry X-Forwarded-For from a proxy that is not trusted, so all its clients ' +
          'share one limit. If the proxy is yours, set "trustedProxies" to its address ranges.',
      );
    } else if (this.expressSetting('trust proxy') === true) {
      this.reporter.advise(
        'Express trusts every proxy, so callers can choose their address. Set "trustedProxies".',
      );
    }
    return address;
  }

  /** A socket's handshake never passes through the adapter, and so has no `ip`. */
  private askExpress(request: Request): string | undefined {
    const trust = this.expressSetting('trust proxy fn') as Trust | undefined;
    return trust && request.socket
      ? proxyaddr(request as IncomingMessage, trust)
      : request.socket?.remoteAddress;
  }
}
