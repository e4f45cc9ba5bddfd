import { Body, Controller, Get, Module, Post, UnauthorizedException } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { ClientProxyFactory, Transport } from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { EnableRateLimiting, RateLimiterService } from 'nestjs-sluice';
import { createTestLimiter, ManualClock } from 'nestjs-sluice/testing';
import { io } from 'socket.io-client';
import { startApp, startContext, tally } from '../support/app.js';
import { passes } from '../support/calls.js';
import { describeWithRedis, freePort } from '../support/redis-server.js';
import { afterTest, startRedis } from '../support/redis.js';
import { gate, until } from '../support/until.js';
import { runSample, runSampleTest, startWithRoot } from './sample.js';

// The samples run as the manual has them, and each test expects what its page says that a caller sees.

const signIn = {
  provide: APP_GUARD,
  useValue: {
    canActivate(context) {
      const request = context.switchToHttp().getRequest();
      const id = request.headers?.user;
      if (id) request.user = { id, tenant: id, paid: id === 'paid' };
      return true;
    },
  },
};
const as = (user, method = 'GET') => ({ method, headers: { user } });
const serve = (imports, controllers = [], options = {}) =>
  startApp(options, { imports, controllers, providers: [signIn] });

function moduleOf(provide, useValue) {
  @Module({ providers: [{ provide, useValue }], exports: [provide] })
  class Own {}
  return Own;
}

function routeUnder(policy, work = () => undefined) {
  @Controller()
  class Route {
    @Get()
    @EnableRateLimiting(policy)
    get() {
      return work();
    }
  }
  return Route;
}

@Controller()
class Plain {
  @Get() get() {}
}

function loginUnder(policy) {
  @Controller()
  class Login {
    @Post()
    @EnableRateLimiting(policy)
    login(@Body() body) {
      if (body.password !== 'right') throw new UnauthorizedException();
    }
  }
  return Login;
}

describeWithRedis('the tutorial', () => {
  it('passes its own test, and keeps a count on Redis through a restart', async () => {
    const { ReportsModule } = runSample('start/tutorial');
    const process = { env: { REDIS_URL: (await startRedis()).url } };
    const imports = () => [runSample('start/tutorial', 1, { process }).rateLimiting, ReportsModule];
    @Module({ imports: imports() })
    class AppModule {}
    await runSampleTest('start/tutorial', 2, { AppModule });

    const statuses = [];
    for (let start = 0; start < 2; start++) {
      const app = (
        await Test.createTestingModule({ imports: imports() }).compile()
      ).createNestApplication();
      await app.listen(0, '127.0.0.1');
      const url = `${await app.getUrl()}/reports`;
      for (let n = 0; n < 2; n++) {
        statuses.push((await fetch(url, { headers: { 'x-user': 'ada' } })).status);
      }
      await app.close();
    }
    expect(statuses).toEqual([200, 200, 200, 429]);
  });
});

