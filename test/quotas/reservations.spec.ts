import {
  applyDecorators,
  BadRequestException,
  Body,
  Controller,
  Injectable,
  Post,
  UseGuards,
  UseInterceptors,
  UsePipes,
} from '@nestjs/common';
import {
  CurrentLease,
  EnableRateLimiting,
  fixedWindow,
  RateLimiterService,
  shared,
} from 'nestjs-sluice';
import { catchError, retry, throwError } from 'rxjs';
import { ADAPTERS, startApp } from '../support/app.js';
import { describeFleet } from '../support/fleet.js';
import { gate, until } from '../support/until.js';
import { authGuard, GATEWAYS, GRAPHQL, MICROSERVICES } from '../transports/transports.js';
import { alertLog, usedBy } from './support.js';

const limits = [
  fixedWindow('100/month', { name: 'requests' }),
  fixedWindow('1000/month', { name: 'plan', unit: 'output', alertAt: 0.8 }),
];
const MONTH = 30 * 86_400_000;

/** A route whose body says where the call stops or waits, and what it settles. */
function define(options = undefined, isDecorated = true) {
  const slow = gate();
  const step = async (name, { stop, wait }) => {
    if (wait === name) await slow.pass();
    if (stop === name) throw new BadRequestException();
  };
  const guard = { canActivate: (c) => step('guard', c.getArgs()[0].body).then(() => true) };
  const pipe = { transform: (body) => step('pipe', body).then(() => body) };
  const masking = {
    intercept: (_, next) =>
      next.handle().pipe(catchError(() => throwError(() => new BadRequestException()))),
  };
  const started = [];
  @Controller()
  class Generation {
    @Post()
    @UseGuards(guard)
    @UseInterceptors(masking)
    @applyDecorators(...(isDecorated ? [EnableRateLimiting('test', options)] : []))
    async generate(@Body(pipe) body, @CurrentLease() lease) {
      started.push(body);
      const work = step('handler', body).then(
        () => body.used && lease.settle({ output: body.used }),
      );
      return body.holds ? lease.hold(work) : work;
    }
  }
  const { lines, onAlert } = alertLog();
  const reserve = options ? undefined : { output: 450 };
  const policy = { key: shared(), stage: 'beforeAuth', limits, reserve, onAlert, blockFor: '1h' };
  return { policy, controllers: [Generation], slow, started, alerts: lines };
}

const comesTo = (limiter, used) =>
  until(async () => JSON.stringify(await usedBy(limiter)) === JSON.stringify(used));

