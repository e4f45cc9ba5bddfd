import type { IncomingMessage } from 'node:http';
import type { HttpAdapterHost } from '@nestjs/core';
import proxyaddr from 'proxy-addr';
import { repliesByRequest } from '../transports/graphql.js';
import type { Trust } from '../transports/http/address-ranges.js';
import type { AdapterTrust } from '../transports/http/client-addresses.js';
import type { FastifyReply } from '../transports/http/response.js';
import type { Request } from '../transports/transport.js';

type Middleware = (request: unknown, response: unknown, next: () => void) => void;

/** A request that names a long line of strangers as its proxies, and the first of them. */
const STRANGERS = Array.from({ length: 20 }, (_, hop) => `203.0.113.${hop + 1}`);
const FORGED = {
  headers: { 'x-forwarded-for': STRANGERS.join() },
  socket: { remoteAddress: '127.0.0.1' },
};

/** What has to be learnt from Express and Fastify themselves. */
export class Adapter implements AdapterTrust {
  private probed: { setting: unknown; trustsEveryProxy: boolean } | undefined;
  private lateCors: Middleware | undefined;
  private watchesCors = false;

  constructor(private readonly host: HttpAdapterHost) {}

  /** Tried rather than read, as a function or a large number can mean the same as `true`. */
  get trustsEveryProxy(): boolean {
    const setting = this.expressTrust ?? this.host.httpAdapter;
    if (!this.probed || this.probed.setting !== setting) {
      this.probed = { setting, trustsEveryProxy: this.addressOf(FORGED) === STRANGERS[0] };
    }
    return this.probed.trustsEveryProxy;
  }

  addressOf(request: Request): string | undefined {
    const trust = this.expressTrust;
    if (trust) return proxyaddr(request as IncomingMessage, trust);
    // Fastify shows its `trustProxy` only through the `ip` of its own requests.
    const fastify = this.instanceOf<Record<symbol, { prototype: object }>>('fastify') ?? {};
    const key = Object.getOwnPropertySymbols(fastify).find(
      ({ description }) => description === 'fastify.Request',
    );
    const { socket } = request;
    if (!key) return socket?.remoteAddress;
    return Reflect.get(fastify[key]!.prototype, 'ip', { raw: request, socket }) as string;
  }

  /**
   * Express never shows an error to the CORS handler behind the middleware that raised it, and
   * `{ cors: true }` adds that handler last. This keeps a copy of any that is added from now on.
   */
  watchCors(): void {
    const { httpAdapter } = this.host;
    if (this.watchesCors || httpAdapter?.getType() !== 'express') return;
    this.watchesCors = true;
    // eslint-disable-next-line @typescript-eslint/unbound-method -- it is called on two objects
    const { enableCors } = httpAdapter;
    httpAdapter.enableCors = (options: unknown) => {
      enableCors.call({ use: (cors: Middleware) => (this.lateCors = cors) }, options);
      return enableCors.call(httpAdapter, options) as unknown;
    };
  }

  /** Lets GraphQL fields find their reply on Fastify. */
  linkReplies(): void {
    type Hook = (request: { raw: object }, reply: FastifyReply, done: () => void) => void;
    const fastify = this.instanceOf<{ addHook(name: string, hook: Hook): void }>('fastify');
    fastify?.addHook('preHandler', (request, reply, done) => {
      repliesByRequest.set(request.raw, reply);
      done();
    });
  }

  /** In middleware: the URL that this app will route by. Express takes off where both are mounted. */
  urlOf(request: object): string {
    const {
      baseUrl = '',
      url = '',
      originalUrl = url,
    } = request as Record<string, string | undefined>;
    const express = this.instanceOf<{ path(): string }>('express');
    if (!express) return originalUrl;
    const mountPath = express.path().replace(/\/$/, '');
    return baseUrl.startsWith(mountPath) ? baseUrl.slice(mountPath.length) + url : originalUrl;
  }

  /** Sets the headers of such a handler. */
  addCorsHeaders(request: unknown, response: unknown, next: () => void): void {
    if (this.lateCors) this.lateCors(request, response, next);
    else next();
  }

  private get expressTrust(): Trust | undefined {
    return this.instanceOf<{ get(name: string): Trust }>('express')?.get('trust proxy fn');
  }

  private instanceOf<T>(type: string): T | undefined {
    const { httpAdapter } = this.host;
    return httpAdapter?.getType() === type ? httpAdapter.getInstance<T>() : undefined;
  }
}
