// Run by dropping-clients.spec.ts in a process of its own, where a crash or a warning shows.
// Arguments: express, fastify or http2; a seed; how many rounds; and perhaps a Redis URL.
import { Buffer } from 'node:buffer';
import { once } from 'node:events';
import http2 from 'node:http2';
import { connect } from 'node:net';
import { Readable } from 'node:stream';
import { setImmediate, setTimeout } from 'node:timers/promises';
import { Controller, Get, Module, Query, StreamableFile, UseGuards } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import {
  concurrency,
  EnableRateLimiting,
  RateLimiterModule,
  RateLimiterService,
  shared,
} from 'nestjs-sluice';
import { RedisStore } from 'nestjs-sluice/redis';
import { randomFrom } from '../support/random.js';

const PERMITS = 3;
const CHUNK = Buffer.alloc(65_536, 'x');
const [server, seed, rounds, url] = process.argv.slice(2);
const { between, chance, pick } = randomFrom(Number(seed));
const seen = { started: 0, waited: 0, mostAtOnce: 0, withoutPermit: 0, errors: [] };
const running = { early: 0, late: 0, edge: 0 };

async function turns(count) {
  for (let turn = 0; turn < count; turn++) await setImmediate();
}

const BODIES = {
  small: () => 'done',
  large: () => CHUNK.toString().repeat(100),
  file: () => new StreamableFile(Readable.from(Array(100).fill(CHUNK))).setErrorLogger(ignore),
};

async function work(policy, { body, working }) {
  if (policy in running) {
    seen.started++;
    seen.mostAtOnce = Math.max(seen.mostAtOnce, ++running[policy]);
    if (running[policy] > service.policy(policy).statistics().held) seen.withoutPermit++;
  }
  await turns(working);
  if (policy in running) running[policy]--;
  return BODIES[body]();
}

const slowGuard = {
  canActivate: (context) => turns(context.getArgs()[0].query.guarding).then(() => true),
};

class Routes {}
for (const policy of ['early', 'late', 'edge', 'rate']) {
  Routes.prototype[policy] = (query) => work(policy, query);
  const descriptor = Object.getOwnPropertyDescriptor(Routes.prototype, policy);
  const decorators = [Get(policy), UseGuards(slowGuard), EnableRateLimiting(policy)];
  Query()(Routes.prototype, policy, 0);
  Reflect.decorate(decorators, Routes.prototype, policy, descriptor);
}
Controller()(Routes);

const slots = { key: shared(), limits: concurrency(PERMITS), queue: { limit: 100 } };
const limiter = RateLimiterModule.forRoot({
  store: url ? new RedisStore({ url, prefix: `${server}${seed}:`, timeout: '20s' }) : undefined,
  policies: {
    early: { ...slots, stage: 'beforeAuth' },
    late: { ...slots, limits: async () => slots.limits },
    edge: { ...slots, skip: ({ request }) => !request.url.startsWith('/edge') },
    rate: '1000000/minute',
  },
});
class App {}
Module({ imports: [limiter], controllers: [Routes] })(App);

const adapter =
  server === 'express' ? new ExpressAdapter() : new FastifyAdapter({ http2: server === 'http2' });
const logger = { log() {}, warn() {}, error: (error) => seen.errors.push(String(error)) };
const app = await NestFactory.create(App, adapter, { logger });
const service = app.get(RateLimiterService);
app.use(service.middleware('edge'));
service.events.subscribe(({ type }) => type === 'queued' && seen.waited++);
await app.listen(0, '127.0.0.1');
const { port } = app.getHttpServer().address();

function anyPath() {
  const query = `body=${pick(Object.keys(BODIES))}&working=${between(0, 6)}&guarding=${pick([0, 0, 3])}`;
  return `/${pick(['early', 'late', 'edge', 'rate'])}?${query}`;
}

/** Everything is chosen before the first wait, so the seed alone decides what a client does. */
async function client(together) {
  const paths = Array.from({ length: between(1, 12) }, anyPath);
  const reads = chance(0.4);
  const staying = chance(0.4) ? together : turns(between(2, 40));
  const ways = ['drop', 'reset', 'halfClose'];
  const way = pick(server === 'http2' ? [...ways, 'session', 'cancel', 'close', 'goaway'] : ways);

  const socket = connect(port, '127.0.0.1').on('error', ignore);
  await once(socket, 'connect');
  let session, streams;
  if (server === 'http2') {
    session = http2.connect('http://127.0.0.1', { createConnection: () => socket });
    session.on('error', ignore);
    streams = paths.map((path) => session.request({ ':path': path }).on('error', ignore));
    if (reads) for (const stream of streams) stream.resume();
  } else {
    socket.write(paths.map((path) => `GET ${path} HTTP/1.1\r\nHost: test\r\n\r\n`).join(''));
    if (reads) socket.resume();
  }

  await staying;
  if (way === 'reset') socket.resetAndDestroy();
  if (way === 'halfClose') socket.end();
  if (way === 'session') session.destroy();
  if (way === 'goaway' && !session.destroyed) session.goaway(http2.constants.NGHTTP2_CANCEL);
  if (way === 'cancel') streams.forEach((stream) => stream.close(http2.constants.NGHTTP2_CANCEL));
  if (way === 'close') streams.forEach((stream) => stream.close());
  if (way !== 'drop') await turns(10);
  socket.destroy();
}

function ignore() {}

/** Permits held and calls waiting, by this process's count and by the store's. */
async function leftOver() {
  let sum = 0;
  for (const limiter of Object.keys(running).map((name) => service.policy(name))) {
    const { held, queued } = limiter.statistics();
    sum += held + queued + PERMITS - (await limiter.peek()).remaining;
  }
  return sum;
}

for (let round = 0; round < Number(rounds); round++) {
  const together = turns(between(5, 40));
  await Promise.all(Array.from({ length: between(2, 10) }, () => client(together)));
}
for (let tries = 0; tries < 1000 && (await leftOver()) > 0; tries++) await setTimeout(10);
process.stdout.write(JSON.stringify({ ...seen, leftOver: await leftOver() }), () => process.exit());