describeFleet('a reservation', (start) => {
  describe.each(ADAPTERS)('on %s', (adapter) => {
    it.each([
      [{ stop: 'guard' }, 0],
      [{ stop: 'pipe' }, 0],
      [{ stop: 'handler' }, 450],
      [{}, 450],
      [{ used: 3 }, 3],
      [{ used: 700 }, 700],
    ])('of a call with %j ends as %i, and the call counts as a request', async (body, plan) => {
      const { policy, controllers } = define();
      const { send, limiter, settle } = await start(1, { test: policy }, { controllers, adapter });
      await send('/', { body });
      await comesTo(limiter(), { requests: 1, plan });
      await settle();
      const next = await limiter().tryAcquire('key', { cost: { output: 1000 } });
      expect(next.retryAfterMs).toBe(plan ? MONTH : undefined);
    });
  });

  it.each([true, false])(
    'by the middleware ends likewise, with a decorator: %p',
    async (isDecorated) => {
      const { policy, controllers } = define(undefined, isDecorated);
      const configure = (app) => {
        app.use(app.get(RateLimiterService).middleware('test'));
        app.use('/raw', (_request, response) => response.end());
      };
      const { send, limiter } = await start(1, { test: policy }, { controllers, configure });
      const calls = [
        ['/', { stop: 'guard' }, 0],
        ['/', { stop: 'pipe' }, 0],
        ['/missing', {}, 0],
        ['/', { used: 3 }, 3],
        ['/', { stop: 'handler' }, 453],
        ['/raw', {}, 903],
      ];
      for (const [at, [path, body, plan]] of calls.entries()) {
        await send(path, { body });
        expect(await comesTo(limiter(), { requests: at + 1, plan })).toBe(true);
      }
    },
  );

  it.each([
    ['a policy', undefined],
    ['a decorator', { reserve: { output: 450 } }],
  ])('by %s counts, but causes no long wait, no block and no alert', async (_, options) => {
    const { policy, controllers, slow, alerts } = define(options);
    const { apps, limiter } = await start(2, { test: policy }, { controllers });
    const open = apps.map(({ send }) => send('/', { body: { wait: 'handler', used: 3 } }));
    await until(() => slow.entered === 2);

    const { status, headers } = await apps[0].send('/', { body: {} });
    expect([status, headers['retry-after']]).toEqual([429, undefined]);
    expect(headers.ratelimit).toContain('"plan";a=100;w=60');
    slow.open();
    await Promise.all(open);
    expect(await limiter().peek()).toMatchObject({ blockedMs: 0, quotas: [{}, { used: 6 }] });
    expect(alerts).toEqual([]);
  });

  it.each([
    ['whose client has left', false],
    ['that has answered and holds its work', true],
  ])('stays open for a handler %s', async (_, holds) => {
    const { policy, controllers, slow, alerts } = define({ reserve: { output: 900 } });
    const { send, limiter, allLeft, settle } = await start(1, { test: policy }, { controllers });
    const request = send('/', { body: { wait: 'handler', used: 3, holds } });
    await until(() => slow.entered === 1);
    await (holds ? request : request.leave());
    await allLeft().then(settle);
    slow.open();
    await comesTo(limiter(), { requests: 1, plan: 3 });
    expect(alerts).toEqual([]);
  });

  it.each([
    ['guard', 0],
    ['pipe', 450],
  ])('gives no free work to a client that leaves in a %s', async (wait, plan) => {
    const { policy, controllers, slow, started } = define();
    const { send, limiter, allLeft, settle } = await start(1, { test: policy }, { controllers });
    const request = send('/', { body: { wait } });
    await until(() => slow.entered === 1);
    request.leave();
    await allLeft();
    slow.open();
    await settle();
    expect([started.length, await usedBy(limiter())]).toEqual([plan && 1, { requests: 1, plan }]);
  });

  it('stays pending after it is settled, until refundIf has judged the call', async () => {
    const { lines, onAlert } = alertLog();
    @Controller()
    class Failing {
      @Post()
      @EnableRateLimiting('test')
      async fail(@CurrentLease() lease) {
        await lease.settle({ output: 900 });
        throw new BadRequestException();
      }
    }
    const test = {
      key: shared(),
      limits,
      reserve: { output: 1 },
      refundIf: ({ ok }) => !ok,
      onAlert,
    };
    const { send, limiter } = await start(1, { test }, { controllers: [Failing] });
    await send('/', { body: {} });
    await comesTo(limiter(), { requests: 0, plan: 0 });
    expect(lines).toEqual([]);
  });

  it.each([
    ['is released', (lease) => lease.release()],
    ['is settled', (lease) => lease.settle({ output: 900 })],
    ['is ten minutes old', (_, pass) => pass(600_000)],
  ])('of a limiter call is final once its lease %s', async (_, end) => {
    const { lines, onAlert } = alertLog();
    const test = { limits, reserve: ({ data }) => data, onAlert };
    const { limiter, pass } = await start(1, { test });
    const call = () => limiter().tryAcquire('key', { data: { output: 900 } });
    const lease = await call();
    await pass(0);
    expect([(await call()).retryAfterMs, lines]).toEqual([undefined, []]);
    await end(lease, pass);
    await until(() => lines.length > 0);
    expect((await call()).retryAfterMs).toBeGreaterThan(MONTH / 2);
    expect(lines).toEqual(['key plan 0.8: 900']);
  });

  it('raises no alert if it is settled right after its release', async () => {
    const { lines, onAlert } = alertLog();
    const { limiter, settle } = await start(1, { test: { limits, reserve: 90, onAlert } });
    const lease = await limiter().acquire('key', { cost: { output: 900 } });
    lease.release();
    await lease.settle({ output: 1 });
    await settle();
    expect([lines, await usedBy(limiter())]).toEqual([[], { requests: 1, plan: 1 }]);
  });
});

it('tells apart the calls of one handler that are in its pipe together', async () => {
  const { policy, controllers, slow } = define({ reserve: { output: 100 } });
  const { send, service } = await startApp({ policies: { test: policy } }, { controllers });
  const stops = ['pipe', undefined, 'pipe', undefined, 'pipe'];
  const requests = stops.map((stop) => send('/', { body: { wait: 'pipe', stop } }));
  await until(() => slow.entered === stops.length);
  slow.open();
  await Promise.all(requests);
  expect(await comesTo(service.policy('test'), { requests: 5, plan: 200 })).toBe(true);
});

describe.each([...GATEWAYS, ...GRAPHQL, ...MICROSERVICES])(
  'a reservation on $name',
  (transport) => {
    const { Host, Handle, Data } = transport;

    async function start(stage, ...interceptors) {
      const pipe = {
        transform(value) {
          if (value?.tag === 'invalid') throw transport.denial();
          return value;
        },
      };
      let attempts = 0;
      @Injectable()
      @Host()
      @UseGuards(authGuard(transport))
      class Handlers {
        @Handle('work')
        @EnableRateLimiting('test')
        @UsePipes(pipe)
        @UseInterceptors(...interceptors)
        async work(@Data() data, @CurrentLease() lease) {
          if (data.fail && attempts++ === 0) throw transport.denial();
          await lease.settle({ output: 3 });
          return 'done';
        }
      }
      const test = { key: shared(), stage, limits, reserve: { output: 100 }, onAlert() {} };
      const app = await transport.start({ policies: { test } }, Handlers);
      return { ...app, client: await app.connect(), limiter: app.service.policy('test') };
    }

    it.each(['beforeAuth', 'afterAuth'])('is settled, stands or goes back, %s', async (stage) => {
      const { client, limiter, clock } = await start(stage);
      for (const data of [{}, { fail: true }, { tag: 'invalid' }]) await client.ask(data);
      expect(await usedBy(limiter)).toEqual({ requests: 3, plan: 103 });
      await client.ask({ deny: true });
      await clock.advance('10s');
      expect((await usedBy(limiter)).plan).toBe(103);
    });

    it('is settled by the attempt that an interceptor makes next', async () => {
      const retrying = { intercept: (_, next) => next.handle().pipe(retry(1)) };
      const { client, limiter } = await start('afterAuth', retrying);
      await client.ask({ fail: true });
      expect(await usedBy(limiter)).toEqual({ requests: 1, plan: 3 });
    });
  },
);
