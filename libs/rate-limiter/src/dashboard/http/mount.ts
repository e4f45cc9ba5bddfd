import type { IncomingMessage } from 'node:http';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import type { AbstractHttpAdapter } from '@nestjs/core';
import { Denial, type Visit } from './exchange.js';
import { routeOf } from './routes.js';
import type { Site } from './site.js';

const MAX_BODY = 65_536;

type Request = IncomingMessage & {
  url: string;
  method: string;
  raw?: IncomingMessage;
  body?: unknown;
};
type Handler = (request: Request, response: unknown) => void;

/** Serves the site from the adapter itself, so that no guard, interceptor or prefix of Nest's applies. */
export function mount(adapter: AbstractHttpAdapter, site: Site): void {
  const serve = (request: Request, response: unknown, rest: string) => {
    const visit: Visit = {
      request,
      method: request.method,
      rest,
      readBody: () => readBody(request),
    };
    void site.answer(visit).then(({ status, headers, body }) => {
      // Middleware that times requests out may have answered meanwhile.
      if (adapter.isHeadersSent(response)) return;
      for (const [name, value] of Object.entries(headers)) adapter.setHeader(response, name, value);
      adapter.reply(response, body, status);
    });
  };

  const { path } = site;
  if (adapter.getType() === 'fastify') {
    const fastify = adapter.getInstance<{ all(route: string, handler: Handler): void }>();
    for (const route of [path, `${path}/*`]) {
      fastify.all(route, (request, reply) => serve(request, reply, request.url.slice(path.length)));
    }
    return;
  }
  // The app may have routes of its own below the path.
  adapter.use(path, (request: Request, response: unknown, next: () => void) =>
    routeOf(request.url) ? serve(request, response, request.url) : next(),
  );
}

/** An app may have turned Nest's body parser off, or have one that keeps the bytes. */
async function readBody(request: Request): Promise<unknown> {
  const { headers, body } = request;
  if (!/^application\/json\b/i.test(headers['content-type'] ?? '')) {
    throw new Denial(415, 'Send JSON, with Content-Type: application/json.');
  }
  if (Number(headers['content-length']) > MAX_BODY) throw new Denial(413, 'The body is too large.');
  const isUnread = body === undefined || body instanceof Readable;
  if (!isUnread && !Buffer.isBuffer(body) && typeof body !== 'string') return body;
  if (isUnread && !headers['content-length']) throw new Denial(411, 'Send a Content-Length.');
  try {
    return JSON.parse(isUnread ? await text(body ?? request.raw ?? request) : body.toString());
  } catch {
    throw new Denial(400, 'The body is not JSON.');
  }
}
