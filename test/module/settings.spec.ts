import { Controller, Get, Injectable, Module, Scope, UseGuards } from '@nestjs/common';
import { ConfigModule, ConfigService } from '@nestjs/config';
import { Test } from '@nestjs/testing';
import {
  adaptive,
  byIp,
  byUser,
  concurrency,
  CurrentLease,
  DisableRateLimiting,
  EnableRateLimiting,
  fixedWindow,
  getRateLimiterToken,
  leakyBucket,
  MemoryStore,
  RateLimiterModule,
  RateLimiterService,
  slidingWindow,
  tokenBucket,
} from 'nestjs-sluice';
import { closeAfterTest, startApp, startContext, startLimiter } from '../support/app.js';
import { passes } from '../support/calls.js';
import { limitedRoute, route } from '../support/fixtures.js';

async function boot(...imports) {
  const app = closeAfterTest(await Test.createTestingModule({ imports }).compile());
  return app.init();
}

describe('a mistake stops the start-up', () => {
  it.each([
    [
      undefined,
      'limits: expected a rate such as "100/minute", a limit or a list of them, but got undefined',
    ],
    ['', 'expected a rate such as "100/minute" or "5 per 15m", but got ""'],
    ['-5/minute', 'in "-5/minute": expected a whole number from 0'],
    ['2,5/second', 'expected a whole number'],
    ['1.000/day', '"1.000" could be thousands or a fraction. Write 1000'],
    ['0.001/year', 'whole only in a window 1000 times as long'],
    ['16.67/s', '16.67 is whole only in a window 100 times as long. Round it'],
    ['500000/1M', '"1M" could be months or minutes. Write "1mo" or "1min".'],
    ['5 PER M', 'Write "mo" or "min".'],
    [{ limit: 5, window: '3 M' }, 'Write "3mo" or "3min".'],
    [{ limits: '1/s', blockFor: '1Y6M' }, 'blockFor: "1Y6M" could be months or minutes'],
    ['5/01:00', 'expected a duration with a unit'],
    ['5/P', 'expected a duration with a unit'],
    ['5/60', 'expected a duration with a unit'],
    ['5/0s', 'from 1ms to 10 years'],
    ['5/11 years', 'from 1ms to 10 years'],
    ['5/fortnight', 'unknown unit "fortnight"'],
    ['1000000000001/day', 'from 0 to 1,000,000,000,000'],
    [100, 'but got 100'],
    [{ limit: 5, window: 60 }, 'window: expected a duration with a unit'],
    [{ limit: 10, ttl: 60_000 }, "another limiter's way to write a rate. Write '10/1m'."],
    [{ limit: '10', ttl: 60 }, "Write '10/60ms', or '10/1m' for seconds."],
    [{ limits: [{ limit: 10, ttl: 1000 }] }, "Write '10/1s'."],
    [fixedWindow({ max: 100, windowMs: 900_000 }), "Write '100/15m'."],
    [{ limit: 10, ttl: 3600 }, "or '10/1h' for seconds."],
    [{ max: 10, timeWindow: '1 hour' }, "Write '10/1 hour'."],
    [{ points: 6, duration: 1 }, "Write '6/1s'."],
    [{ limit: 5 }, 'unknown option "limit". The options are limits, '],
    [{ key: byIp() }, 'limits: expected a rate'],
    [fixedWindow(undefined), 'fixedWindow: rate: expected a rate'],
    [fixedWindow('1/s', { burst: 2 }), 'fixedWindow: unknown option "burst"'],
    [{ algorithm: 'gcra', rate: '1/s' }, 'algorithm: expected one of "fixedWindow"'],
    [slidingWindow('1/s', { segments: 0 }), 'segments: expected a whole number from 1 to 1,000'],

    [tokenBucket('1/year', { burst: 1000 }), 'over 100 years'],
    [leakyBucket('1/s'), 'leakyBucket: capacity: expected a whole number'],
    [concurrency(''), 'concurrency: count: expected a whole number'],
    ['5/minute; 9/60s', 'two limits are both called "api-1m". Give each its own "name"'],
    [{ limits: '1/s', key: () => 'a' }, 'must state its "stage"'],
    [{ limits: '1/s', key: byUser }, 'write byUser()'],
    [{ limits: '1/s', key: 'user' }, 'key: expected byIp(), byUser(), shared() or a function'],
    [{ limits: '1/s', key: byUser(), stage: 'beforeAuth' }, 'byUser() needs the auth guards'],
    [{ limits: '1/s', cost: -1 }, 'cost: expected a number from 0'],
    [{ limits: '1/s', blockFor: 30 }, 'blockFor: expected a duration with a unit'],
    [
      { limits: '1/s', queue: { limit: 5, maxWait: '5000' } },
      'queue: maxWait: expected a duration with a unit',
    ],
    [{ limits: '1/s', queue: {} }, 'queue: limit: expected a whole number'],
    [{ limits: () => '1/s', queue: { priority: () => 1 } }, 'Only a leakyBucket can do without'],
    [{ limits: '1/s', queue: { limit: 1, priority: 1 } }, 'queue: priority: expected a function'],
    [{ limits: '1/s', queue: { limit: 1, fairBy: byUser } }, 'fairBy: expected a function such as'],
    [{ limits: '1/s', queue: { limit: 1, fairBy: byUser() } }, 'fairBy: expected a function'],
    [adaptive('1/s', { latency: 2000 }), 'latency: expected a duration with a unit'],
    [{ limits: '1/s', headers: ['draft-8', 'draft-12'] }, 'Keep one'],
    [{ limits: '1/s', statusCode: 200 }, 'statusCode: expected a whole number from 400 to 599'],
    [{ limits: '1/s', skip: true }, 'skip: expected a function'],
    [{ limits: adaptive('1/s', { floor: 20 }) }, 'floor: expected a fraction'],
    [adaptive('1/eon', { floor: 0.2 }), 'unknown unit "eon"'],
  ])('in the policy %j', async (api, message) => {
    const failure = startContext({ policies: { api } });
    await expect(failure).rejects.toThrow(/^Rate limit policy "api": /);
    await expect(failure).rejects.toThrow(message);
  });

  it.each([
    [{ globalPolicy: '"300/minute"' }, 'the rate "\\"300/minute\\"" has quotes in it'],
    [{ polices: {} }, 'unknown option "polices"'],
    [{ policies: [] }, 'policies: expected a plain object'],
    [{ policies: { '5/minute': '1/s' } }, 'its name reads as a rate'],
    [{ policies: { '': '1/s' } }, 'expected a name'],
    [{ globalPolicy: undefined }, 'globalPolicy is undefined. Give a policy, or [] for none.'],
    [{ globalPolicy: 'nope' }, 'globalPolicy: there is no rate limit policy named "nope"'],
    [{ globalPolicy: '5/fortnight', enabled: false }, 'unknown unit "fortnight"'],
    [{ enabled: '' }, 'enabled: expected true or false'],
    [{ store: 'redis://localhost' }, 'store: expected a store'],
    [{ trustedProxies: true }, 'lets callers choose their address'],
    [{ trustedProxies: '0.0.0.0/0, ::/0' }, 'lets callers choose their address'],
    [{ clientIpHeader: 'x-real-ip' }, '"clientIpHeader" needs "trustedProxies"'],
    [
      { clientIpHeader: 'x-real-ip', trustedProxies: '' },
      '"clientIpHeader" needs "trustedProxies"',
    ],
    [
      { clientIpHeader: 'a, b', trustedProxies: 1 },
      'clientIpHeader: expected the name of one header',
    ],
    [{ throttlers: [{ limit: 10, ttl: 60_000 }] }, "Write { globalPolicy: '10/1m' }."],
    [{ trustedProxies: ['10.0.0.0/33'] }, '"10.0.0.0/33" is not an address'],
    [{ exempt: ['10'] }, 'exempt: "10" is not an address'],
    [{ ipv6Prefix: 129 }, 'ipv6Prefix: expected a whole number from 1 to 128'],
    [{ rules: [{ path: '/gone', policy: '1/s' }] }, 'rule ALL /gone matches no route'],
    [
      { rules: [{ path: '/', method: 'FETCH', policy: '1/s' }] },
      'rule 1: method: expected one of "GET"',
    ],
    [{ rules: [{ path: '/' }] }, "rule ALL /: expected a policy's name"],
  ])('in the options %j', async (options, message) => {
    await expect(startApp(options, { controllers: [route()] })).rejects.toThrow(message);
  });

  class Unlisted {
    limits = '1/s';
  }
  it.each([
    [
      [EnableRateLimiting('lgoin')],
      'on TestController.index: there is no rate limit policy named "lgoin". The known policies are "login", "api".',
    ],
    [[EnableRateLimiting(undefined)], "TestController.index: expected a policy's name"],
    [[EnableRateLimiting([])], 'expected at least one policy'],
    [[EnableRateLimiting({ limits: '5' })], 'policy "TestController.index": limits'],
    [[EnableRateLimiting('api', { cost: 'many' })], 'cost: expected a whole number'],
    [[EnableRateLimiting({ default: { limit: 3, ttl: 60_000 } })], "Write '3/1m'."],
    [[EnableRateLimiting('api', { skipglobal: true })], 'unknown option "skipglobal"'],
    [[EnableRateLimiting(Unlisted)], 'Nest has to build Unlisted'],
    [[EnableRateLimiting('api'), DisableRateLimiting()], 'TestController.index has both'],
    [
      [(target, name) => CurrentLease('lgoin')(target, name, 0)],
      '@CurrentLease: there is no rate limit policy named "lgoin"',
    ],
    [
      [(target, name) => CurrentLease('api')(target, name, 0)],
      "names a policy that doesn't apply here",
    ],
  ])('in a decorator, %#', async (decorators, message) => {
    const policies = { login: '1/s', api: '1/s' };
    await expect(startApp({ policies }, { controllers: [route(...decorators)] })).rejects.toThrow(
      message,
    );
  });

  it('in where a decorator stands', async () => {
    @Injectable()
    @EnableRateLimiting('1/s')
    class Mailer {}
    @Injectable()
    class Texter {
      @EnableRateLimiting('1/s') send() {}
    }
    @Controller()
    class Routes {
      @Get() index() {}
      @DisableRateLimiting() helper() {}
    }
    await expect(startApp({}, { controllers: [route(UseGuards(Mailer))] })).rejects.toThrow(
      'no effect on Mailer',
    );
    await expect(startContext({}, { providers: [Mailer] })).rejects.toThrow('no effect on Mailer');
    await expect(startContext({}, { providers: [Texter] })).rejects.toThrow(
      /no effect on Texter.send.*@InjectRateLimiter/,
    );
    await expect(
      startContext({}, { providers: [{ provide: 'sms', useFactory: () => new Texter() }] }),
    ).rejects.toThrow('no effect on Texter.send');
    await expect(startApp({}, { controllers: [Routes] })).rejects.toThrow(
      'no effect on Routes.helper',
    );
  });

  it('in how the module is imported', async () => {
    @Injectable({ scope: Scope.REQUEST })
    class PerRequest {
      limits = '1/s';
    }
    @Module({ providers: [PerRequest], exports: [PerRequest] })
    class Scoped {}
    await expect(
      boot(
        RateLimiterModule.forRootAsync({
          imports: [Scoped],
          inject: [PerRequest],
          useFactory: () => ({}),
        }),
      ),
    ).rejects.toThrow('depends on a request-scoped provider');
    const policies = { api: '1/s' };
    await expect(
      boot(RateLimiterModule.forRoot({ policies }), RateLimiterModule.forFeature({ policies })),
    ).rejects.toThrow('"api": it is defined twice');
    await expect(boot(RateLimiterModule.forRoot(), RateLimiterModule.forRoot())).rejects.toThrow(
      'imported twice',
    );
    await expect(boot(RateLimiterModule.forFeature({ policies }))).rejects.toThrow('forRoot');
    await expect(
      boot(RateLimiterModule.forRoot({ policies: { api: PerRequest } })),
    ).rejects.toThrow('"api" is request-scoped');
    await expect(
      boot(RateLimiterModule.forRootAsync({ useFactory: () => ({ policies: { api: Unlisted } }) })),
    ).rejects.toThrow('beside useFactory');
    await expect(
      boot(RateLimiterModule.forRootAsync({ useFactory: () => undefined })),
    ).rejects.toThrow('RateLimiterModule: expected an object');
    await expect(
      boot(RateLimiterModule.forRootAsync({ useFactory: () => ({}), policyNames: ['sms'] })),
    ).rejects.toThrow('no rate limit policy named "sms"');
    expect(() => RateLimiterModule.forRootAsync({})).toThrow('either "useFactory" or "useClass"');
    expect(() => new MemoryStore({ maxKeys: 0 })).toThrow('MemoryStore: maxKeys');
  });
});

