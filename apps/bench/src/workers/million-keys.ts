// Measures what a million keys cost one contender: in memory, and in event-loop stalls.
import assert from 'node:assert/strict';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { MemoryStore } from 'nestjs-sluice';
import { admits, type Algorithm, type Contender } from '../contenders/contender.js';
import { createContender, type ContenderName } from '../contenders/index.js';
import { sluiceOn } from '../contenders/sluice.js';
import { address } from '../harness/addresses.js';
import { serve } from '../harness/child.js';
import { liveBytes } from '../harness/heap.js';

const KEYS = 1_000_000;

/** Only the contender keeps the key strings, so they count toward its size. No timer runs. */
async function admitNew(contender: Contender, from: number, count: number): Promise<void> {
  for (let n = from; n < from + count; n++) assert(await admits(contender, address(n)));
}

async function bytesPerKey(name: ContenderName, algorithm?: Algorithm): Promise<number> {
  const contender = await createContender(name, { limit: 1, algorithm });
  const before = liveBytes();
  await admitNew(contender, 0, KEYS);
  const bytes = liveBytes() - before;
  for (let n = 0; n < KEYS; n += 997) {
    assert(!(await admits(contender, address(n))), `${name} forgot a key`);
  }
  return bytes / KEYS;
}

/** The worst case for the sweep: it finds every key expired at once. */
async function sweepStall(): Promise<number> {
  const windowMs = 600;
  const store = new MemoryStore();
  await admitNew(await sluiceOn(store, { limit: 1, windows: [windowMs] }), 0, KEYS);
  liveBytes();
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, windowMs);
  assert.equal(store.size, KEYS);
  const deadline = performance.now() + 60_000;
  return longestGap(() => {
    assert(performance.now() < deadline, 'the sweep left expired keys behind');
    return store.size > 0;
  });
}

/** Half a million new keys reach a full store, a hundred in each turn of the loop. */
async function evictionStall(): Promise<number> {
  const store = new MemoryStore();
  const contender = await sluiceOn(store, { limit: 1 });
  await admitNew(contender, 0, KEYS);
  liveBytes();
  let seen = KEYS;
  return longestGap(async () => {
    await admitNew(contender, seen, 100);
    assert(store.size <= KEYS && store.size > 0.9 * KEYS, 'the store should stay at its cap');
    return (seen += 100) < 1.5 * KEYS;
  });
}

/** The longest turn of the event loop, garbage collection included, until `step` gives false. */
async function longestGap(step: () => boolean | Promise<boolean>): Promise<number> {
  let longest = 0;
  let last = performance.now();
  for (let goesOn = true; goesOn;) {
    goesOn = await step();
    await nextTurn();
    const now = performance.now();
    longest = Math.max(longest, now - last);
    last = now;
  }
  return longest;
}

const api = { bytesPerKey, sweepStall, evictionStall };
export type MillionKeysApi = typeof api;
serve(api);
