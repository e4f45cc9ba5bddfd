import { Controller, Get, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import {
  byUser,
  concurrency,
  CurrentLease,
  EnableRateLimiting,
  fixedWindow,
  RateLimiterModule,
  RateLimiterService,
} from 'nestjs-sluice';
import { ADAPTERS, call, closeAfterTest, startApp } from '../support/app.js';
import { as, forwardedFor, limitedRoute, route } from '../support/fixtures.js';
import { describeOnBothStores } from '../support/stores.js';
import { gate, until } from '../support/until.js';

describe.each(ADAPTERS)('the middleware on %s', (adapter) => {
  async function start(edge, options, before) {
    const work = gate();
    @Controller()
    class Routes {
      @Get() index() {}
      @Post() create() {}
      @Get('work') work() {
        return work.pass();
      }
    }
    const configure = (app) => {
      before?.(app);
      app.enableCors();
      app.use(app.get(RateLimiterService).middleware('edge'));
    };
    return {
      ...(await startApp(
        { policies: { edge }, ...options },
        { adapter, controllers: [Routes], configure },
      )),
      work,
    };
  }

  it('counts unknown paths and unreadable bodies, and rejects as a guard would', async () => {
    const { send } = await start('2/minute', {}, (app) => app.setGlobalPrefix('api'));
    expect((await send('/nowhere')).status).toBe(404);
    expect((await send('/api', { body: '{broken' })).status).toBe(400);
    for (const path of ['/nowhere', '/api']) {
      expect(await send(path, { headers: { origin: 'http://localhost' } })).toMatchObject({
        status: 429,
        body: { policy: 'edge', retryAfter: 60 },
        headers: {
          'retry-after': '60',
          ratelimit: '"edge";a=0;w=60',
          'access-control-allow-origin': '*',
        },
      });
    }
  });

  it('lets preflights through for free', async () => {
    const { statuses } = await start('1/minute');
    const preflight = {
      method: 'OPTIONS',
      headers: { origin: 'http://localhost', 'access-control-request-method': 'POST' },
    };
    expect(await statuses(3, '/', preflight)).toEqual([204, 204, 204]);
    expect(await statuses(2, '/')).toEqual([200, 429]);
  });

  it("charges a request once, and lists its policy beside the route's", async () => {
    const { send } = await start('5/minute', { globalPolicy: ['edge', '9/minute'] });
    expect((await send('/')).headers.ratelimit).toBe('"edge";a=4;w=60, "global";a=8;w=60');
  });

  it.each([true, { origin: 'http://localhost' }])(
    'lets a browser read its rejection under cors: %j',
    async (cors) => {
      @Module({ imports: [RateLimiterModule.forRoot({ policies: { edge: '0/s' } })] })
      class Root {}
      const http = adapter === 'express' ? new ExpressAdapter() : new FastifyAdapter();
      const app = closeAfterTest(await NestFactory.create(Root, http, { cors, logger: false }));
      app.use(app.get(RateLimiterService).middleware('edge'));
      await app.listen(0, '127.0.0.1');
      expect(
        await call(await app.getUrl(), { headers: { origin: 'http://localhost' } }),
      ).toMatchObject({
        status: 429,
        headers: { 'access-control-allow-origin': cors.origin ?? '*' },
      });
    },
  );

  it('asks skip once', async () => {
    let asked = 0;
    const { send } = await start(
      { limits: '5/minute', skip: () => ++asked },
      { globalPolicy: 'edge' },
    );
    await send('/');
    expect(asked).toBe(1);
  });

  it('follows trustedProxies, problemDetails and enabled', async () => {
    const { send } = await start('1/minute', { trustedProxies: 1, problemDetails: true });
    await send('/', forwardedFor('192.0.2.1'));
    expect((await send('/', forwardedFor('192.0.2.2'))).status).toBe(200);
    expect(await send('/', forwardedFor('192.0.2.1'))).toMatchObject({
      status: 429,
      body: { status: 429 },
      headers: { 'content-type': expect.stringContaining('problem+json') },
    });
    expect(await (await start('0/minute', { enabled: false })).statuses(1, '/')).toEqual([200]);
  });

  it('holds a permit until the handler of a client that left has ended', async () => {
    const { send, work, service, allLeft } = await start(concurrency(1));
    expect((await send('/nowhere')).status).toBe(404);
    const request = send('/work');
    await until(() => work.entered);
    request.leave();
    await allLeft();
    expect((await send('/')).status).toBe(429);
    work.open();
    await until(() => service.policy('edge').statistics().held === 0);
  });

  it("works through a module's configure", async () => {
    @Module({})
    class Edge {
      constructor(readonly limits: RateLimiterService) {}
      configure(consumer) {
        consumer.apply(this.limits.middleware('edge')).forRoutes('{*path}');
      }
    }
    const { statuses } = await startApp(
      { policies: { edge: '1/minute' } },
      { adapter, imports: [Edge], controllers: [route()] },
    );
    expect(await statuses(2, '/nowhere')).toEqual([404, 429]);
  });

  it('refuses a policy that needs a user', async () => {
    await expect(start({ key: byUser(), limits: '1/s' })).rejects.toThrow(
      'policy "edge" runs after auth',
    );
  });
});

describeOnBothStores("a route's own cost behind the middleware", (createStore) => {
  async function start(api, cost, others = []) {
    @Controller()
    @EnableRateLimiting('api', { cost })
    class Routes {
      @Get() index() {}
      @Get('settle') settle(@CurrentLease() lease) {
        return lease.settle(7);
      }
    }
    const configure = (app) => app.use(app.get(RateLimiterService).middleware('api'));
    const app = await startApp(
      { policies: { api } },
      { controllers: [Routes, ...others], configure, createStore },
    );
    const limiter = app.service.policy('api');
    const left = async () =>
      (await limiter.peek('127.0.0.1')).quotas.map(({ remaining }) => remaining);
    return { ...app, limiter, left };
  }

  it.each([
    [50, 70],
    [async ({ key }) => key.length, 111],
    [0, 120],
  ])('is what the call costs in all: %s', async (cost, remaining) => {
    const limits = ['120/minute', fixedWindow('9/hour', { weighted: false }), concurrency(1)];
    const { send, left, limiter } = await start(limits, cost);
    const { headers } = await send('/');
    expect(headers.ratelimit).toBe(
      `"api-1m";a=${remaining};w=60, "api-1h";a=8;w=3600, "api-concurrent";a=0`,
    );
    await until(() => limiter.statistics().held === 0);
    expect([await left(), limiter.statistics().acquired]).toEqual([[remaining, 8, 1], 1]);
  });

  it.each([
    [40_999, 429],
    [41_000, 200],
  ])(
    "is rejected with the time of a whole retry, and keeps the middleware's charge: %d ms",
    async (ms, status) => {
      const { send, left, clock } = await start(
        { algorithm: 'tokenBucket', rate: '1/s', burst: 60 },
        50,
      );
      await send('/');
      expect([(await send('/')).body.retryAfter, await left()]).toEqual([41, [9]]);
      await clock.advance(ms);
      expect((await send('/')).status).toBe(status);
    },
  );

  it('is too costly if it can never fit, and starts no block', async () => {
    const { send, statuses, left } = await start({ limits: '10/minute', blockFor: '1h' }, 11);
    expect((await send('/')).body.reason).toBe('tooCostly');
    expect([await statuses(1, '/nowhere'), await left()]).toEqual([[404], [8]]);
  });

  it('waits in the queue once', async () => {
    const { send, limiter, left } = await start(
      { limits: [concurrency(1), '99/hour'], queue: { limit: 9 } },
      5,
    );
    const holder = await limiter.acquire('127.0.0.1');
    const first = send('/');
    await until(() => limiter.statistics().queued === 1);
    const second = limiter.acquire('127.0.0.1');
    await until(() => limiter.statistics().queued === 2);
    holder.release();
    expect((await first).status).toBe(200);
    await second;
    expect(await left()).toEqual([0, 92]);
  });

  it("sleeps for one turn, and takes the rest of a leaky bucket's from later calls", async () => {
    const { statuses, limiter } = await start(
      { algorithm: 'leakyBucket', rate: '1/s', capacity: 3 },
      3,
    );
    expect(await statuses(1, '/')).toEqual([200]);
    expect((await limiter.tryAcquire('127.0.0.1')).retryAfterMs).toBe(3000);
  });

  it('becomes final, though another route could have taken it back', async () => {
    const { send, statuses } = await start({ limits: '2/hour', blockFor: '2h' }, 1, [
      limitedRoute('api', { limits: '9/hour' }),
    ]);
    expect(await statuses(2, '/')).toEqual([200, 200]);
    expect((await send('/')).headers['retry-after']).toBe('7200');
  });

  it('counts a rejection in shadow once', async () => {
    const { statuses, limiter } = await start({ limits: '0/hour', shadow: true }, 5);
    expect([await statuses(1, '/'), limiter.statistics().rejected]).toEqual([[200], 1]);
  });

  it('is what a settlement corrects', async () => {
    const { send, left } = await start('100/minute', 50);
    await send('/settle');
    expect(await left()).toEqual([93]);
  });
});

it("lets an app behind another's middleware use its own store, user and proxies", async () => {
  const inner = await startApp(
    {
      policies: { api: { key: byUser(), limits: '1/minute' }, address: '9/minute' },
      getUser: (ctx) => ctx.header('user'),
      trustedProxies: 1,
    },
    { controllers: [limitedRoute(['api', 'address'])] },
  );
  const configure = (app) => {
    app.use(app.get(RateLimiterService).middleware('api'));
    app.use(inner.app.getHttpAdapter().getInstance());
  };
  const { send, statuses } = await startApp({ policies: { api: '9/minute' } }, { configure });
  expect(await statuses(2, '/', as('ann'))).toEqual([200, 429]);
  expect(
    await send('/', { headers: { user: 'bob', 'x-forwarded-for': '192.0.2.1' } }),
  ).toMatchObject({
    status: 200,
    headers: { ratelimit: '"api";a=6;w=60, "address";a=8;w=60, "api-2";a=0;w=60' },
  });
  expect((await inner.service.policy('api').peek('bob')).remaining).toBe(0);
});