describe('settings as people type them', () => {
  it.each([
    ...[
      '5/minute',
      '5/min',
      '5/m',
      ' 5 / Minute ',
      '5 PER MINUTE',
      '5 per 60 seconds',
      '5r/m',
      '5 requests per minute',
      '5/60000ms',
      '5/minute;',
      '5\u00a0/\u00a0minute\r\n',
    ].map((rate) => [rate, 5, 60_000]),
    ['1,000/day', 1000, 86_400_000],
    ['10 000 / 1h30m', 10_000, 5_400_000],
    ['20/1.1s', 20, 1100],
    ['1000/month', 1000, 30 * 86_400_000],
    ['1000000000/year', 1e9, 365 * 86_400_000],
    [{ limit: '5', window: '15 Minutes' }, 5, 900_000],
    [
      { algorithm: 'fixed_window', rate: '5/s', burst: null, name: null, weighted: 'TRUE' },
      5,
      1000,
    ],
    [tokenBucket('1/s', { burst: ' 5 ' }), 5, 1000],
  ])('%j', async (limits, limit, resetMs) => {
    const { limiter } = await startLimiter(limits);
    expect((await limiter.acquire('a')).quotas).toEqual([
      { name: 'test', limit, remaining: limit - 1, used: 1, resetMs, windowMs: expect.any(Number) },
    ]);
  });

  it('a list may be split by commas', async () => {
    const { limiter } = await startLimiter('5/second,1,000/minute, 9/day');
    expect((await limiter.peek('a')).quotas.map(({ limit }) => limit)).toEqual([5, 1000, 9]);
  });

  it('a limit of 0 rejects everything, and an empty list nothing', async () => {
    expect(await passes((await startLimiter('0/s')).limiter, 3)).toBe(0);
    expect(await passes((await startLimiter([])).limiter, 3)).toBe(3);
  });
});

