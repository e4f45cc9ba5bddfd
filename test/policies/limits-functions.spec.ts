import { byUser, fixedWindow, MemoryStore, slidingLog } from 'nestjs-sluice';
import { startLimiter } from '../support/app.js';
import { describeOnBothStores } from '../support/stores.js';

describeOnBothStores('size', (createStore) => {
  it('fails a call whose function gives one key ever new windows', async () => {
    let seconds = 3600;
    const limits = () => fixedWindow(`10/${seconds--}s`);
    const { limiter, logs } = await startLimiter({ limits }, { createStore });
    for (let call = 0; call < 100; call++) await limiter.acquire('a');
    await expect(limiter.tryAcquire('a')).rejects.toThrow(
      'policy "test": limits: one key has 100 limits of different shapes in use',
    );
    expect([(await limiter.tryAcquire('b')).acquired, logs]).toEqual([true, []]);
  });

  it('gives exact waits far over a lowered limit, through settlements', async () => {
    let count = 10_000;
    const { limiter, clock } = await startLimiter(
      { limits: () => slidingLog(`${count}/hour`) },
      { createStore },
    );
    const uses = [];
    for (let n = 0; n < 300; n++) {
      const cost = 1 + ((n * 7) % 5);
      uses.push({ cost, at: clock.now(), lease: await limiter.acquire('a', { cost }) });
      await clock.advance(10);
    }
    const waitFor = (cost) => {
      let staying = 0;
      return (
        uses.findLast((use) => (staying += use.cost) > count - cost).at + 3_600_000 - clock.now()
      );
    };
    for (const [n, lowered] of [450, 440, 100, 470, 800, 460, 5].entries()) {
      count = lowered;
      for (const cost of [1, 5]) {
        expect((await limiter.tryAcquire('a', { cost })).retryAfterMs).toBe(waitFor(cost));
      }
      for (const use of [uses[10 + n], uses[290 - n], uses[150 + n]]) {
        await use.lease.settle((use.cost = 0));
      }
      await uses[200 + n].lease.settle(uses[200 + n].cost + 3);
      uses.push({ cost: 3, at: clock.now() });
    }
  });
});

it('sweeps the counts of limits that have a name for each key', async () => {
  let store;
  const { limiter, clock } = await startLimiter(
    { key: byUser(), limits: ({ key }) => fixedWindow('10/minute', { name: `plan-${key}` }) },
    { createStore: (clock) => (store = new MemoryStore({ clock })) },
  );
  for (let user = 0; user < 5000; user++) await limiter.acquire(user);
  expect([store.size, (await limiter.peek(7)).quotas]).toMatchObject([
    5000,
    [{ name: 'plan-7', remaining: 9 }],
  ]);
  await clock.advance('62s');
  expect(store.size).toBe(0);
});

it('never takes one result of a limits function for another that only prints alike', async () => {
  class Row {
    algorithm = 'fixedWindow';
    #rate;
    constructor(rate) {
      this.#rate = rate;
    }
    get rate() {
      return this.#rate;
    }
  }
  let limits;
  const { limiter } = await startLimiter({ limits: () => limits });
  const sizeOf = async (value) => ((limits = value), (await limiter.peek('a')).remaining);
  const bucket = { algorithm: 'tokenBucket', rate: '5/s', burst: null };
  expect([
    await sizeOf(new Row('1/s')),
    await sizeOf(new Row('2/s')),
    await sizeOf(bucket),
  ]).toEqual([1, 2, 5]);
  expect(await sizeOf(Object.assign(bucket, { burst: 7 }))).toBe(7);
  await expect(sizeOf({ ...bucket, burst: NaN })).rejects.toThrow('burst');
});
