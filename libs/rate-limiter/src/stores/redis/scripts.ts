import { hash } from 'node:crypto';
import { algorithms } from '../../limits/algorithms/index.js';
import type { Limit } from '../../limits/limit.js';
import { call } from './lua/call.js';
import { GENERAL_SCRIPT } from './lua/general-script.js';
import { findReply } from './lua/replies.js';
import { fieldsOf, shapedScript } from './lua/plain-script.js';

/** Redis keeps every script that it is sent, so a process makes only so many, of so many shapes. */
const MAX_SCRIPTS = 32;
const MAX_SHAPES = 4;
const MAX_LIMITS = 4;
/** The longest list whose length MessagePack writes in one byte. */
const MAX_FIELDS = 15;

export interface Script {
  readonly lua: string;
  readonly sha: string;
}

export const generalScript = scriptOf(GENERAL_SCRIPT);
/** Asks what became of a batch. */
export const askingScript = scriptOf(call + findReply);

const scripts = new Map<string, Script>();
const shapes = new WeakMap<readonly Limit[], string>();

/** The algorithms of some limits, without their names or sizes. Empty if no script is shaped for such. */
export function shapeOf(limits: readonly Limit[]): string {
  let shape = shapes.get(limits);
  if (shape === undefined) {
    const isShaped = limits.length <= MAX_LIMITS && limits.every(liesInRecord);
    shape = isShaped ? limits.map(({ algorithm, segments }) => algorithm + segments).join() : '';
    shapes.set(limits, shape);
  }
  return shape;
}

/** The script for these shapes, each with some limits that have it, unless there would be too many. */
export function scriptFor(some: readonly (readonly Limit[])[]): Script | undefined {
  const name = some.length === 1 ? shapeOf(some[0]!) : some.map(shapeOf).join(' ');
  let script = scripts.get(name);
  if (!script && scripts.size < MAX_SCRIPTS && some.length <= MAX_SHAPES) {
    scripts.set(name, (script = scriptOf(shapedScript(some))));
  }
  return script;
}

function liesInRecord(limit: Limit): boolean {
  const { held, paced, rates, shortestPeriod, algorithm } = limit;
  return (
    !held &&
    !paced &&
    !rates &&
    !shortestPeriod &&
    !algorithms[algorithm].logged &&
    fieldsOf(limit) <= MAX_FIELDS
  );
}

export function scriptOf(lua: string): Script {
  return { lua, sha: hash('sha1', lua) };
}