describe('module set-up', () => {
  const config = ConfigModule.forRoot({
    ignoreEnvFile: true,
    load: [() => ({ RATE: '2/minute' })],
  });

  @Injectable()
  class FromConfig {
    constructor(readonly config: ConfigService) {}
    limits() {
      return this.config.get('RATE');
    }
    createRateLimiterOptions() {
      return { policies: { sms: this.limits() } };
    }
  }

  it.each([
    {
      inject: [ConfigService],
      useFactory: async (config) => ({ policies: { sms: config.get('RATE') } }),
    },
    { useClass: FromConfig },
  ])('forRootAsync takes options from providers, beside class policies', async (source) => {
    const app = await boot(
      RateLimiterModule.forRootAsync({
        imports: [config],
        policies: { plan: FromConfig },
        policyNames: ['sms'],
        ...source,
      }),
    );
    expect(await passes(app.get(getRateLimiterToken('sms')), 5)).toBe(2);
    expect(await passes(app.get(RateLimiterService).policy('plan'), 5)).toBe(2);
  });

  it('the global policy may be a class', async () => {
    const { statuses } = await startApp(
      { imports: [config], globalPolicy: FromConfig },
      { controllers: [route()] },
    );
    expect(await statuses(3, '/')).toEqual([200, 200, 429]);
  });

  it('a route may name the policy of any feature module', async () => {
    const imports = [{ a: '1/minute' }, { b: '5/minute' }].map((policies) =>
      RateLimiterModule.forFeature({ policies }),
    );
    const { statuses } = await startApp({}, { imports, controllers: [limitedRoute(['a', 'b'])] });
    expect(await statuses(2, '/')).toEqual([200, 429]);
  });
});

it.each([
  ['0.5/s', 1, 2000],
  ['.5 per second', 1, 2000],
  ['1.5/s', 3, 2000],
  ['2.0/minute', 2, 60_000],
  [{ limit: 0.125, window: '1s' }, 1, 8000],
  ['5/PT10M', 5, 600_000],
  ['5/PT0.5S', 5, 500],
  ['5/P1M', 5, 30 * 86_400_000],
  ['5/P1DT12H', 5, 36 * 3_600_000],
  ['5/00:01:00', 5, 60_000],
  ['5/1.00:00:01.5', 5, 86_401_500],
  ['5/1H30M', 5, 5_400_000],
  ['5/1 MIN', 5, 60_000],
  ['5/1Mo', 5, 30 * 86_400_000],
])('reads the rate %j as %d in %d ms', async (rate, limit, resetMs) => {
  const { limiter } = await startLimiter(fixedWindow(rate));
  expect((await limiter.acquire('a')).quotas).toMatchObject([{ limit, resetMs }]);
});
