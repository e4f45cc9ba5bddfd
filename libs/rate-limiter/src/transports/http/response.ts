import type { ServerResponse } from 'node:http';

export type NodeResponse = ServerResponse & { raw?: undefined };

export interface FastifyReply {
  raw: ServerResponse;
  header(name: string, value: string): unknown;
  removeHeader(name: string): unknown;
}

/** A response of Express, Fastify or Node itself. */
export type HttpResponse = NodeResponse | FastifyReply;

export function setHeader(response: HttpResponse, name: string, value: string): void {
  if (response.raw) response.header(name, value);
  else if (!response.headersSent) response.setHeader(name, value);
}

export function removeHeader(response: HttpResponse, name: string): void {
  // What the middleware has set is on Node's response, where Fastify doesn't look.
  if (response.raw) response.removeHeader(name);
  const node = response.raw ?? response;
  if (!node.headersSent) node.removeHeader(name);
}
