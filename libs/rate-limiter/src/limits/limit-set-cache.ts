import { isObject } from '../options/setting.js';
import { compileLimits, SCALE } from './compile-limits.js';
import type { LimitSet } from './limit-set.js';

const MAX_SETS = 1000;
const MAX_COMMON = 4;

/** Gives equal results of one policy's `limits` function the same set, which stores can cache on. */
export class LimitSetCache {
  /** Two generations: what was not used while the newer one filled up is forgotten. */
  private recent = new Map<string, LimitSet>();
  private older = new Map<string, LimitSet>();
  /** Copies of the first few results that recurred, which are quicker to compare with than to spell out. */
  private readonly common: { limits: unknown; set: LimitSet }[] = [];

  constructor(
    private readonly policy: string,
    private readonly process: string,
  ) {}

  /** Scaled limits keep room for `cost`. */
  get(limits: unknown, cost: number): LimitSet {
    for (const known of this.common) if (isSame(limits, known.limits)) return known.set;
    const key = fingerprint(limits, cost);
    let set = key === undefined ? undefined : this.recent.get(key);
    if (set) {
      const hasRoom = this.common.length < MAX_COMMON && set.all.length === set.shown.length;
      if (hasRoom) this.common.push({ limits: copyOf(limits), set });
      return set;
    }
    if (key !== undefined) set = this.older.get(key);
    set ??= compileLimits(limits, this.policy, { cost, process: this.process });
    if (this.recent.size >= MAX_SETS) {
      this.older = this.recent;
      this.recent = new Map();
    }
    if (key !== undefined) this.recent.set(key, set);
    return set;
  }
}

/** Text that only equal plain data shares. JSON would take `NaN` for `null`, and miss getters. */
function fingerprint(value: unknown, cost: number, depth = 0): string | undefined {
  if (typeof value === 'string') return `${value.length}"${value}`;
  if (value == null || typeof value === 'number' || typeof value === 'boolean') return `${value};`;
  if (depth > 3) return undefined;
  const isList = Array.isArray(value);
  if (!isList && !isPlain(value)) return undefined;
  const fields = value as Record<string, unknown> & { [SCALE]?: number };
  let text = isList ? '[' : fields[SCALE] === undefined ? '{' : `{${fields[SCALE]}*${cost}*`;
  for (const field of isList ? value.keys() : Object.keys(fields)) {
    const member = fingerprint(fields[field], cost, depth + 1);
    if (member === undefined) return undefined;
    text += `${field}:${member}`;
  }
  return `${text}}`;
}

function copyOf(value: unknown): unknown {
  if (Array.isArray(value)) return Array.from(value, copyOf);
  if (!isObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([field, each]) => [field, copyOf(each)]));
}

/** Whether a value equals a copy of plain data that has no scaled limit. */
function isSame(value: unknown, copy: unknown): boolean {
  if (typeof copy !== 'object' || copy === null) return value === copy;
  if (Array.isArray(copy)) {
    if (!Array.isArray(value) || value.length !== copy.length) return false;
    for (let at = 0; at < copy.length; at++) if (!isSame(value[at], copy[at])) return false;
    return true;
  }
  if (!isPlain(value)) return false;
  const fields = value as Record<string | symbol, unknown>;
  const known = copy as Record<string, unknown>;
  let count = 0;
  for (const field in known) {
    if (!isSame(fields[field], known[field]) || !(field in fields)) return false;
    count++;
  }
  return count === Object.keys(fields).length && fields[SCALE] === undefined;
}

function isPlain(value: unknown): boolean {
  const prototype = isObject(value) && (Object.getPrototypeOf(value) as object | null);
  if (prototype === Object.prototype) return true;
  return prototype !== false && (prototype === null || !Object.getPrototypeOf(prototype));
}
