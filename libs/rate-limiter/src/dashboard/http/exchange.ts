import type { IncomingHttpHeaders } from 'node:http';

/** A request to the dashboard, on either adapter. */
export interface Visit {
  /** The adapter's own. */
  readonly request: { readonly headers: IncomingHttpHeaders };
  readonly method: string;
  /** What follows the dashboard's path, with the query. */
  readonly rest: string;
  readBody(): Promise<unknown>;
}

export interface Reply {
  readonly status: number;
  readonly headers: Record<string, string>;
  readonly body: string;
}

export function json(value: unknown, status = 200, headers: Reply['headers'] = {}): Reply {
  const body = JSON.stringify(value);
  return {
    status,
    headers: { 'Content-Type': 'application/json; charset=utf-8', ...headers },
    body,
  };
}

/** Ends a visit with a status and a message. */
export class Denial extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly headers: Reply['headers'] = {},
  ) {
    super(message);
  }
}
