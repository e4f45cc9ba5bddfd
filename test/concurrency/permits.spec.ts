import { connect } from 'node:net';
import { PassThrough } from 'node:stream';
import {
  Controller,
  Get,
  ParseIntPipe,
  Query,
  Res,
  Sse,
  StreamableFile,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { concat, NEVER, of, retry, timeout } from 'rxjs';
import { concurrency, CurrentLease, EnableRateLimiting, fixedWindow, shared } from 'nestjs-sluice';
import { ADAPTERS, startApp, tally } from '../support/app.js';
import { as, limitedRoute } from '../support/fixtures.js';
import { describeOnBothStores } from '../support/stores.js';
import { gate, until } from '../support/until.js';

describeOnBothStores('concurrency', (createStore) => {
  describe.each(ADAPTERS)('on %s', (adapter) => {
    async function start(slots, policies = {}) {
      const work = gate();
      const slowGuard = gate();
      const stream = new PassThrough();
      const leases = [];
      stream.write('start');

      @Controller()
      @EnableRateLimiting(['slots', ...Object.keys(policies)])
      class Routes {
        @Get('ok') ok() {}
        @Get('work') work(@CurrentLease() lease) {
          leases.push(lease);
          return work.pass();
        }
        @Get('guard') @UseGuards({ canActivate: () => false }) guard() {}
        @Get('slow-guard')
        @UseGuards({ canActivate: () => slowGuard.pass().then(() => true) })
        slowGuard() {
          return work.pass();
        }
        @Get('pipe') pipe(@Query('n', ParseIntPipe) n) {
          return n;
        }
        @Get('throw') throws() {
          throw new Error('failed');
        }
        @Get('other') @EnableRateLimiting(['slots', { key: shared(), limits: '0/s' }]) other() {}
        @Get('hold') hold(@CurrentLease('slots') lease) {
          lease.hold(work.pass());
        }
        @Get('timeout')
        @UseInterceptors({ intercept: (_, next) => next.handle().pipe(timeout(1)) })
        timeout() {
          return work.pass();
        }
        @Get('late') late(@CurrentLease() lease) {
          leases.push(lease);
        }
        @Sse('sse') sse() {
          return concat(of({ data: 'start' }), NEVER);
        }
        @Get('file') file() {
          return new StreamableFile(stream);
        }
        @Get('manual') manual(@Res() response) {
          stream.pipe(response.raw ?? response);
        }
      }
      const app = await startApp(
        { policies: { slots, ...policies } },
        { adapter, createStore, controllers: [Routes] },
      );
      const statistics = () => app.service.policy('slots').statistics();
      const reaches = (name, count) => until(() => statistics()[name] === count);
      return { ...app, work, slowGuard, stream, leases, statistics, reaches };
    }

    it('frees the permit however a request fails', async () => {
      const { send } = await start(concurrency(1));
      for (const [path, status] of Object.entries({
        '/guard': 403,
        '/pipe': 400,
        '/throw': 500,
        '/other': 429,
      })) {
        expect((await send(path)).status).toBe(status);
        expect((await send('/ok')).status).toBe(200);
      }
    });

    it.each([
      ['/sse', 'its client leaves'],
      ['/file', 'its client leaves'],
      ['/manual', 'its client leaves'],
      ['/file', 'it ends'],
      ['/manual', 'it ends'],
    ])('holds the permit of %s until %s', async (path, ending) => {
      const { send, stream, reaches } = await start(concurrency(1));
      const streaming = send(path);
      await streaming.started;
      expect(await send('/sse')).toMatchObject({ status: 429, body: { reason: 'limit' } });
      if (ending === 'it ends') stream.end();
      else streaming.leave();
      await reaches('held', 0);
      expect((await send('/ok')).status).toBe(200);
    });

    it('runs no more handlers than it has permits, however many clients leave', async () => {
      const { send, work, leases, statistics, reaches, allLeft } = await start(concurrency(2));
      for (let n = 1; n <= 20; n++) {
        const request = send('/work');
        await until(() => work.entered + statistics().rejected === n);
        request.leave();
        await allLeft();
      }
      expect(work.entered).toBe(2);
      await until(() => leases.every(({ signal }) => signal.aborted));
      work.open();
      await reaches('held', 0);
    });

    it('skips the handler of a client that left during a later guard', async () => {
      const { send, work, slowGuard, reaches, logs } = await start(concurrency(1));
      const request = send('/slow-guard');
      await until(() => slowGuard.entered);
      request.leave();
      await reaches('held', 0);
      slowGuard.open();
      expect((await send('/ok')).status).toBe(200);
      expect([work.entered, logs]).toEqual([0, []]);
    });

    it('holds nothing for a client that left before the decision', async () => {
      const lookup = gate();
      const { send, work, reaches, statistics, allLeft } = await start({
        limits: () => lookup.pass().then(() => concurrency(1)),
      });
      const request = send('/work');
      await until(() => lookup.entered);
      request.leave();
      await allLeft();
      lookup.open();
      await reaches('acquired', 1);
      expect([work.entered, statistics().held]).toEqual([0, 0]);
    });

    it('frees the permits of pipelined requests when their socket closes', async () => {
      const { url, work, reaches } = await start(concurrency(20));
      const socket = connect(new URL(url).port, '127.0.0.1');
      socket.write('GET /work HTTP/1.1\r\nHost: test\r\n\r\n'.repeat(15));
      await reaches('held', 15);
      socket.destroy();
      work.open();
      await reaches('held', 0);
    });

    it('keeps a permit for work that outlasts the response', async () => {
      const { statuses, work, reaches } = await start(concurrency(1));
      expect(await statuses(2, '/hold')).toEqual([200, 429]);
      work.open();
      await reaches('held', 0);
    });

    it('keeps the permit of a handler that runs on behind a timeout', async () => {
      const { statuses, work, reaches } = await start(concurrency(1));
      expect(await statuses(2, '/timeout')).toEqual([500, 429]);
      work.open();
      await reaches('held', 0);
    });

    it('reports no departure of a client that got its answer', async () => {
      const { send, leases, allLeft } = await start(concurrency(1));
      await send('/late');
      await allLeft();
      expect(leases[0].signal.aborted).toBe(false);
    });

    it('charges a waiter nothing until its turn, and never runs one that left', async () => {
      const { send, work, reaches, service } = await start(
        { limits: concurrency(1), queue: { limit: 5 } },
        { rate: fixedWindow('10/minute') },
      );
      const requests = [send('/work'), send('/work'), send('/work')];
      await reaches('queued', 2);
      const leaver = send('/work');
      await reaches('queued', 3);
      leaver.leave();
      await reaches('queued', 2);
      work.open();
      expect(tally((await Promise.all(requests)).map(({ status }) => status))).toEqual({ 200: 3 });
      expect([work.entered, (await service.policy('rate').peek('127.0.0.1')).remaining]).toEqual([
        3, 7,
      ]);
    });

    it("lets one tenant's waiters neither hold a shared permit nor delay another tenant", async () => {
      const tenant = {
        key: (ctx) => ctx.request.headers.user,
        stage: 'afterAuth',
        limits: concurrency(1),
        queue: { limit: 5 },
      };
      const { send, work, reaches, service } = await start(tenant, {
        all: { key: shared(), limits: concurrency(2), queue: { limit: 5 } },
      });
      const requests = [1, 2, 3].map(() => send('/work', as('ann')));
      await reaches('queued', 2);
      expect((await send('/ok', as('bob'))).status).toBe(200);
      requests.push(...['bob', 'bob', 'cy', 'cy'].map((user) => send('/work', as(user))));
      await until(() => work.entered === 2);
      expect(service.policy('all').statistics().held).toBe(2);
      work.open();
      expect(tally((await Promise.all(requests)).map(({ status }) => status))).toEqual({ 200: 7 });
    });

    it('never lets one tenant fill the shared queue', async () => {
      const tenant = {
        key: (ctx) => ctx.header('user'),
        stage: 'afterAuth',
        limits: concurrency(1),
        queue: { limit: 1 },
      };
      const { send, work, reaches, service } = await start(
        { key: shared(), limits: concurrency(1), queue: { limit: 2 } },
        { tenant },
      );
      const requests = [1, 2, 3, 4].map(() => send('/work', as('ann')));
      await until(() => service.policy('tenant').statistics().rejected === 2);
      requests.push(send('/work', as('bob')));
      await reaches('queued', 1);
      work.open();
      expect(tally((await Promise.all(requests)).map(({ status }) => status))).toEqual({
        200: 3,
        429: 2,
      });
    });

    it('rejects a waiter whose turn comes when a policy with no queue is spent', async () => {
      const { send, work, reaches } = await start(
        { limits: concurrency(1), queue: { limit: 5 } },
        { rate: '2/minute' },
      );
      const requests = [send('/work'), send('/work'), send('/work')];
      await reaches('queued', 2);
      work.open();
      expect(tally((await Promise.all(requests)).map(({ body }) => body.policy ?? 'ok'))).toEqual({
        ok: 2,
        rate: 1,
      });
    });

    it('answers its waiters when the app closes', async () => {
      const { app, send, reaches } = await start({ limits: '1/10s', queue: { limit: 5 } });
      await send('/ok');
      const waiting = send('/ok', { headers: { connection: 'keep-alive' } });
      await reaches('queued', 1);
      await app.close();
      expect(await waiting).toMatchObject({
        status: 503,
        body: { reason: 'shutdown' },
        headers: { connection: 'close' },
      });
    });
  });
});

it('frees a permit under a serverless adapter, whose socket is a plain object', async () => {
  const configure = (app) =>
    app.use((request, _response, next) => {
      Object.defineProperty(request, 'socket', {
        value: { remoteAddress: '192.0.2.1', destroy() {} },
      });
      next();
    });
  const { statuses } = await startApp(
    {},
    { controllers: [limitedRoute(concurrency(1))], configure },
  );
  expect(await statuses(2, '/')).toEqual([200, 200]);
});

it('keeps the permit of a webhook that is answered first, and gets its permit at a retry', async () => {
  const [answered, work] = [gate(), gate()];
  const answerFirst = {
    async intercept(context, next) {
      context.switchToHttp().getResponse().end();
      await answered.pass();
      return next.handle().pipe(retry({ delay: async () => rival.release() }));
    },
  };
  @Controller()
  @UseInterceptors(answerFirst)
  class Hooks {
    @Get() @EnableRateLimiting('slots') async hook(@Res() response) {
      if (response.writableEnded) await work.pass();
    }
  }
  const { send, service } = await startApp(
    { policies: { slots: { key: shared(), limits: concurrency(1) } } },
    { controllers: [Hooks] },
  );
  const slots = service.policy('slots');
  await send('/');
  await until(() => slots.statistics().held === 0);
  const rival = await slots.acquire();
  answered.open();
  await until(() => work.entered === 1);
  expect(slots.statistics()).toMatchObject({ rejected: 1, held: 1 });
  work.open();
  await until(() => slots.statistics().held === 0);
});
