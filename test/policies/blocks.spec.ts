import { Controller, Get, Headers, UnauthorizedException } from '@nestjs/common';
import { byUser, concurrency, EnableRateLimiting, fixedWindow, shared } from 'nestjs-sluice';
import { clearRateLimits } from 'nestjs-sluice/testing';
import { startLimiter, tally } from '../support/app.js';
import { watch } from '../support/calls.js';
import { limitedRoute } from '../support/fixtures.js';
import { describeFleet } from '../support/fleet.js';
import { gate, until } from '../support/until.js';

describeFleet('blocks and retry times', (start) => {
  it.each([concurrency(1), fixedWindow('1/20s')])(
    'starts a block while somebody waits for another policy of the route: %j',
    async (limits) => {
      const { send, limiter, settle } = await start(
        1,
        {
          test: { limits: fixedWindow('1/10s'), blockFor: '1h' },
          queued: { key: shared(), stage: 'beforeAuth', limits, queue: { limit: 5 } },
        },
        { controllers: [limitedRoute(['test', 'queued'])] },
      );
      await limiter().acquire('127.0.0.1');
      await limiter('queued').acquire();
      watch(limiter('queued').acquire());
      await settle();
      expect((await send('/')).headers['retry-after']).toBe('3600');
      expect((await send('/')).body.reason).toBe('blocked');
    },
  );

  it('never shortens a block', async () => {
    const { limiter } = await start(1, { test: '9/s' });
    await limiter().block('a', '7d');
    await limiter().block('a', '100ms');
    expect((await limiter().tryAcquire('a')).retryAfterMs).toBe(7 * 86_400_000);
  });

  it('lets a key whose limit was raised pass once blockFor is over', async () => {
    let count = 1;
    const test = { limits: () => fixedWindow(`${count}/month`), blockFor: '1m' };
    const { limiter, pass } = await start(1, { test });
    await limiter().acquire('a');
    expect((await limiter().tryAcquire('a')).retryAfterMs).toBe(30 * 86_400_000);
    count = 5;
    expect(await limiter().tryAcquire('a')).toMatchObject({
      reason: 'blocked',
      retryAfterMs: 60_000,
    });
    await pass(60_000);
    expect((await limiter().tryAcquire('a')).acquired).toBe(true);
  });

  it('never lets retries lengthen the wait first reported', async () => {
    const { limiter, pass } = await start(1, { test: { limits: '1/10m', blockFor: '3m' } });
    await limiter().acquire('a');
    for (let left = 600_000; left > 0; left -= 50_000) {
      expect((await limiter().tryAcquire('a')).retryAfterMs).toBe(left);
      await pass(50_000);
    }
    expect((await limiter().tryAcquire('a')).acquired).toBe(true);
  });

  it('gives no retry time while a concurrency limit is full too, in any policy', async () => {
    const { limiter, send } = await start(
      1,
      { test: ['1/minute', concurrency(1)], window: '1/minute', slots: concurrency(1) },
      { controllers: [limitedRoute(['window', 'slots'])] },
    );
    const leases = await Promise.all(
      ['test', 'window', 'slots'].map((name) => limiter(name).acquire('127.0.0.1')),
    );
    const times = async () => [
      (await limiter().tryAcquire('127.0.0.1')).retryAfterMs,
      (await send('/')).headers['retry-after'],
    ];
    expect(await times()).toEqual([undefined, undefined]);
    for (const lease of leases) lease.release();
    expect(await times()).toEqual([60_000, '60']);
  });

  it('gives no retry time that a waiter would take, but says when a full queue has room', async () => {
    const test = { limits: fixedWindow('1/10s'), queue: { limit: 1 } };
    const { apps, limiter, settle } = await start(2, { test });
    await limiter().acquire('a');
    watch(limiter().acquire('a'));
    await settle();
    for (const app of apps) {
      expect((await app.limiter().tryAcquire('a')).retryAfterMs).toBeUndefined();
    }
    const { lease } = await watch(limiter().acquire('a')).done;
    expect(lease).toMatchObject({ reason: 'queueFull', retryAfterMs: 10_000 });
  });

  it('refunds nothing of a charge from before a reset', async () => {
    const { apps, limiter } = await start(2, {
      test: fixedWindow('1000/month', { align: 'calendar' }),
    });
    const first = await limiter().acquire('a', { cost: 900 });
    await apps[1].limiter().reset('a');
    await limiter().acquire('a', { cost: 800 });
    await first.settle(10);
    expect((await limiter().peek('a')).remaining).toBe(200);
  });

  it.each([
    [byUser(), { ip: '127.0.0.1' }],
    [(ctx) => [ctx.header('user'), 'big'], [{ ip: '::ffff:127.0.0.1' }, 'big']],
  ])('names a caller that was counted by address', async (key, name) => {
    const { limiter, statuses } = await start(
      1,
      { test: { key, stage: 'afterAuth', limits: '2/minute' } },
      { controllers: [limitedRoute('test')] },
    );
    await statuses(1, '/');
    expect([
      (await limiter().peek(name)).remaining,
      (await limiter().peek('127.0.0.1')).remaining,
    ]).toEqual([1, 2]);
    await limiter().block(name, '1h');
    expect(await statuses(1, '/')).toEqual([429]);
    await limiter().reset(name);
    expect(await statuses(3, '/')).toEqual([200, 200, 429]);
    await expect(limiter().peek({ ip: 'nobody' })).rejects.toThrow('is not an address');
  });
});

