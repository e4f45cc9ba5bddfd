import { fileURLToPath } from 'node:url';
import grpc from '@grpc/grpc-js';
import protoLoader from '@grpc/proto-loader';
import { Controller } from '@nestjs/common';
import {
  GrpcMethod,
  GrpcStreamCall,
  GrpcStreamMethod,
  Payload,
  Transport,
} from '@nestjs/microservices';
import {
  concurrency,
  CurrentLease,
  DisableRateLimiting,
  EnableRateLimiting,
  fixedWindow,
  InjectRateLimiter,
} from 'nestjs-sluice';
import { concat, defer, tap } from 'rxjs';
import { closeAfterTest } from '../support/app.js';
import { freePort } from '../support/redis-server.js';
import { gate, until } from '../support/until.js';
import { startMicroservice } from './microservice.js';

const protoPath = fileURLToPath(new URL('work.proto', import.meta.url));
const { Work } = grpc.loadPackageDefinition(protoLoader.loadSync(protoPath)).work;
const { RESOURCE_EXHAUSTED, UNAVAILABLE, DEADLINE_EXCEEDED, OK } = grpc.status;
const STREAMS = ['Down', 'Up', 'Both', 'RawUp', 'RawBoth'];

describe.each([false, true])('on gRPC, hybrid: %p', (isHybrid) => {
  async function start(test, options = {}) {
    const slow = gate();
    // Node's client ends its side of a stream before it cancels, so no handler stops at that.
    const lastNote = defer(() => slow.pass().then(() => ({})));
    const leases = [];
    const heard = [];
    const listen = (notes) => notes.pipe(tap(({ text }) => heard.push(text)));
    @Controller()
    @EnableRateLimiting('test')
    class Handlers {
      constructor(@InjectRateLimiter('test') private limiter) {}

      @GrpcMethod('Work', 'Unary')
      async unary(@Payload() note, @CurrentLease() lease) {
        leases.push(lease);
        if (note.text === 'slow') await slow.pass();
        return note;
      }

      @GrpcMethod('Work', 'CallsOut')
      @DisableRateLimiting()
      callsOut(note) {
        return this.limiter.run('127.0.0.1', () => note);
      }

      @GrpcMethod('Work', 'Down')
      down() {
        return lastNote;
      }

      @GrpcStreamMethod('Work', 'Up')
      up(notes) {
        return concat(listen(notes), lastNote);
      }

      @GrpcStreamMethod('Work', 'Both')
      both(notes) {
        return concat(listen(notes), lastNote);
      }

      @GrpcStreamCall('Work', 'RawUp')
      rawUp(call, callback) {
        call.on('end', () => slow.pass().then(() => callback(null, {}))).resume();
      }

      @GrpcStreamCall('Work', 'RawBoth')
      rawBoth(call) {
        call.on('end', () => slow.pass().then(() => call.end())).resume();
      }
    }
    const url = `127.0.0.1:${await freePort()}`;
    const app = await startMicroservice(
      {
        transport: Transport.GRPC,
        options: { url, package: 'work', protoPath, gracefulShutdown: isHybrid },
      },
      { policies: { test }, ...options },
      { controllers: [Handlers], isHybrid },
    );
    const client = closeAfterTest(
      new Work(url, grpc.credentials.createInsecure(), { 'grpc.enable_http_proxy': 0 }),
    );

    /** Starts a call. It has `status`, a promise, and `finish`, which lets a stream end well. */
    function open(method, { text = '', headers = {}, deadline = undefined } = {}) {
      const { requestStream, responseStream } = Work.service[method];
      const metadata = grpc.Metadata.fromHttp2Headers(headers);
      const call = client[method](
        ...(requestStream ? [] : [{ text }]),
        metadata,
        { deadline },
        ...(responseStream ? [] : [() => {}]),
      );
      call.on('error', () => {}).resume?.();
      if (requestStream) call.write({ text });
      const status = new Promise((resolve) => call.on('status', resolve));
      const finish = () => (call.end?.(), slow.open(), status);
      return { status, finish, write: (text) => call.write({ text }), cancel: () => call.cancel() };
    }
    const comesTo = (name, count) => until(() => app.limiter().statistics()[name] === count);
    return {
      ...app,
      open,
      slow,
      leases,
      heard,
      comesTo,
      code: async (...args) => (await open(...args).status).code,
    };
  }

  it.each(['Unary', 'CallsOut', ...STREAMS])(
    'a rejected %s is RESOURCE_EXHAUSTED, with its retry time',
    async (method) => {
      const { open, code, clock, logs } = await start(fixedWindow('1/minute'));
      expect(await code('Unary')).toBe(OK);
      await clock.advance(1500);
      const { metadata, ...status } = await open(method).status;
      expect(status).toEqual({
        code: RESOURCE_EXHAUSTED,
        details: 'Rate limit exceeded. Retry in 59 seconds.',
      });
      expect(metadata.getMap()).toMatchObject({
        'retry-after': '59',
        'grpc-retry-pushback-ms': '58500',
        'rate-limit-policy': 'test',
        'rate-limit-reason': 'limit',
      });
      expect(logs.filter((line) => line.startsWith('error'))).toEqual([]);
    },
  );

  it.each([
    ['a month', '1/month', undefined],
    ['past the deadline', '1/day', Date.now() + 3_600_000],
    ['no use', '0/minute', undefined],
  ])('tells a client not to retry if the wait is %s', async (_, limits, deadline) => {
    const { open, code } = await start(limits);
    await code('Unary');
    const { metadata } = await open('Unary', { deadline }).status;
    expect(metadata.get('grpc-retry-pushback-ms')).toEqual(['-1']);
  });

  it.each(['Up', 'Both'])(
    'an %s stream that ends before its limit is decided is heard whole',
    async (method) => {
      const { open, code, comesTo, limiter, heard } = await start({
        limits: concurrency(1),
        queue: { limit: 1 },
      });
      const holder = await limiter().acquire('127.0.0.1');
      const call = open(method, { text: 'one' });
      for (const text of ['two', 'three']) call.write(text);
      const status = call.finish();
      await comesTo('queued', 1);
      // Its end has arrived before a later call on the same connection is answered.
      expect(await code('Unary')).toBe(RESOURCE_EXHAUSTED);
      holder.release();
      expect([(await status).code, heard]).toEqual([OK, ['one', 'two', 'three']]);
    },
  );

  it('counts the peer, or the client that a trusted one names, and shows metadata as headers', async () => {
    const skip = (ctx) => ctx.header('X-Internal') === 'yes';
    const { code, limiter } = await start(
      { limits: '1/minute', skip },
      { trustedProxies: 'loopback' },
    );
    const calls = [{}, { 'x-forwarded-for': '192.0.2.1' }, { 'x-internal': 'yes' }, {}];
    const codes = [];
    for (const headers of calls) codes.push(await code('Unary', { headers }));
    expect(codes).toEqual([OK, OK, OK, RESOURCE_EXHAUSTED]);
    expect((await limiter().peek('192.0.2.1')).remaining).toBe(0);
  });

  it.each(STREAMS)('an open %s holds its permit, until it is cancelled or ends', async (method) => {
    const { open, code, comesTo, limiter } = await start({
      limits: [concurrency(1), '9/minute'],
      refundIf: ({ ok }) => ok,
    });
    const left = async () => (await limiter().peek('127.0.0.1')).quotas[1].remaining;
    const first = open(method);
    await comesTo('held', 1);
    expect(await code('Unary')).toBe(RESOURCE_EXHAUSTED);
    first.cancel();
    await comesTo('held', 0);
    expect(await left()).toBe(8);

    const second = open(method);
    await comesTo('held', 1);
    expect((await second.finish()).code).toBe(OK);
    await comesTo('held', 0);
    expect(await left()).toBe(8);
  });

  it('a call that is cancelled or too late leaves the queue, and a running one hears of it', async () => {
    const { open, code, comesTo, slow, leases } = await start({
      limits: concurrency(1),
      queue: { limit: 5 },
    });
    await code('Unary');
    const running = open('Unary', { text: 'slow' });
    await until(() => slow.entered === 1);
    const waiting = [open('Unary'), open('RawBoth')];
    await comesTo('queued', 2);
    for (const call of waiting) call.cancel();
    expect(await code('Unary', { deadline: Date.now() + 200 })).toBe(DEADLINE_EXCEEDED);
    await comesTo('queued', 0);

    const signals = leases.map(({ signal }) => signal);
    running.cancel();
    await until(() => signals[1].aborted);
    await comesTo('held', 1);
    slow.open();
    await comesTo('held', 0);
    expect([leases.length, signals[0].aborted]).toEqual([2, false]);
  });

  if (isHybrid) {
    it('a call that waits at shutdown is UNAVAILABLE', async () => {
      const { open, code, comesTo, close } = await start({
        limits: '1/minute',
        queue: { limit: 1, maxWait: '2m' },
      });
      await code('Unary');
      const { status } = open('Unary');
      await comesTo('queued', 1).then(close);
      expect(await status).toMatchObject({
        code: UNAVAILABLE,
        details: 'The server is shutting down.',
      });
    });
  }
});
