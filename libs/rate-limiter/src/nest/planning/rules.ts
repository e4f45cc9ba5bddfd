import { isRegExp } from 'node:util/types';
import { RequestMethod } from '@nestjs/common';
import type { RouteMatcher } from '../../engine/policy/applied-policy.js';
import { expected, oneOf, optional, readOptions, required, within } from '../../options/setting.js';
import { cameBy, matches, segmentsOf, type Mounting } from './route-patterns.js';

export interface Rule {
  /** Such as `POST /login`. It is the rule's name in messages, and the name of its inline policy. */
  readonly label: string;
  readonly policy: unknown;
  /** Which requests of a route the rule is for: all, none, or those that a matcher picks. */
  match(route: Route, mounting: () => Mounting): boolean | RouteMatcher;
}

interface Route {
  readonly method: string;
  readonly paths: readonly string[];
}

const readMethod = oneOf(...Object.keys(RequestMethod).filter((key) => /^[A-Z]/.test(key)));

export function readRules(value: unknown): Rule[] {
  if (!Array.isArray(value)) throw expected('a list of { path, method?, policy }', value);
  return value.map((rule, index) => within(`rule ${index + 1}`, () => readRule(rule)));
}

function readRule(value: unknown): Rule {
  const rule = readOptions(value, ['path', 'method', 'policy']);
  const matchesPath = required(rule, 'path', readPath);
  const only = optional(rule, 'method', readMethod) ?? 'ALL';
  return {
    label: `${only} ${String(rule.path)}`,
    policy: rule.policy,
    match(route, mounting) {
      const paths = route.paths.filter(matchesPath);
      const takesAllMethods = only === 'ALL' || only === route.method;
      const takesAllPaths = paths.length === route.paths.length;
      if (paths.length === 0 || !(takesAllMethods || serves(route.method, only))) return false;
      if (takesAllMethods && takesAllPaths) return true;
      return {
        paths,
        includes: (request) =>
          (takesAllMethods || serves(only, request.method)) &&
          (takesAllPaths || cameBy(paths, request, route.paths, mounting())),
      };
    },
  };
}

/** Whether a route's or a rule's method takes a request. A GET takes HEAD too, as the same handler runs. */
function serves(method: string, requested: string | undefined): boolean {
  return method === 'ALL' || method === requested || (method === 'GET' && requested === 'HEAD');
}

function readPath(value: unknown): (path: string) => boolean {
  // With a `g` flag, `test` would carry on from its last match and miss every other route.
  if (isRegExp(value)) return (path) => path.search(value) >= 0;
  if (typeof value !== 'string' || value.trim() === '') {
    throw expected('a route pattern such as "/users/:id" or "/admin/*", or a RegExp', value);
  }
  const pattern = segmentsOf(value);
  return (path) => matches(pattern, segmentsOf(path));
}