describeFleet('logins on two processes', (start) => {
  async function startLogins() {
    const check = gate();
    @Controller()
    class Login {
      @Get()
      @EnableRateLimiting('test')
      async logIn(@Headers('password') password) {
        await check.pass();
        if (password !== 'right') throw new UnauthorizedException();
      }
    }
    const test = { limits: fixedWindow('5/15m'), blockFor: '15m', refundIf: ({ ok }) => ok };
    const fleet = await start(2, { test }, { controllers: [Login] });
    const logIn = (password, n = 0) => fleet.apps[n % 2].send('/', { headers: { password } });
    const rejected = () =>
      fleet.apps.reduce((sum, app) => sum + app.limiter().statistics().rejected, 0);
    const together = async (count, password) => {
      const answers = Array.from({ length: count }, (_, n) => logIn(password, n));
      await until(() => check.entered + rejected() === count);
      check.open();
      return Promise.all(answers).finally(fleet.settle);
    };
    return { ...fleet, check, logIn, together };
  }

  it('lock nobody out for right passwords, and name no long wait', async () => {
    const { together, logIn } = await startLogins();
    const answers = await together(6, 'right');
    expect(tally(answers.map(({ status }) => status))).toEqual({ 200: 5, 429: 1 });
    const { headers } = answers.find(({ status }) => status === 429);
    expect([headers['retry-after'], headers.ratelimit]).toEqual([undefined, '"test";a=0;w=60']);
    expect((await logIn('right')).status).toBe(200);
  });

  it('let five of fifty wrong passwords be checked, and block the next attempt', async () => {
    const { together, logIn, check, pass } = await startLogins();
    await together(50, 'wrong');
    await pass(600_000);
    expect((await logIn('right')).headers['retry-after']).toBe('900');
    expect([(await logIn('right', 1)).body.reason, check.entered]).toEqual(['blocked', 5]);
  });

  it('count the attempt of a client that leaves as final', async () => {
    const { logIn, check, limiter, allLeft, settle } = await startLogins();
    const attempts = Array.from({ length: 5 }, () => logIn('wrong'));
    await until(() => check.entered === 5);
    for (const attempt of attempts) attempt.leave();
    await allLeft().then(settle);
    expect((await limiter().tryAcquire('127.0.0.1')).retryAfterMs).toBe(900_000);
    check.open();
  });
});

it("frees nobody else's permit, and refunds nothing, for a lease from before a clear", async () => {
  const { app, limiter } = await startLimiter([concurrency(1), '10/minute']);
  const old = await limiter.acquire('a', { cost: 5 });
  clearRateLimits(app);
  await limiter.acquire('a', { cost: 8 });
  await old.settle(0);
  old.release();
  expect((await limiter.peek('a')).quotas.map(({ remaining }) => remaining)).toEqual([0, 2]);
});
