import { inspect } from 'node:util';
import { Global, Inject, Injectable, Module } from '@nestjs/common';
import {
  byUser,
  concurrency,
  fixedWindow,
  getRateLimiterToken,
  InjectRateLimiter,
  RateLimitExceededException,
  shared,
  tokenBucket,
} from 'nestjs-sluice';
import { startContext, startLimiter } from '../support/app.js';
import { passes } from '../support/calls.js';
import { describeOnBothStores } from '../support/stores.js';
import { gate } from '../support/until.js';

describeOnBothStores('a limiter', (createStore) => {
  const start = (policy) => startLimiter(policy, { createStore });

  it('reserves, and settles up or down', async () => {
    const { limiter, clock } = await start(tokenBucket('1000/1000s'));
    const leases = await Promise.all(
      [1, 2, 3, 4, 5].map(() => limiter.tryAcquire('a', { cost: 400 })),
    );
    expect(leases.map(({ acquired }) => acquired)).toEqual([true, true, false, false, false]);
    await Promise.all(leases.map((lease) => lease.settle(100)));
    await leases[0].settle(0);
    expect((await limiter.peek('a')).remaining).toBe(800);

    const lease = await limiter.acquire('a', { cost: 100 });
    await lease.settle(900);
    expect(lease.remaining).toBe(0);
    expect((await limiter.tryAcquire('a')).retryAfterMs).toBe(101_000);
    await clock.advance('101s');
    expect(await passes(limiter, 2, 'a')).toBe(1);
  });

  it('settles only the weighted limits, and names the one that rejects', async () => {
    const { limiter } = await start([
      fixedWindow('3/minute', { weighted: false }),
      fixedWindow('100/minute'),
      concurrency(5),
    ]);
    await (await limiter.acquire('a', { cost: 10 })).settle(95);
    const lease = await limiter.tryAcquire('a', { cost: 10 });
    expect(lease.rejectedBy).toBe('test-1m-cost');
    expect(lease.quotas.map(({ name, remaining }) => [name, remaining])).toEqual([
      ['test-1m-requests', 2],
      ['test-1m-cost', 5],
      ['test-concurrent', 4],
    ]);
  });

  it.each([
    [900.2, 901],
    [0.07 * 100, 7],
    [1.1 * 3 * 100, 330],
    ['2.5', 3],
    [12n, 12],
  ])('charges an amount of %s as %d, wherever it comes from', async (amount, permits) => {
    const limits = '10000/minute';
    const used = async (policy, call) => {
      const { limiter, logs } = await start(policy);
      await call(limiter);
      expect(logs).toEqual([]);
      return 10_000 - (await limiter.peek('a')).remaining;
    };
    expect([
      await used(limits, async (limiter) => (await limiter.acquire('a')).settle(amount)),
      await used(limits, (limiter) => limiter.acquire('a', { cost: amount })),
      await used({ limits, cost: amount }, (limiter) => limiter.acquire('a')),
      await used({ limits, cost: () => amount }, (limiter) => limiter.acquire('a')),
    ]).toEqual(Array(4).fill(permits));
  });

  it('says once that a unit is too large for an amount below 1', async () => {
    const { limiter, logs } = await start('10/minute');
    for (const amount of [0.002, 0.5]) {
      await (await limiter.acquire('a', { cost: 3 })).settle(amount);
    }
    expect((await limiter.peek('a')).remaining).toBe(8);
    expect(logs).toEqual([expect.stringContaining('the unit is too large')]);
  });

  it.each([-1, -0.5, NaN, undefined])(
    'refuses to settle at %p, and can still settle afterwards',
    async (cost) => {
      const { limiter } = await start('10/minute');
      const lease = await limiter.acquire('a', { cost: 5 });
      await expect(lease.settle(cost)).rejects.toThrow('policy "test": settle: expected a number');
      await lease.settle(2);
      expect((await limiter.peek('a')).remaining).toBe(8);
    },
  );

  it('logs a bad settlement that nobody awaits, and keeps the reservation', async () => {
    const { limiter, clock, logs } = await start('10/minute');
    void (await limiter.acquire('a', { cost: 5 })).settle(NaN);
    await clock.advance(0);
    expect([logs, (await limiter.peek('a')).remaining]).toEqual([
      ['error: Rate limit policy "test" settled nothing.'],
      5,
    ]);
  });

  it('lets a late refund lapse with its window', async () => {
    const { limiter, clock } = await start(fixedWindow('2/10s'));
    await limiter.acquire('client');
    await clock.advance('9s');
    const lease = await limiter.acquire('client');
    await clock.advance('2s');
    expect(await passes(limiter, 1)).toBe(1);
    await lease.settle(0);
    expect(await passes(limiter, 5)).toBe(1);
  });

  it('blocks for 30 s however often the client retries', async () => {
    const { limiter, clock } = await start({ limits: '5/10s', blockFor: '30s' });
    await passes(limiter, 5);
    expect(await limiter.tryAcquire('client')).toMatchObject({
      reason: 'limit',
      retryAfterMs: 30_000,
    });
    for (let second = 1; second < 30; second++) {
      await clock.advance('1s');
      expect(await limiter.tryAcquire('client')).toMatchObject({
        reason: 'blocked',
        remaining: 0,
        retryAfterMs: (30 - second) * 1000,
      });
    }
    await clock.advance('1s');
    expect(await passes(limiter, 9)).toBe(5);
  });

  it('starts no block for a busy permit or a cost that is too high', async () => {
    const { limiter } = await start({ limits: [concurrency(1), '5/minute'], blockFor: '1h' });
    const lease = await limiter.acquire('client');
    await limiter.tryAcquire('client');
    await limiter.tryAcquire('client', { cost: 6 });
    lease.release();
    expect(await passes(limiter, 1)).toBe(1);
  });

  it('peeks for free, and resets or blocks one key alone', async () => {
    const { limiter } = await start({ limits: '5/minute', key: byUser() });
    await passes(limiter, 3, 'ann');
    await passes(limiter, 1, 'bob');
    for (let n = 0; n < 10; n++) expect((await limiter.peek('ann')).remaining).toBe(2);
    await limiter.block('ann', '1h');
    expect(await limiter.tryAcquire('ann')).toMatchObject({
      reason: 'blocked',
      retryAfterMs: 3_600_000,
    });
    await limiter.reset('ann');
    expect((await limiter.peek('ann')).remaining).toBe(5);
    expect((await limiter.peek('bob')).remaining).toBe(4);
    await expect(limiter.block('ann', 60)).rejects.toThrow(
      'block: expected a duration with a unit',
    );
  });

  it('runs work under a permit, which a throw or a hold cannot leak', async () => {
    const { limiter, clock } = await start({ limits: concurrency(1), key: shared() });
    await expect(limiter.run('', () => Promise.reject(new Error('failed')))).rejects.toThrow(
      'failed',
    );
    const background = gate();
    expect(await limiter.run('', (lease) => (lease.hold(background.pass()), 42))).toBe(42);
    await expect(limiter.run('', () => 1)).rejects.toBeInstanceOf(RateLimitExceededException);
    background.open();
    await clock.advance(0);
    const lease = await limiter.acquire();
    lease.release();
    lease.release();
    expect(await passes(limiter, 3)).toBe(1);
    expect(limiter.statistics()).toEqual({ acquired: 4, rejected: 3, held: 1, queued: 0 });
  });

  it('tells keys apart by value, not by type or by where a list is split', async () => {
    const { limiter } = await start({ limits: '1/minute', key: () => '', stage: 'beforeAuth' });
    const long = 'x'.repeat(1000);
    for (const key of [
      42,
      ['a:b', 'c'],
      ['a', 'b:c'],
      'a:b:c',
      '["a:b","c"]',
      `${long}1`,
      `${long}2`,
      '}{',
      '\ud800',
      '\ud801',
    ]) {
      expect([key, await passes(limiter, 2, key)]).toEqual([key, 1]);
    }
    expect(await passes(limiter, 1, '42')).toBe(0);
    await expect(limiter.tryAcquire({ secret: 'hunter2' })).rejects.toThrow(
      /policy "test": a key must be.*type object\.$/,
    );
    await expect(limiter.tryAcquire('')).rejects.toThrow('the key is empty');
  });

  it('reads the key of an address policy as an address', async () => {
    const { limiter } = await start('1/minute');
    await limiter.acquire('192.0.2.1');
    await limiter.acquire('2001:db8:0:100::1');
    for (const key of ['::ffff:192.0.2.1', '192.0.2.1:80', '2001:DB8:0:1ff::2']) {
      expect(await passes(limiter, 1, key)).toBe(0);
    }
  });

  it("gives the policy's functions the key and the user", async () => {
    const seen = [];
    const { limiter } = await start({
      key: byUser(),
      skip: (ctx) => ctx.user?.staff,
      cost: async (ctx) => ctx.key.length,
      limits: (ctx) => (seen.push([ctx.type, ctx.key]), `${ctx.user.quota}/day`),
    });
    expect((await limiter.acquire('ann', { user: { quota: 10 } })).remaining).toBe(7);
    expect((await limiter.acquire('ann', { user: { staff: true } })).remaining).toBe(Infinity);
    expect((await limiter.peek('ann', { user: { quota: 20 } })).remaining).toBe(17);
    expect(seen).toEqual([
      ['manual', 'ann'],
      ['manual', 'ann'],
    ]);
  });

  it('keeps the key out of a lease and an exception that are logged', async () => {
    const { limiter } = await start({ limits: '1/minute', key: byUser() });
    const logged = [
      await limiter.acquire('hunter2'),
      await limiter.acquire('hunter2').catch((error) => error),
    ];
    expect(inspect(logged, { depth: null }) + JSON.stringify(logged)).not.toContain('hunter2');
  });
});

