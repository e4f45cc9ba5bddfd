import {
  Body,
  Controller,
  Get,
  Injectable,
  Module,
  Post,
  Query,
  Redirect,
  UnauthorizedException,
  UseGuards,
} from '@nestjs/common';
import {
  byUser,
  concurrency,
  CurrentLease,
  DisableRateLimiting,
  EnableRateLimiting,
  fixedWindow,
  InjectRateLimiter,
  leakyBucket,
  RateLimiterModule,
} from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';
import { startApp, tally } from '../support/app.js';
import { as, AuthGuard, limitedRoute, route } from '../support/fixtures.js';
import { describeOnBothStores } from '../support/stores.js';
import { gate, until } from '../support/until.js';

describeOnBothStores('policies', (createStore) => {
  const start = (options, controller, setup) =>
    startApp(options, { createStore, controllers: [controller], ...setup });

  it("a class policy from a feature module follows a user's plan as it changes", async () => {
    @Injectable()
    class Plans {
      rate = '2/minute';
      lookups = 0;
      constructor(@InjectRateLimiter('plan') readonly limiter) {}
      async rateOf() {
        this.lookups++;
        if (!this.rate) throw new Error('database down');
        return this.rate;
      }
    }
    @Module({ providers: [Plans], exports: [Plans] })
    class PlansModule {}
    @Injectable()
    class PlanPolicy {
      key = byUser();
      constructor(readonly plans: Plans) {}
      limits(ctx) {
        return this.plans.rateOf(ctx.key);
      }
    }
    const imports = [
      RateLimiterModule.forFeature({ imports: [PlansModule], policies: { plan: PlanPolicy } }),
    ];
    const { app, statuses, send } = await start(
      {},
      route(UseGuards(AuthGuard), EnableRateLimiting('plan')),
      { imports },
    );
    const plans = app.get(Plans);
    expect(await statuses(3, '/', as('ann'))).toEqual([200, 200, 429]);
    expect(plans.lookups).toBe(3);
    plans.rate = '5/minute';
    expect(await statuses(4, '/', as('ann'))).toEqual([200, 200, 200, 429]);
    plans.rate = '1/minute';
    expect(await send('/', as('ann'))).toMatchObject({
      status: 429,
      headers: { ratelimit: '"plan";a=0;w=60' },
    });
    plans.rate = undefined;
    expect(await statuses(1, '/', as('bob'))).toEqual([500]);
  });

  it('anonymous and signed-in callers get different rates', async () => {
    const globalPolicy = { key: byUser(), limits: (ctx) => (ctx.user ? '3/day' : '1/day') };
    const { statuses } = await start(
      { globalPolicy, getUser: (ctx) => ctx.request.headers.user },
      route(),
    );
    expect(await statuses(2, '/')).toEqual([200, 429]);
    expect(await statuses(4, '/', as('ann'))).toEqual([200, 200, 200, 429]);
  });

  it.each([
    ['cost', -1],
    ['cost', Infinity],
    ['cost', NaN],
    ['cost', undefined],
    ['limits', undefined],
    ['limits', ''],
    ['limits', 5],
    ['limits', '-1/minute'],
    ['limits', [null]],
    ['limits', { algorithm: 'tokenBucket', rate: '1/s', burst: NaN }],
  ])(
    'a function that gives %s as %p fails the request, naming the policy',
    async (field, value) => {
      const { statuses, logs } = await start(
        { policies: { plan: { limits: '5/minute', [field]: async () => value } } },
        limitedRoute('plan'),
      );
      expect(await statuses(1, '/')).toEqual([500]);
      expect(logs).toEqual([expect.stringContaining(`policy "plan": ${field}`)]);
    },
  );

  it('a handler settles its lease, which is harmless where nothing is counted', async () => {
    @Controller()
    class Chat {
      @Get()
      @EnableRateLimiting('chat', { cost: 400 })
      async ask(@CurrentLease('chat') lease, @Query('used') used) {
        await lease.settle(Number(used));
        return { left: lease.remaining, aborted: lease.signal.aborted };
      }
      @Get('off')
      @DisableRateLimiting()
      off(@CurrentLease('chat') lease) {
        return this.ask(lease, 5000);
      }
    }
    const chat = { limits: '1000/day', skip: (ctx) => ctx.request.query.skip };
    const { send } = await start({ policies: { chat } }, Chat);
    expect((await send('/?used=100')).body).toEqual({ left: 900, aborted: false });
    expect((await send('/?used=5000&skip=1')).body).toEqual({ left: null, aborted: false });
    expect((await send('/off')).body).toEqual({ left: null, aborted: false });
    expect((await send('/?used=600')).body.left).toBe(300);
    expect((await send('/?used=1')).status).toBe(429);
  });

  it('a calendar month that is spent at its last minute says to retry in 60 s', async () => {
    const clock = new ManualClock('2027-01-31T23:59:00Z');
    const { send } = await start(
      { globalPolicy: fixedWindow('1/month', { align: 'calendar' }) },
      route(),
      { clock },
    );
    await send('/');
    expect((await send('/')).headers['retry-after']).toBe('60');
  });

  describe('refundIf', () => {
    async function startLogin(refundIf, limits = fixedWindow('5/15m')) {
      const check = gate();
      @Controller()
      @EnableRateLimiting('login')
      class Login {
        @Post() async login(@Body() { password }, @CurrentLease() lease) {
          await check.pass();
          if (password === 'costly') await lease.settle(3);
          if (password === 'wrong') throw new UnauthorizedException();
        }
        @Get() @UseGuards(AuthGuard) guarded() {}
      }
      const app = await start({ policies: { login: { limits, refundIf } } }, Login);
      const limiter = app.service.policy('login');
      const left = async () => (await limiter.peek('127.0.0.1')).remaining;
      return {
        ...app,
        check,
        limiter,
        left,
        login: (password) => app.send('/', { body: { password } }),
      };
    }

    it('counts only failures, and lets no more than the limit reach the password check', async () => {
      const { login, check } = await startLogin(({ ok }) => ok);
      check.open();
      for (let n = 0; n < 20; n++) expect((await login('right')).status).toBe(201);
      const answers = await Promise.all(Array.from({ length: 50 }, () => login('wrong')));
      expect(tally(answers.map(({ status }) => status))).toEqual({ 401: 5, 429: 45 });
      expect(check.entered).toBe(25);
    });

    it('gives no refund to a client that hangs up', async () => {
      const { login, check, left, limiter, allLeft } = await startLogin(
        () => true,
        [fixedWindow('5/15m'), concurrency(9)],
      );
      const request = login('right');
      await until(() => check.entered);
      request.leave();
      await allLeft();
      check.open();
      await until(() => limiter.statistics().held === 0);
      expect(await left()).toBe(4);
    });

    it("sees a guard's error, and refunds what was settled too", async () => {
      const outcomes = [];
      const { login, check, send, left } = await startLogin(async (outcome) =>
        outcomes.push(outcome),
      );
      check.open();
      await send('/');
      await login('costly');
      await until(async () => (await left()) === 5);
      expect(outcomes).toEqual([
        { ok: false, status: 401 },
        { ok: true, status: 201 },
      ]);
    });

    it('leaks nothing when it throws', async () => {
      const { login, check, left, logs, limiter } = await startLogin(
        () => Promise.reject(new Error('bug')),
        ['5/15m', concurrency(9)],
      );
      check.open();
      await login('right');
      await login('right');
      expect([await left(), limiter.statistics().held]).toEqual([3, 0]);
      expect(logs).toEqual([expect.stringContaining('refundIf threw')]);
    });
  });

  it('a shadow policy counts and reports, but never rejects, delays or sends headers', async () => {
    const policies = {
      trial: { limits: '1/minute', shadow: true, queue: { limit: 5, maxWait: '5m' } },
      paced: { limits: leakyBucket('1/minute', { capacity: 9 }), shadow: 'true' },
      broken: { limits: () => 'nonsense', shadow: true },
      real: '3/minute',
    };
    const { send, statuses, service, logs } = await start(
      { policies },
      limitedRoute(Object.keys(policies)),
    );
    const rejections = [];
    service.events.subscribe(
      (event) => event.type === 'rejected' && rejections.push([event.policy, event.shadow]),
    );
    await send('/');
    expect((await send('/')).headers.ratelimit).toBe('"real";a=1;w=60');
    expect(await statuses(2, '/')).toEqual([200, 429]);
    expect(rejections).toEqual([
      ['trial', true],
      ['trial', true],
      ['real', false],
      ['trial', true],
    ]);
    expect(logs).toContain('warn: Policy "trial" would have rejected a call (limit).');
  });
});

it.each([
  ['a 304 as ok', '/', [304, 304, 429]],
  ['another redirect as not ok', '/moved', [302, 302, 302]],
])('refundIf sees %s', async (_, path, expected) => {
  @Controller()
  class Routes {
    @Get() index() {
      return 'same';
    }
    @Get('moved') @Redirect('/') moved() {}
  }
  const { statuses } = await startApp(
    { globalPolicy: { limits: '2/minute', refundIf: ({ ok }) => !ok } },
    { controllers: [Routes] },
  );
  expect(await statuses(3, path, { headers: { 'if-none-match': '*' } })).toEqual(expected);
});
