import { adaptive, concurrency, fixedWindow, tokenBucket } from 'nestjs-sluice';
import { startLimiter } from '../support/app.js';
import { passes } from '../support/calls.js';

async function start(limits, floor, signal) {
  const { limiter, clock } = await startLimiter({ limits: adaptive(limits, { floor, signal }) });
  /** The first limit's size at each of so many samples. */
  async function sample(times) {
    const sizes = [];
    while (sizes.length < times) {
      await clock.advance('100ms');
      sizes.push((await limiter.peek('client')).quotas[0].limit);
    }
    return sizes;
  }
  return { limiter, clock, sample };
}

it('falls to the floor under load, and recovers when load falls', async () => {
  let load = 0.3;
  const { sample } = await start('1000/second', 0.1, () => load);
  expect(await sample(3)).toEqual([1000, 1000, 1000]);
  load = 1;
  const falling = await sample(30);
  expect(falling).toEqual(falling.toSorted((a, b) => b - a));
  expect(falling.at(-1)).toBe(100);
  load = 0.2;
  expect((await sample(30)).at(-1)).toBe(1000);
});

it('recovers across a spell with no traffic', async () => {
  let load = 1;
  const { sample, clock } = await start('1000/second', 0.1, async () => load);
  await sample(30);
  load = 0;
  await clock.advance('1m');
  expect(await sample(1)).toEqual([1000]);
});

it('settles, without oscillating, where the admitted load fits', async () => {
  let load = 0;
  const { limiter, clock } = await start(
    tokenBucket('2000/second', { burst: 100 }),
    0.01,
    () => load,
  );
  const admitted = [];
  // The server can do 50 calls in each tenth of a second, and is offered 150.
  for (let tenth = 0; tenth < 80; tenth++) {
    let served = 0;
    for (let step = 0; step < 10; step++) {
      served += await passes(limiter, 15);
      await clock.advance(10);
    }
    load = Math.min(1, served / 50);
    admitted.push(served);
  }
  expect(Math.min(...admitted.slice(40))).toBeGreaterThanOrEqual(39);
  expect(Math.max(...admitted.slice(40))).toBeLessThanOrEqual(47);
});

it('never makes a cost too costly', async () => {
  const limits = [
    fixedWindow('100/second'),
    tokenBucket('100/second'),
    concurrency(100, { weighted: true }),
  ];
  const { limiter, sample } = await start(
    () => limits,
    0.1,
    () => 1,
  );
  await sample(30);
  expect((await limiter.tryAcquire('client', { cost: 80 })).acquired).toBe(true);
  expect((await limiter.tryAcquire('client', { cost: 80 })).reason).toBe('limit');
  expect((await limiter.tryAcquire('client', { cost: 101 })).reason).toBe('tooCostly');
});

it('fails a call on a signal that is no number, naming the policy', async () => {
  const { limiter } = await start('5/second', 0.5, () => NaN);
  await expect(limiter.tryAcquire('a')).rejects.toThrow(/policy "test".*a load from 0 to 1/);
});

it("reads the event loop's load by default", async () => {
  const { sample } = await start('1000/second', 0.1);
  // These samples follow each other with no idle moment, so the loop is fully used.
  expect((await sample(30)).at(-1)).toBeLessThan(1000);
});
