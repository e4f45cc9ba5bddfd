// Floods a memory store at its default cap with distinct keys, while the dashboard counts them.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { MemoryStore } from 'nestjs-sluice';
import { admits } from '../contenders/contender.js';
import { sluiceOn } from '../contenders/sluice.js';
import { address } from '../harness/addresses.js';
import { serve } from '../harness/child.js';
import { liveBytes } from '../harness/heap.js';

async function flood(keys: number) {
  const store = new MemoryStore();
  const limiter = await sluiceOn(store, { limit: 1, hasDashboard: true });
  const offender = address(0);
  await admits(limiter, offender);
  await admits(limiter, offender);

  const bytesAtEachMillion: number[] = [];
  let admitted = 0;
  let mostKept = 0;
  for (let n = 1; n <= keys; n++) {
    if (await admits(limiter, address(n))) admitted++;
    mostKept = Math.max(mostKept, store.size);
    if (n % 1000 === 0) await nextTurn();
    if (n % 1_000_000 === 0) bytesAtEachMillion.push(liveBytes());
  }
  const offenderGotIn = await admits(limiter, offender);
  return { admitted, mostKept, bytesAtEachMillion, offenderGotIn };
}

const api = { flood };
export type FloodApi = typeof api;
serve(api);