it('is one object by injection, by token and by name', async () => {
  @Injectable()
  class Sms {
    constructor(@InjectRateLimiter('sms') readonly limiter) {}
  }
  const { app, service } = await startContext(
    { policies: { sms: '1/second' } },
    { providers: [Sms] },
  );
  expect(app.get(Sms).limiter).toBe(service.policy('sms'));
  expect(app.get(getRateLimiterToken('sms'))).toBe(service.policy('sms'));
  expect(() => service.policy('smss')).toThrow(
    'no rate limit policy named "smss". The known policies are "sms".',
  );
});

it('says that its policy is not built yet, in a provider that the policy needs', async () => {
  @Injectable()
  class Early {
    constructor(@InjectRateLimiter('late') limiter) {
      limiter.statistics();
    }
  }
  @Injectable()
  class Late {
    limits = '1/second';
    constructor(@Inject(Early) readonly early) {}
  }
  @Global()
  @Module({ providers: [Early], exports: [Early] })
  class EarlyModule {}
  await expect(
    startContext({ policies: { late: Late } }, { imports: [EarlyModule] }),
  ).rejects.toThrow('policy "late" is not built yet');
});

it('limits nothing when limiting is off, or for an exempt address', async () => {
  const off = await startContext({ policies: { test: '1/day' }, enabled: 'false' });
  expect(await passes(off.service.policy('test'), 5)).toBe(5);
  const { service } = await startContext({ policies: { test: '1/day' }, exempt: '10.0.0.0/8' });
  expect(await passes(service.policy('test'), 5, '10.1.2.3')).toBe(5);
  expect(await passes(service.policy('test'), 5, '11.1.2.3')).toBe(1);
});

it('tells limits apart that differ only in what they inherit', async () => {
  const plan = (rate) => Object.create(Object.assign(Object.create(null), fixedWindow(rate)));
  const { limiter } = await startLimiter({ limits: ({ data }) => plan(data) });
  const left = async (data) => (await limiter.peek('a', { data })).remaining;
  expect([await left('100/minute'), await left('1/minute')]).toEqual([100, 1]);
});
