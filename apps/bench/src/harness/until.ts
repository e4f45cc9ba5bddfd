import { setTimeout as sleep } from 'node:timers/promises';

/** Polls a condition, and says whether it came true in time. */
export async function until(condition: () => Promise<boolean>, ms = 10_000): Promise<boolean> {
  const deadline = performance.now() + ms;
  while (!(await condition())) {
    if (performance.now() > deadline) return false;
    await sleep(50);
  }
  return true;
}
