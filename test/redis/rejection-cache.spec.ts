import { Controller, Get } from '@nestjs/common';
import { concurrency, EnableRateLimiting, fixedWindow, tokenBucket } from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';
import { startApp } from '../support/app.js';
import { describeWithRedis } from '../support/redis-server.js';
import { passes, patientStore, scriptCalls, startFleet, startRedis } from '../support/redis.js';

describeWithRedis('a flood', () => {
  async function start(policy, cost = 1) {
    const fleet = await startFleet(2, policy);
    const [limiter, other] = fleet.limiters;
    const lease = await limiter.tryAcquire('key', { cost });
    for (let n = 0; n < 15; n++) await limiter.tryAcquire('key', { cost });
    const asks = async (steps) => {
      const before = await scriptCalls(fleet.server);
      await steps();
      return (await scriptCalls(fleet.server)) - before;
    };
    return { ...fleet, limiter, other, lease, asks };
  }

  it('is put to Redis every 100 ms, and gets the answers that Redis would give', async () => {
    const { limiter, other, clock, asks } = await start(fixedWindow('1/minute'));
    const flood = async () => {
      for (let n = 0; n < 100; n++) await clock.advance(10).then(() => passes(limiter, 1));
    };
    expect(await asks(flood)).toBe(10);
    await clock.advance(37);
    expect((await limiter.tryAcquire('key')).toJSON()).toEqual(
      (await other.tryAcquire('key')).toJSON(),
    );
  });

  it('passes at the very millisecond that there is room', async () => {
    const { limiter, clock } = await start(tokenBucket('1/30ms'));
    const passed = [];
    for (let ms = 1; ms <= 90; ms++) {
      await clock.advance(1);
      if ((await limiter.tryAcquire('key')).acquired) passed.push(ms);
    }
    expect(passed).toEqual([30, 60, 90]);
  });

  it('holds back no smaller cost, and no larger limit', async () => {
    let count = 10;
    const { limiter } = await start({ limits: () => fixedWindow(`${count}/day`) }, 6);
    count = 12;
    expect((await limiter.tryAcquire('key', { cost: 6 })).acquired).toBe(true);
    count = 13;
    for (let n = 0; n < 15; n++) await limiter.tryAcquire('key', { cost: 6 });
    expect(await passes(limiter, 1)).toEqual([true]);
  });

  it('is told of a call that was made just before', async () => {
    const { limiter } = await start(tokenBucket('3/3s'), 2);
    const leases = await Promise.all([1, 2].map((cost) => limiter.tryAcquire('key', { cost })));
    expect(leases.map((lease) => lease.retryAfterMs)).toEqual([undefined, 2000]);
  });

  it.each([
    ['reset', ({ limiter }) => limiter.reset('key')],
    ['refund', ({ lease }) => lease.settle(0)],
  ])('ends at once with a %s in the same process', async (_, change) => {
    const fleet = await start(fixedWindow('1/day'));
    void change(fleet);
    expect(await passes(fleet.limiter, 2)).toEqual([true, false]);
  });

  it('is told at once of a larger settlement', async () => {
    const { limiter, lease } = await start(tokenBucket('10/minute'), 10);
    void lease.settle(100);
    expect((await limiter.tryAcquire('key', { cost: 10 })).retryAfterMs).toBe(600_000);
  });

  it("is answered in the process though another of the route's policies is unused", async () => {
    @Controller()
    class Home {
      @Get()
      @EnableRateLimiting('banned')
      @EnableRateLimiting('unused')
      show() {}
    }
    const server = await startRedis();
    const { send, service } = await startApp(
      {
        store: patientStore({ url: server.url, clock: new ManualClock() }),
        policies: { banned: '9/day', unused: '9/day' },
      },
      { controllers: [Home] },
    );
    await service.policy('banned').block('127.0.0.1', '1h');
    for (let n = 0; n < 15; n++) await send('/');
    const before = await scriptCalls(server);
    expect((await send('/')).status).toBe(429);
    expect(await scriptCalls(server)).toBe(before);
  });

  it('ends within 100 ms of a reset in another process', async () => {
    const { limiter, other, clock } = await start(fixedWindow('1/day'));
    await other.reset('key');
    await clock.advance(100);
    expect(await passes(limiter, 1)).toEqual([true]);
  });

  it('is always put to Redis if permits have a part in it', async () => {
    const { limiter, asks } = await start(concurrency(1));
    expect(await asks(() => passes(limiter, 5))).toBe(5);
  });
});
