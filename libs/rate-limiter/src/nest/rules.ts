import { isRegExp } from 'node:util/types';
import { RequestMethod } from '@nestjs/common';
import { expected, oneOf, optional, readOptions, required, within } from '../limits/setting.js';

export interface Rule {
  /** Such as `POST /login`: it names the rule in messages, and its inline policy. */
  readonly label: string;
  readonly policy: unknown;
  matches(method: string, paths: readonly string[]): boolean;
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
    matches: (method, paths) =>
      (only === 'ALL' || method === 'ALL' || method === only) && paths.some(matchesPath),
  };
}

function readPath(value: unknown): (path: string) => boolean {
  // Unlike `test`, `search` keeps no state between calls.
  if (isRegExp(value)) return (path) => path.search(value) >= 0;
  if (typeof value !== 'string' || value.trim() === '') {
    throw expected('a route pattern such as "/users/:id" or "/admin/*", or a RegExp', value);
  }
  const pattern = segmentsOf(value);
  return (path) => {
    const segments = segmentsOf(path);
    const takesTheRest = pattern.at(-1) === '*';
    const fixed = takesTheRest ? pattern.slice(0, -1) : pattern;
    if (takesTheRest ? segments.length < fixed.length : segments.length !== fixed.length) {
      return false;
    }
    return fixed.every((segment, at) => segment === '*' || segment === segments[at]);
  };
}

/** Case, stray slashes and the names of parameters and wildcards make no difference. */
function segmentsOf(pattern: string): string[] {
  const segments = pattern.trim().toLowerCase().split('/').filter(Boolean);
  return segments.map((segment) =>
    /^\{?\*+\w*\}?$/.test(segment) ? '*' : segment.replace(/:\w+/g, ':'),
  );
}