describe('the guide to', () => {
  test('routes', async () => {
    const { statuses } = await serve([runSample('guides/routes').OrdersModule]);
    expect(tally(await statuses(6, '/orders/search', as('ada')))).toEqual({ 200: 5, 429: 1 });
    expect(await statuses(1, '/orders', as('ada'))).toEqual([200]);
    expect(tally(await statuses(10, '/orders/export', as('bob')))).toEqual({ 200: 10 });
    expect(await statuses(1, '/orders', as('bob'))).toEqual([429]);
    expect(await statuses(1, '/orders/ping', as('bob'))).toEqual([200]);
  });

  test('algorithms', async () => {
    const clock = new ManualClock('2027-01-01T12:00Z');
    const limiter = createTestLimiter(runSample('guides/algorithms').limits, { clock });
    expect(await passes(limiter, 60)).toBe(50);
    await clock.advance('1s');
    expect(await passes(limiter, 11)).toBe(10);
    expect((await limiter.peek('client')).quotas[1].resetMs).toBe(12 * 3_600_000 - 1000);
  });

  test('choosing limits', async () => {
    const log = Array.from({ length: 150 }, (_, n) => ({
      at: 1e12 - n * 200,
      client: '192.0.2.1',
    }));
    log.push({ at: 1e12, client: 'ada' }, { at: 1e12 + 60_000, client: '192.0.2.1' });
    const rejections = await runSample('guides/choosing-limits').replay(log, '100/minute');
    expect([...rejections]).toEqual([['192.0.2.1', 50]]);
  });

  test('plans, and the usage page', async () => {
    class Plans {}
    const plan = { perMinute: 100, perDay: 2 };
    const PlansModule = moduleOf(Plans, { of: async () => plan });
    const { SearchModule } = runSample('guides/plans', 0, { Plans, PlansModule });
    const { statuses, send } = await serve(
      [SearchModule],
      [runSample('guides/usage-page').UsageController],
    );
    expect(await statuses(3, '/search', as('ada'))).toEqual([200, 200, 429]);
    plan.perDay = 100;
    expect(await statuses(1, '/search', as('ada'))).toEqual([200]);
    expect((await send('/usage', as('ada'))).body[1]).toEqual({
      name: 'plan-1d',
      limit: 100,
      used: 3,
      remaining: 97,
    });
    expect(tally(await statuses(11, '/search'))).toEqual({ 200: 10, 429: 1 });
  });

  test('tokens', async () => {
    const running = [];
    const generate = () => new Promise((end) => running.push(() => end({ text: '', tokens: 500 })));
    const { send, service } = await serve([
      runSample('guides/tokens', 0, { generate }).CompletionsModule,
    ]);
    const create = () => send('/completions', as('ada', 'POST'));
    const calls = [create(), create()];
    await until(() => running.length === 2);
    expect((await create()).status).toBe(429);
    running[0]();
    await Promise.race(calls);
    expect((await service.policy('tokens').peek('ada')).remaining).toBe(5500);
    running[1]();
    await Promise.all(calls);
  });

  test('credits', async () => {
    class Ledger {}
    const account = { bought: 25, spent: 0, fails: true };
    const LedgerModule = moduleOf(Ledger, {
      totals: async () => account,
      spend: async (_user, credits) => (account.spent += credits),
    });
    const render = async () =>
      account.fails ? Promise.reject(new Error('Failed')) : { credits: 7 };
    const { RendersModule } = runSample('guides/credits', 0, { Ledger, LedgerModule, render });
    const { statuses, send, service } = await serve([RendersModule]);
    const renders = (times) => statuses(times, '/renders', as('ada', 'POST'));
    expect(await renders(3)).toEqual([500, 500, 500]);
    account.fails = false;
    expect(await renders(4)).toEqual([201, 201, 201, 402]);
    account.bought += 10;
    expect(tally((await Promise.all([renders(1), renders(1)])).flat())).toEqual({ 201: 1, 402: 1 });

    const credits = service.policy('credits');
    await credits.reset('ada');
    expect([account.spent, await renders(1)]).toEqual([28, [402]]);
    await runSample('guides/credits', 2).catchUp(credits, 'ada', account.spent);
    expect((await credits.peek('ada')).quotas[0].used).toBe(28);
    const { body, headers } = await send('/renders', as('ada', 'POST'));
    expect([body, headers['retry-after']]).toEqual([{ code: 'NO_CREDITS' }, undefined]);
  });

  test('logins', async () => {
    const { statuses, clock, service } = await serve(
      [runSample('guides/logins').loginLimits],
      [loginUnder('login')],
    );
    const tries = (times, password) =>
      statuses(times, '/', { body: { email: 'Ada@example.com', password } });
    expect(tally(await tries(6, 'right'))).toEqual({ 201: 6 });
    expect(tally(await tries(6, 'wrong'))).toEqual({ 401: 5, 429: 1 });
    await clock.advance('59m');
    expect(await tries(1, 'right')).toEqual([429]);
    await service.policy('login').reset(['ada@example.com', '127.0.0.1']);
    expect(await tries(1, 'right')).toEqual([201]);
  });

  test('growing bans', async () => {
    const { send, clock } = await startWithRoot(runSample('guides/bans').rateLimiting, [
      routeUnder('signup'),
    ]);
    for (const minutes of [10, 20, 40]) {
      const answers = [];
      for (let n = 0; n < 8; n++) answers.push(await send());
      expect(tally(answers.map(({ status }) => status))).toEqual({ 200: 5, 429: 3 });
      expect(answers[7].headers['retry-after']).toBe(String(minutes * 60));
      await clock.advance(`${minutes}m`);
    }
  });

  test('a deny list', async () => {
    const { send } = await startApp(
      { trustedProxies: 1, policies: { denied: runSample('guides/bans', 1).denied } },
      { configure: (app) => app.use(app.get(RateLimiterService).middleware('denied')) },
    );
    const from = (address) => send('/unknown', { headers: { 'x-forwarded-for': address } });
    expect(await from('203.0.113.7')).toMatchObject({
      status: 403,
      body: { message: 'Forbidden' },
    });
    expect([(await from('192.0.2.1')).status, (await from('2001:db8::1')).status]).toEqual([
      404, 404,
    ]);
  });

  test('a captcha', async () => {
    const { captcha } = runSample('guides/bans', 2, {
      isSolved: async (token) => token === 'solved',
    });
    const { statuses, send } = await serve([], [loginUnder('captcha')], { policies: { captcha } });
    expect(await statuses(3, '/', { body: { password: 'wrong' } })).toEqual([401, 401, 401]);
    const body = { password: 'right' };
    expect(await send('/', { body })).toMatchObject({
      status: 403,
      body: { code: 'CAPTCHA_REQUIRED' },
    });
    expect(await statuses(1, '/', { body, headers: { 'x-captcha': 'solved' } })).toEqual([201]);
  });

  test('queues', async () => {
    const work = gate();
    const { send } = await serve(
      [runSample('guides/queues').exportLimits],
      [routeUnder('exports', work.pass)],
    );
    const calls = Array.from({ length: 13 }, () => send('/'));
    expect([(await Promise.race(calls)).body.reason, work.entered]).toEqual(['queueFull', 4]);
    work.open();
    expect(tally((await Promise.all(calls)).map(({ status }) => status))).toEqual({
      200: 12,
      429: 1,
    });
  });

  test('tenants', async () => {
    const { service } = await startContext(
      {},
      { imports: [runSample('guides/tenants').poolLimits] },
    );
    const pool = service.policy('pool');
    const held = await Promise.all(
      Array.from({ length: 10 }, () => pool.acquire('', { user: { tenant: 'x' } })),
    );
    const started = [];
    const calls = [];
    for (const tag of ['a1', 'a2', 'a3', 'b1', 'b2', 'p1']) {
      calls.push(
        pool.run('', () => started.push(tag), { user: { tenant: tag[0], paid: tag === 'p1' } }),
      );
      await until(() => pool.statistics().queued === calls.length);
    }
    held[0].release();
    await Promise.all(calls);
    expect(started.join(' ')).toBe('p1 a1 b1 a2 b2 a3');
  });

  test('overload', async () => {
    const { send, clock } = await startWithRoot(runSample('guides/overload').rateLimiting, [Plain]);
    const statuses = [];
    for (let n = 0; n < 51; n++) statuses.push((await send()).status);
    expect([statuses[0], statuses[50]]).toEqual([200, 503]);
    await clock.advance('1s');
    expect((await send()).status).toBe(200);
  });

  test('services', async () => {
    const { invitationLimits, Invitations } = runSample('guides/services');
    const { app } = await startContext(
      {},
      { imports: [invitationLimits], providers: [Invitations] },
    );
    for (let n = 0; n < 20; n++) await app.get(Invitations).invite('ada');
    await expect(app.get(Invitations).invite('ada')).rejects.toThrow('Rate limit exceeded');
  });

  test('responses', async () => {
    const { app, send } = await startWithRoot(runSample('guides/responses').rateLimiting, [Plain]);
    await app.get(RateLimiterService).policy('global').record('127.0.0.1', 100);
    expect(await send()).toMatchObject({
      status: 429,
      headers: { 'retry-after': '60', link: '</pricing>; rel="help"' },
      body: { code: 'SLOW_DOWN' },
    });
  });

  test('WebSockets', async () => {
    const { url } = await startApp(
      {},
      { providers: [runSample('guides/graphql-websockets').ChatGateway] },
    );
    const socket = io(url, { transports: ['websocket'], reconnection: false });
    const replies = [];
    socket.onAny((event, data) => replies.push(data.code ?? event));
    for (let n = 0; n < 6; n++) socket.emit('say');
    await until(() => replies.length === 6).finally(() => socket.disconnect());
    expect(tally(replies)).toEqual({ said: 5, RATE_LIMITED: 1 });
  });

  test('microservices', async () => {
    const sent = [];
    const { MailController } = runSample('guides/microservices', 0, {
      sendMail: async (to) => sent.push(to),
    });
    const tcp = {
      transport: Transport.TCP,
      options: { host: '127.0.0.1', port: await freePort() },
    };
    const configure = (app) => (app.connectMicroservice(tcp), app.startAllMicroservices());
    const { clock, service } = await startApp({}, { controllers: [MailController], configure });
    const client = ClientProxyFactory.create(tcp);
    afterTest(() => client.close());
    let queued = 0;
    service.events.subscribe(({ type }) => type === 'queued' && queued++);
    for (let to = 0; to < 25; to++) client.emit('mail', { to });
    await until(() => queued === 15 && sent.length === 10);
    await until(async () => (await clock.advance(500), sent.length === 25));
    expect(new Set(sent).size).toBe(25);
  });

  test('testing', async () => {
    expect.hasAssertions();
    await runSampleTest('guides/testing', 0);
  });
});
