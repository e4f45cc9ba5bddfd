import {
  concurrency,
  fixedWindow,
  leakyBucket,
  slidingLog,
  slidingWindow,
  tokenBucket,
} from 'nestjs-sluice';
import { startLimiter } from '../support/app.js';
import { states, watch } from '../support/calls.js';
import { describeOnBothStores } from '../support/stores.js';

describeOnBothStores('queues', (createStore) => {
  async function start(limits, queue, options) {
    const context = await startLimiter({ limits, queue, ...options }, { createStore });
    const { limiter } = context;
    const calls = [];
    return {
      ...context,
      calls,
      call: (options) => calls.push(watch(limiter.acquire('a', options))),
      /** Each waiter that is served takes a round trip, so as many are made as there are calls. */
      async states() {
        for (let trip = 0; trip <= calls.length; trip++) await limiter.peek('a');
        await context.clock.advance(0);
        return states(calls);
      },
    };
  }

  it('serves the waiters when the window ends, and rejects those with no room', async () => {
    const { call, states, clock } = await start(fixedWindow('5/5s'), { limit: 3 });
    for (let n = 0; n < 10; n++) call();
    expect(await states()).toBe(
      `${'acquired '.repeat(5)}waiting waiting waiting queueFull queueFull`,
    );
    await clock.advance(4999);
    expect(await states()).toContain('waiting waiting waiting');
    await clock.advance(1);
    expect(await states()).toBe(`${'acquired '.repeat(8)}queueFull queueFull`);
  });

  describe.each([
    fixedWindow('3/10s'),
    slidingWindow('3/10s'),
    slidingLog('3/10s'),
    tokenBucket('3/10s', { refill: 'stepped' }),
    concurrency(3, { weighted: true }),
  ])('$algorithm', (limit) => {
    async function startWith(taken, queue) {
      const context = await start(limit, queue);
      const lease = await context.limiter.acquire('a', { cost: taken });
      const free = () =>
        limit.algorithm === 'concurrency' ? lease.release() : context.clock.advance('10s');
      return { ...context, free };
    }

    it('lets nobody pass the oldest waiter, even with a permit free', async () => {
      const { call, states, limiter, free } = await startWith(2, { limit: 2 });
      call({ cost: 3 });
      call({ cost: 1 });
      call({ cost: 1 });
      expect(await states()).toBe('waiting waiting queueFull');
      expect(await limiter.tryAcquire('a')).toMatchObject({ reason: 'limit', remaining: 1 });
      await free();
      expect(await states()).toBe('acquired waiting queueFull');
    });

    it('serves the newest first, and drops the oldest to make room', async () => {
      const { call, states, free } = await startWith(2, { limit: 2, order: 'newestFirst' });
      for (const cost of [2, 2, 2]) call({ cost });
      expect(await states()).toBe('queueFull waiting waiting');
      call({ cost: 1 });
      expect(await states()).toBe('queueFull waiting waiting acquired');
      await free();
      expect(await states()).toBe('queueFull waiting acquired acquired');
    });

    it('serves several waiters from one refill', async () => {
      const { call, states, free } = await startWith(3, { limit: 9 });
      for (let n = 0; n < 4; n++) call();
      await states();
      await free();
      expect(await states()).toBe('acquired acquired acquired waiting');
    });

    it('charges an aborted waiter nothing, and tries the next at once', async () => {
      const { call, states, limiter } = await startWith(1, { limit: 2 });
      const abort = new AbortController();
      call({ cost: 3, signal: abort.signal });
      await states();
      call();
      expect(await states()).toBe('waiting waiting');
      abort.abort();
      call({ signal: abort.signal });
      expect(await states()).toBe('AbortError acquired AbortError');
      expect((await limiter.peek('a')).remaining).toBe(1);
    });
  });

  it('takes nothing for a call that is aborted while the store decides', async () => {
    const { call, states, limiter } = await start([concurrency(1), '5/minute']);
    const abort = new AbortController();
    call(abort);
    abort.abort();
    expect(await states()).toBe('AbortError');
    expect((await limiter.peek('a')).quotas.map(({ remaining }) => remaining)).toEqual([1, 5]);
  });

  it('rejects at once a wait that is known to be too long', async () => {
    const { call, calls, states } = await start(fixedWindow('1/minute'), {
      limit: 2,
      maxWait: '2s',
    });
    call();
    call();
    expect(await states()).toBe('acquired queueTimeout');
    expect(calls[1].lease.retryAfterMs).toBe(60_000);
  });

  it('serves a waiter whose permit comes at its very deadline', async () => {
    const { call, states, clock } = await start(fixedWindow('2/5s'), { limit: 9, maxWait: '5s' });
    for (let n = 0; n < 5; n++) call();
    await states();
    await clock.advance('5s');
    expect(await states()).toBe('acquired acquired acquired acquired queueTimeout');
  });

  it('waits 30 s for a permit by default', async () => {
    const { call, states, clock } = await start(concurrency(1), { limit: 9 });
    for (let n = 0; n < 3; n++) call();
    await states();
    await clock.advance(29_999);
    expect(await states()).toBe('acquired waiting waiting');
    await clock.advance(1);
    expect(await states()).toBe('acquired queueTimeout queueTimeout');
  });

  it('serves a waiter when a settlement or a reset frees permits', async () => {
    const { call, calls, states, limiter } = await start('2/hour', { limit: 9, maxWait: '1d' });
    for (const cost of [2, 1, 2]) call({ cost });
    await states();
    await calls[0].lease.settle(1);
    expect(await states()).toBe('acquired acquired waiting');
    await limiter.reset('a');
    expect(await states()).toBe('acquired acquired acquired');
  });

  it('blocks a key only once its queue turns it away', async () => {
    const { call, calls, states } = await start('1/second', { limit: 1 }, { blockFor: '1m' });
    call();
    call();
    expect(await states()).toBe('acquired waiting');
    call();
    await states();
    call();
    expect(await states()).toBe('acquired blocked queueFull blocked');
    expect(calls[2].lease.retryAfterMs).toBe(60_000);
  });

  it('blocks a key that is rejected without waiting, though its policy has a queue', async () => {
    const { limiter } = await start('1/second', { limit: 1 }, { blockFor: '1m' });
    await limiter.acquire('a');
    expect(await limiter.tryAcquire('a')).toMatchObject({ reason: 'limit', retryAfterMs: 60_000 });
    expect((await limiter.tryAcquire('a')).reason).toBe('blocked');
  });

  it('tells a waiter at once that its key is blocked', async () => {
    const { call, states, limiter } = await start('1/10s', { limit: 1 });
    call();
    call();
    await states();
    await limiter.block('a', '1h');
    expect(await states()).toBe('acquired blocked');
  });

  it.each([
    [fixedWindow('1/10s'), { limit: 5 }],
    [leakyBucket('1/10s', { capacity: 5 }), undefined],
  ])('answers every waiter when the app closes: %j', async (limit, queue) => {
    const { app, call, calls, states: settled } = await start(limit, queue);
    for (let n = 0; n < 3; n++) call();
    await settled();
    await app.close();
    expect(states(calls)).toBe('acquired shutdown shutdown');
    expect(calls[1].error.getStatus()).toBe(503);
  });
});

it('keeps at most 100,000 waiters in all', async () => {
  const { limiter } = await startLimiter({ limits: concurrency(1), queue: { limit: 1000 } });
  for (let key = 0; key < 100; key++) for (let n = 0; n <= 1000; n++) watch(limiter.acquire(key));
  await limiter.acquire('late');
  expect((await watch(limiter.acquire('late')).done).state).toBe('queueFull');
  expect(limiter.statistics().queued).toBe(100_000);
}, 60_000);
