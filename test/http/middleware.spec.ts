import { Controller, Get, Module, Post } from '@nestjs/common';
import { byUser, concurrency, RateLimiterService } from 'nestjs-sluice';
import { ADAPTERS, startApp } from '../support/app.js';
import { forwardedFor, route } from '../support/fixtures.js';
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
