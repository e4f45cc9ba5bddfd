import { once } from 'node:events';
import http2 from 'node:http2';
import { connect } from 'node:net';
import { Readable } from 'node:stream';
import { Controller, Get, StreamableFile } from '@nestjs/common';
import { concurrency, CurrentLease, EnableRateLimiting, shared } from 'nestjs-sluice';
import { ADAPTERS, startApp } from '../support/app.js';
import { gate, until } from '../support/until.js';

const LARGE = 'x'.repeat(30e6);

async function start(slots, setup) {
  const work = gate();
  const signals = [];
  @Controller()
  @EnableRateLimiting('slots')
  class Routes {
    @Get('work') work(@CurrentLease() lease) {
      signals.push(lease.signal);
      return work.pass();
    }
    @Get('large') large() {
      return LARGE;
    }
    @Get('file') file() {
      return new StreamableFile(
        Readable.from(Array(400).fill(Buffer.alloc(65_536))),
      ).setErrorLogger(() => {});
    }
  }
  const app = await startApp(
    { policies: { slots: { key: shared(), ...slots } } },
    { controllers: [Routes], ...setup },
  );
  const limiter = app.service.policy('slots');
  const reaches = (name, count) => until(() => limiter.statistics()[name] === count);
  /** A request on a socket that reads nothing until it is resumed. */
  const ask = (path) => {
    const socket = connect(new URL(app.url).port, '127.0.0.1').on('error', () => {});
    socket.write(`GET ${path} HTTP/1.1\r\nHost: test\r\n\r\n`);
    return socket;
  };
  return { ...app, work, signals, limiter, reaches, ask };
}

describe.each(ADAPTERS)('on %s', (adapter) => {
  const queued = { limits: [concurrency(1), '100/minute'], queue: { limit: 100 } };

  it.each(['destroy', 'resetAndDestroy', 'end'])(
    'runs and charges no waiter that leaves by %s together with the holder',
    async (leave) => {
      const { ask, reaches, work, limiter } = await start(queued, { adapter });
      const holder = ask('/large');
      await once(holder, 'readable');
      const waiters = Array.from({ length: 20 }, () => ask('/work'));
      await reaches('queued', 20);
      for (const waiter of waiters) waiter[leave]();
      holder.destroy();
      await reaches('queued', 0);
      await reaches('held', 0);
      expect(work.entered).toBe(0);
      expect((await limiter.peek()).quotas[1].remaining).toBe(99);
    },
  );

  it('keeps the permit of a client that half-closes and reads on', async () => {
    const { ask, reaches, app, limiter } = await start({ limits: concurrency(1) }, { adapter });
    const accepted = once(app.getHttpServer(), 'connection');
    const socket = ask('/large');
    await once(socket, 'readable');
    socket.end();
    const [served] = await accepted;
    await until(() => served.writableEnded);
    expect(limiter.statistics().held).toBe(1);
    socket.resume();
    await reaches('held', 0);
  });

  it('runs no waiter that a timeout has answered', async () => {
    const responses = [];
    const configure = (app) => app.use((_, response, next) => (responses.push(response), next()));
    const { send, reaches, work, limiter, logs } = await start(queued, { adapter, configure });
    const holder = await limiter.acquire();
    const waiter = send('/work', { headers: { connection: 'keep-alive' } });
    await reaches('queued', 1);
    responses[0].writeHead(503).end();
    holder.release();
    expect((await waiter).status).toBe(503);
    expect([work.entered, limiter.statistics(), logs]).toMatchObject([
      0,
      { held: 0, queued: 0 },
      [],
    ]);
  });
});

describe('on HTTP/2', () => {
  async function open(slots, path, streams) {
    const app = await start(slots, { adapter: 'fastify', adapterOptions: { http2: true } });
    const socket = connect(new URL(app.url).port, '127.0.0.1').on('error', () => {});
    await once(socket, 'connect');
    const session = http2.connect(app.url, { createConnection: () => socket });
    session.on('error', () => {});
    const requests = Array.from({ length: streams }, () =>
      session.request({ ':path': path }).on('error', () => {}),
    );
    return { ...app, socket, session, requests };
  }

  it.each(['socket', 'session'])(
    'frees unread downloads and waiters when the %s is destroyed',
    async (what) => {
      const app = await open({ limits: concurrency(3), queue: { limit: 9 } }, '/file', 8);
      await app.reaches('queued', 5);
      await Promise.all(app.requests.slice(0, 3).map((request) => once(request, 'response')));
      app[what].destroy();
      await app.reaches('held', 0);
      expect([app.limiter.statistics().queued, app.logs]).toEqual([0, []]);
    },
  );

  it('fires the signal of a stream that is reset, and no other', async () => {
    const { requests, work, signals, session, reaches } = await open(
      { limits: concurrency(2) },
      '/work',
      2,
    );
    await until(() => work.entered === 2);
    requests[0].close(http2.constants.NGHTTP2_CANCEL);
    await until(() => signals[0].aborted);
    work.open();
    await once(requests[1].resume(), 'close');
    session.close();
    await reaches('held', 0);
    expect(signals[1].aborted).toBe(false);
  });
});

it('runs the handler of a request that was answered first, and under a permit', async () => {
  const configure = (app) =>
    app.use((_, response, next) => (response.writeHead(202).end(), next()));
  const { send, work, limiter, reaches } = await start(
    { limits: concurrency(1), queue: { limit: 1 } },
    { configure },
  );
  expect([(await send('/work')).status, (await send('/work')).status]).toEqual([202, 202]);
  await reaches('queued', 1);
  expect([work.entered, limiter.statistics().held]).toEqual([1, 1]);
  work.open();
  await until(() => work.entered === 2);
  await reaches('held', 0);
});
