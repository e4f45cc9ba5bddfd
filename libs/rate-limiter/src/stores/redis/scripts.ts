import { hash } from 'node:crypto';
import type { Limit } from '../../limits/limit.js';
import { anyBatch } from './lua/general-script.js';
import { constantsOf, hasFastPath, plainScript } from './lua/plain-script.js';
import { opening } from './lua/replies.js';

/** Redis keeps every script that it is sent, so a process makes only so many. */
const MAX_PLAIN_SCRIPTS = 32;
/** Each limit of a plain script keeps 8 of the 200 locals that Lua allows. */
const MAX_SHAPES_IN_SCRIPT = 4;
const MAX_LIMITS_IN_SHAPE = 4;

export interface Script {
  readonly lua: string;
  readonly sha: string;
}

interface PlainScript extends Script {
  /** The shapes that the script has code for. A visit names one by its index here. */
  readonly shapes: readonly string[];
}

export const generalScript = scriptOf(opening + anyBatch);
/** Asks what became of a batch. */
export const askingScript = scriptOf(opening);

const plainScripts = new Map<string, PlainScript>();
const knownShapes = new WeakMap<readonly Limit[], string>();

/** The algorithms of some limits, without their names or sizes. Empty if no plain script can decide them. */
export function shapeOf(limits: readonly Limit[]): string {
  let shape = knownShapes.get(limits);
  if (shape === undefined) {
    const isPlain = limits.length <= MAX_LIMITS_IN_SHAPE && limits.every(hasFastPath);
    shape =
      isPlain && limits.length > 0
        ? limits.flatMap((it) => Object.values(constantsOf(it))).join(' ')
        : '';
    knownShapes.set(limits, shape);
  }
  return shape;
}

/** The script for a batch with these lists of limits, unless that would make too many scripts or shapes. */
export function plainScriptFor(lists: readonly (readonly Limit[])[]): PlainScript | undefined {
  const all = lists.map(shapeOf);
  // Sorted, so that the same shapes always come to the same script.
  const shapes = all.length === 1 ? all : [...new Set(all)].sort();
  const name = shapes.length === 1 ? shapes[0]! : shapes.join();
  const hasRoom = plainScripts.size < MAX_PLAIN_SCRIPTS && shapes.length <= MAX_SHAPES_IN_SCRIPT;
  if (hasRoom && !plainScripts.has(name)) {
    const lua = plainScript(shapes.map((shape) => lists[all.indexOf(shape)]!));
    plainScripts.set(name, { ...scriptOf(lua), shapes });
  }
  return plainScripts.get(name);
}

export function scriptOf(lua: string): Script {
  return { lua, sha: hash('sha1', lua) };
}
