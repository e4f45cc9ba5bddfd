import { Catch, Controller, ForbiddenException, Get, HttpException } from '@nestjs/common';
import { parseList } from 'structured-headers';
import {
  concurrency,
  fixedWindow,
  InjectRateLimiter,
  RateLimitExceededException,
  tokenBucket,
} from 'nestjs-sluice';
import { ADAPTERS, startApp } from '../support/app.js';
import { limitedRoute } from '../support/fixtures.js';

const limitHeaders = ({ headers }) =>
  Object.fromEntries(Object.entries(headers).filter(([name]) => /ratelimit|retry/.test(name)));

describe.each(ADAPTERS)('on %s', (adapter) => {
  const start = (policies, options, setup) =>
    startApp(
      { policies, ...options },
      { adapter, controllers: [limitedRoute(Object.keys(policies))], ...setup },
    );

  async function rejection(policy, options, setup) {
    const app = await start({ api: { limits: '1/minute', ...policy } }, options, setup);
    await app.send('/');
    await app.clock.advance(30_001);
    return app.send('/');
  }

  it('answers 429 with a body that says why, and a wait that is rounded up', async () => {
    const { status, body } = await rejection();
    expect(status).toBe(429);
    expect(body).toEqual({
      statusCode: 429,
      error: 'Too Many Requests',
      message: 'Rate limit exceeded. Retry in 30 seconds.',
      policy: 'api',
      reason: 'limit',
      rejectedBy: 'api',
      retryAfter: 30,
    });
  });

  const policyField = { 'ratelimit-policy': '"api";q=1;w=60' };
  const legacy = {
    'x-ratelimit-limit': '1',
    'x-ratelimit-remaining': '0',
    'x-ratelimit-reset': '30',
  };
  it.each([
    [undefined, { ...policyField, ratelimit: '"api";a=0;w=30' }],
    ['draft-8', { ...policyField, ratelimit: '"api";r=0;t=30' }],
    ['x-ratelimit', legacy],
    [['draft-12', 'x-ratelimit'], { ...policyField, ratelimit: '"api";a=0;w=30', ...legacy }],
    [false, {}],
  ])('sends the headers of style %j', async (headers, expected) => {
    expect(limitHeaders(await rejection({}, { headers }))).toEqual({
      ...expected,
      'retry-after': '30',
    });
  });

  it('describes every kind of limit, and shows only the policies that want it', async () => {
    const { send } = await start({
      api: [fixedWindow('20/500ms'), tokenBucket('10/minute', { burst: 50 }), concurrency(4)],
      quiet: { limits: '5/minute', headers: false },
      old: { limits: '7/minute; 3/hour', headers: 'x-ratelimit' },
    });
    expect(limitHeaders(await send('/'))).toEqual({
      'ratelimit-policy':
        '"api-500ms";q=40;w=1, "api-1m";q=10;w=60, "api-concurrent";q=4;qu="concurrent-requests"',
      ratelimit: '"api-500ms";a=19;w=1, "api-1m";a=49;w=6, "api-concurrent";a=3',
      'x-ratelimit-limit': '3',
      'x-ratelimit-remaining': '2',
      'x-ratelimit-reset': '3600',
    });
  });

  it('reports the longest wait, no later reset, and no charge on the other policies', async () => {
    const { send, statuses } = await start({
      day: '9/day',
      second: '1/second',
      minute: '1/minute',
    });
    await statuses(3, '/');
    const { headers, body } = await send('/');
    expect(body.policy).toBe('minute');
    expect(headers.ratelimit).toBe('"minute";a=0;w=60, "day";a=8;w=60, "second";a=0;w=1');
  });

  it('keeps any name as text, and every name unique', async () => {
    const { send } = await start({
      'a "b", \\ é\r\nX: y': '1/s',
      one: fixedWindow('1/s', { name: 'Burst' }),
      two: fixedWindow('1/s', { name: 'burst' }),
    });
    const { headers } = await send('/');
    for (const field of [headers.ratelimit, headers['ratelimit-policy']]) {
      expect(parseList(field).map(([name]) => name)).toEqual([
        'a "b", \\ %C3%A9%0D%0AX: y',
        'Burst',
        'burst-2',
      ]);
    }
  });

  it('gives no retry time for a cost that can never pass', async () => {
    const { status, headers, body } = await rejection({ cost: 2 });
    expect([status, body.reason, body.retryAfter, headers['retry-after']]).toEqual([
      429,
      'tooCostly',
      undefined,
      undefined,
    ]);
  });

  it('answers with problem details', async () => {
    const { headers, body } = await rejection({}, { problemDetails: true });
    expect(headers['content-type']).toMatch(/^application\/problem\+json/);
    expect(body).toMatchObject({
      type: 'https://iana.org/assignments/http-problem-types#quota-exceeded',
      status: 429,
      'violated-policies': ['api'],
      retryAfter: 30,
    });
  });

  it("takes the policy's status and hook before the module's", async () => {
    const hook = (who) => async (lease, ctx) =>
      ctx.setHeader('X-Hook', `${who} ${lease.reason} ${ctx.ip}`);
    const module = { statusCode: '420', onRejected: hook('module') };
    expect(await rejection({}, module)).toMatchObject({
      status: 420,
      headers: { 'x-hook': 'module limit 127.0.0.1' },
    });
    expect(await rejection({ statusCode: 503, onRejected: hook('own') }, module)).toMatchObject({
      status: 503,
      headers: { 'x-hook': 'own limit 127.0.0.1' },
    });
  });

  it('lets a hook throw its own error', async () => {
    const onRejected = () => {
      throw new ForbiddenException('Upgrade your plan.');
    };
    expect(await rejection({ onRejected })).toMatchObject({
      status: 403,
      body: { message: 'Upgrade your plan.' },
      headers: { 'retry-after': '30' },
    });
  });

  it("answers a limiter's exception from inside a handler like any other rejection", async () => {
    @Controller()
    class Routes {
      constructor(@InjectRateLimiter('sms') readonly sms) {}
      @Get() send() {
        return this.sms.run('provider', () => 'sent');
      }
    }
    const { send } = await startApp(
      { policies: { sms: '1/minute' }, problemDetails: true },
      { adapter, controllers: [Routes] },
    );
    await send('/');
    expect(await send('/')).toMatchObject({
      status: 429,
      headers: { 'retry-after': '60', 'content-type': expect.stringContaining('problem+json') },
    });
  });

  it('shows exception filters the lease', async () => {
    @Catch(RateLimitExceededException)
    class Filter {
      catch(exception, host) {
        host
          .switchToHttp()
          .getResponse()
          .status(429)
          .send({ isHttp: exception instanceof HttpException, wait: exception.lease.retryAfterMs });
      }
    }
    const { body } = await rejection(
      {},
      {},
      { configure: (app) => app.useGlobalFilters(new Filter()) },
    );
    expect(body).toEqual({ isHttp: true, wait: 29_999 });
  });
});
