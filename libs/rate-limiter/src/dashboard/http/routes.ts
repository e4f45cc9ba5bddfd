import { unescape } from 'node:querystring';
import { isAction } from '../api/changes.js';
import type { Action } from '../api/views.js';

const ROUTE =
  /^(?:\/api\/(?:(status|policies|changes)|policies\/([^/?]+)(?:\/([a-z-]+))?))?\/?(?:\?(.*))?$/s;

/** What a URL asks for: a list, or a policy with perhaps one of its parts, or else the page. */
export interface Route {
  readonly list?: string;
  readonly policy?: string;
  readonly part?: 'top' | 'usage';
  readonly action?: Action;
  readonly query: URLSearchParams;
}

/** Reads what follows the dashboard's path. Undefined if it is none of the dashboard's URLs. */
export function routeOf(rest: string): Route | undefined {
  const [match, list, name, last, search] = ROUTE.exec(rest) ?? [];
  if (match === undefined) return undefined;
  const route = { list, policy: name && unescape(name), query: new URLSearchParams(search) };
  if (last === undefined || last === 'top' || last === 'usage') return { ...route, part: last };
  return isAction(last) ? { ...route, action: last } : undefined;
}
