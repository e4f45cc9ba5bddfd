// A `limits` function gives new objects on each call, and compiling them takes far longer than a decision.
// So results are looked up by value, in two steps. The first four results that recur, which are usually an
// app's plans, are compared field by field. Any other is spelled out as text and looked up by that.
import { Recent } from '../options/recent.js';
import { isBlank, isObject } from '../options/setting.js';
import { compileLimits, SCALE, type AmountOf } from './compile-limits.js';
import type { LimitSet } from './limit-set.js';

const MAX_SETS = 1000;
const MAX_COMMON = 4;

/**
 * Gives equal results of one policy's `limits` function the same set, which stores can cache on.
 * Results that differ only in their anchors and zones are equal, as each customer may have its own.
 */
export class LimitSetCache {
  private readonly recent = new Recent<LimitSet>(MAX_SETS);
  /** Copies of the first few results that recurred, which are quicker to compare with than to spell out. */
  private readonly common: { limits: unknown; set: LimitSet }[] = [];

  constructor(
    private readonly policy: string,
    private readonly process: string,
  ) {}

  /** Scaled limits keep room for a call of these amounts. */
  get(limits: unknown, amountOf: AmountOf): LimitSet {
    for (const known of this.common) if (isSame(limits, known.limits)) return known.set;
    let isNew = false;
    const compile = () => {
      isNew = true;
      return compileLimits(limits, this.policy, { amountOf, process: this.process });
    };
    const key = fingerprint(limits, amountOf);
    const set = key === undefined ? compile() : this.recent.get(key, compile);
    if (!isNew && this.common.length < MAX_COMMON && set.all.length === set.shown.length) {
      this.common.push({ limits: copyOf(limits), set });
    }
    return set;
  }
}

/** A member as far as a set depends on it: of an anchor or a zone, only that there is one. */
function memberOf(fields: Record<string, unknown>, field: string | number): unknown {
  return field === 'anchor' || field === 'timeZone' ? !isBlank(fields[field]) : fields[field];
}

/** Text that only equal plain data shares. JSON would take `NaN` for `null`, and miss getters. */
function fingerprint(value: unknown, amountOf: AmountOf, depth = 0): string | undefined {
  if (typeof value === 'string') return `${value.length}"${value}`;
  if (typeof value === 'bigint') return `${value}n`;
  if (value == null || typeof value === 'number' || typeof value === 'boolean') return `${value};`;
  if (depth > 3) return undefined;
  const isList = Array.isArray(value);
  if (!isList && !isPlain(value)) return undefined;
  const fields = value as Record<string, unknown> & { [SCALE]?: number };
  const room = fields[SCALE] && amountOf((fields.unit ?? undefined) as string | undefined);
  let text = isList ? '[' : room === undefined ? '{' : `{${fields[SCALE]}*${room}*`;
  for (const field of isList ? value.keys() : Object.keys(fields)) {
    const member = fingerprint(memberOf(fields, field), amountOf, depth + 1);
    if (member === undefined) return undefined;
    text += `${field}:${member}`;
  }
  return `${text}}`;
}

function copyOf(value: unknown): unknown {
  if (Array.isArray(value)) return Array.from(value, copyOf);
  if (!isObject(value)) return value;
  return Object.fromEntries(
    Object.keys(value).map((field) => [field, copyOf(memberOf(value, field))]),
  );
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
    if (!isSame(memberOf(fields, field), known[field]) || !(field in fields)) return false;
    count++;
  }
  return count === Object.keys(fields).length && fields[SCALE] === undefined;
}

function isPlain(value: unknown): boolean {
  const prototype = isObject(value) && (Object.getPrototypeOf(value) as object | null);
  if (prototype === Object.prototype) return true;
  // Another realm has an `Object.prototype` of its own.
  return prototype !== false && (prototype === null || Object.hasOwn(prototype, 'isPrototypeOf'));
}
