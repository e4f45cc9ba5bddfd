import { randomInt } from 'node:crypto';
import { ownCopy } from '../../options/recent.js';

const SEED = randomInt(2 ** 32) | 0;
const MIN_SLOTS = 8;

let lastKey: string | undefined;
let lastHash = 0;

/** One call looks its key up in several tables, and a flood repeats one key, so the last hash is kept. */
export function hashOf(key: string): number {
  if (key !== lastKey) lastHash = computeHash((lastKey = key));
  return lastHash;
}

/** Jenkins's one-at-a-time hash. The random seed keeps callers from choosing keys that collide. */
function computeHash(key: string): number {
  let hash = SEED;
  for (let at = 0; at < key.length; at++) {
    hash = Math.imul(hash + key.charCodeAt(at), 1025);
    hash ^= hash >>> 6;
  }
  hash = Math.imul(hash, 9);
  return Math.imul(hash ^ (hash >>> 11), 32_769);
}

/**
 * Gives each key its row number, from 1 and with no gaps. This hash table does a `Map`'s job with about
 * half the cache misses, which are most of a decision's cost once there are many keys.
 */
export class KeyIndex {
  private readonly keys = [''];
  /** Pairs of a hash and its key's number, by linear probing. Number 0 marks a free slot. */
  private slots = new Int32Array(2 * MIN_SLOTS);

  get size(): number {
    return this.keys.length - 1;
  }

  /** The key's number, or 0. */
  find(key: string, hash: number): number {
    return this.slots[this.slotOf(key, hash) + 1]!;
  }

  add(key: string, hash: number): number {
    if (this.keys.length * 3 > this.slots.length) this.resize(this.slots.length * 2);
    const number = this.keys.push(ownCopy(key)) - 1;
    this.place(hash, number);
    return number;
  }

  /** Removes a key. The last key takes its number. */
  remove(number: number): void {
    const { keys } = this;
    const key = keys[number]!;
    const last = keys.at(-1)!;
    this.vacate(this.slotOf(key, computeHash(key)));
    if (last !== key) this.slots[this.slotOf(last, computeHash(last)) + 1] = number;
    keys[number] = last;
    keys.pop();
    if ((keys.length + MIN_SLOTS) * 16 < this.slots.length) this.resize(this.slots.length / 4);
  }

  /** The slot that holds the key, or else the free one at which the search ends. */
  private slotOf(key: string, hash: number): number {
    const { slots, keys } = this;
    const mask = slots.length - 2;
    for (let slot = hash & mask; ; slot = (slot + 2) & mask) {
      const number = slots[slot + 1]!;
      if (number === 0 || (slots[slot] === hash && keys[number] === key)) return slot;
    }
  }

  private place(hash: number, number: number): void {
    const { slots } = this;
    const mask = slots.length - 2;
    let slot = hash & mask;
    while (slots[slot + 1] !== 0) slot = (slot + 2) & mask;
    slots[slot] = hash;
    slots[slot + 1] = number;
  }

  /** Frees a slot, and moves back the entries after it that a search would no longer reach. */
  private vacate(free: number): void {
    const { slots } = this;
    const mask = slots.length - 2;
    for (let slot = (free + 2) & mask; slots[slot + 1] !== 0; slot = (slot + 2) & mask) {
      const home = slots[slot]! & mask;
      if (((slot - home) & mask) < ((slot - free) & mask)) continue;
      slots[free] = slots[slot]!;
      slots[free + 1] = slots[slot + 1]!;
      free = slot;
    }
    slots[free + 1] = 0;
  }

  private resize(length: number): void {
    const old = this.slots;
    this.slots = new Int32Array(length);
    for (let slot = 0; slot < old.length; slot += 2) {
      if (old[slot + 1] !== 0) this.place(old[slot]!, old[slot + 1]!);
    }
  }
}
