import { setTimeout } from 'node:timers/promises';

/** Waits for something that happens in real time, and gives the condition's value. */
export async function until(condition, timeoutMs = 20_000) {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    const value = await condition();
    if (value) return value;
    if (performance.now() > deadline) throw new Error(`Gave up waiting for ${condition}`);
    await setTimeout(5);
  }
}

/** A promise that a test opens when it likes. `entered` counts those who came to wait for it. */
export function gate() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  const self = { open, entered: 0, pass: () => (self.entered++, opened) };
  return self;
}
