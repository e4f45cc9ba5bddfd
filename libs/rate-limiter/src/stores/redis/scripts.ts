import { hash } from 'node:crypto';
import type { Limit } from '../../limits/limit.js';
import { oncePer } from '../../options/recent.js';
import { anyBatch } from './lua/general-script.js';
import { constantsOf, hasFastPath, plainScript } from './lua/plain-script.js';
import { opening } from './lua/replies.js';

/** Redis keeps every script that it is sent, so a process makes only so many. */
const MAX_PLAIN_SCRIPTS = 32;
/**
 * A Lua function has 250 registers. Each limit of a plain script keeps 8, and writing a record takes up to 31
 * more for each limit of its shape. So the largest script has 7 limits, of which 4 are in one shape.
 */
const MAX_LIMITS_IN_SCRIPT = 7;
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

/** The algorithms of some limits, without their names or sizes. Empty if no plain script can decide them. */
export const shapeOf = oncePer((limits: readonly Limit[]): string => {
  const isPlain = limits.length <= MAX_LIMITS_IN_SHAPE && limits.every(hasFastPath);
  return isPlain ? limits.flatMap((it) => Object.values(constantsOf(it))).join(' ') : '';
});

/** The script for a batch with these lists of limits, unless that would make too many scripts, or too large a one. */
export function plainScriptFor(lists: readonly (readonly Limit[])[]): PlainScript | undefined {
  const all = lists.map(shapeOf);
  // Sorted, so that the same shapes always come to the same script.
  const shapes = all.length === 1 ? all : [...new Set(all)].sort();
  const name = shapes.join();
  if (!plainScripts.has(name) && plainScripts.size < MAX_PLAIN_SCRIPTS) {
    const examples = shapes.map((shape) => lists[all.indexOf(shape)]!);
    if (examples.flat().length > MAX_LIMITS_IN_SCRIPT) return undefined;
    plainScripts.set(name, { ...scriptOf(plainScript(examples)), shapes });
  }
  return plainScripts.get(name);
}

export function scriptOf(lua: string): Script {
  return { lua, sha: hash('sha1', lua) };
}
