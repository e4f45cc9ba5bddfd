import { randomUUID } from 'node:crypto';
import { Catch, Controller, UseFilters } from '@nestjs/common';
import {
  ClientRMQ,
  Ctx,
  EventPattern,
  MessagePattern,
  Payload,
  Transport,
} from '@nestjs/microservices';
import {
  concurrency,
  EnableRateLimiting,
  fixedWindow,
  InjectRateLimiter,
  shared,
} from 'nestjs-sluice';
import { lastValueFrom, throwError } from 'rxjs';
import { closeAfterTest } from '../support/app.js';
import { describeWithRabbitMq, startRabbitMq } from '../support/brokers.js';
import { until } from '../support/until.js';
import { startMicroservice } from './microservice.js';

const ack = (context) => context.getChannelRef().ack(context.getMessage());

/** As an app has that wants no message to hang. */
@Catch()
class AckAll {
  catch(error, host) {
    ack(host.switchToRpc().getContext());
    return throwError(() => error.getError?.() ?? error);
  }
}

describeWithRabbitMq('on RabbitMQ', () => {
  let broker, channel;
  beforeAll(async () => {
    broker = await startRabbitMq();
    broker.connection.on('error', () => {});
    channel = await broker.connection.createChannel();
  }, 120_000);
  afterAll(async () => {
    await broker.connection.close();
    await broker.stop();
  });

  async function start(
    policy,
    {
      noAck = false,
      filters = [],
      isHybrid = false,
      prefetchCount = 3,
      queue = randomUUID(),
      isQuorum = false,
    } = {},
  ) {
    await channel.assertQueue(`${queue}.dead`);
    const received = [];
    let deliveries = 0;
    @Controller()
    @UseFilters(...filters)
    class Mail {
      constructor(@InjectRateLimiter('test') private limiter) {}

      @EventPattern('mail')
      @EnableRateLimiting('test')
      send(@Payload() { id }, @Ctx() context) {
        received.push(id);
        if (!noAck) ack(context);
      }

      @EventPattern('calls-out')
      async callOut(@Payload() data, @Ctx() context) {
        await this.limiter.acquire('', { data });
        this.send(data, context);
      }

      @EventPattern('acks-first')
      acksFirst(@Payload() data, @Ctx() context) {
        ack(context);
        return this.callOut(data, context);
      }

      @EventPattern('both')
      @EnableRateLimiting('outer')
      both(@Payload() data, @Ctx() context) {
        return this.callOut(data, context);
      }

      @MessagePattern('ask')
      @EnableRateLimiting('test')
      ask(@Ctx() context) {
        if (!noAck) ack(context);
        return 'done';
      }
    }
    // As a quorum queue of RabbitMQ 4 is by default.
    const quorum = { arguments: { 'x-queue-type': 'quorum', 'x-delivery-limit': 20 } };
    const queueOptions = {
      deadLetterExchange: '',
      deadLetterRoutingKey: `${queue}.dead`,
      ...(isQuorum && quorum),
    };
    const options = { urls: [broker.url], queue, queueOptions };
    const cost = ({ data }) => (deliveries++, data?.cost ?? 1);
    const app = await startMicroservice(
      { transport: Transport.RMQ, options: { ...options, noAck, prefetchCount } },
      {
        policies: {
          test: { key: shared(), cost, ...policy },
          outer: { key: shared(), limits: '9/day' },
        },
      },
      { controllers: [Mail], isHybrid },
    );
    const client = closeAfterTest(new ClientRMQ(options));
    return {
      ...app,
      queue,
      received,
      deliveries: () => deliveries,
      async ask() {
        const answer = await lastValueFrom(client.send('ask', {})).catch((error) => error.reason);
        // Nest 11.0 leaves a rejection unhandled if it closes before the broker has confirmed a reply.
        const { channel } = app.microservice.serverInstance;
        await until(() => channel._unconfirmedMessages.length === 0);
        return answer;
      },
      async emit(events, pattern = 'mail') {
        for (const event of events) await lastValueFrom(client.emit(pattern, event));
      },
      rejected: (count) => until(() => app.limiter().statistics().rejected >= count),
      waiting: (count) => until(() => app.limiter().statistics().queued === count),
      depth: async (suffix = '') => (await channel.checkQueue(queue + suffix)).messageCount,
    };
  }
  const ids = (count) => Array.from({ length: count }, (_, id) => ({ id }));
  const turn = () => new Promise(setImmediate);

  it.each([
    ['a decorator', 'mail', {}],
    [
      'a decorator, in a hybrid app with a filter that acks',
      'mail',
      { isHybrid: true, filters: [AckAll] },
    ],
    ['a limiter in the handler', 'calls-out', {}],
  ])('an event that %s refuses waits unacked until there is room', async (_, pattern, setup) => {
    const app = await start({ limits: fixedWindow('3/minute') }, setup);
    await app.emit(ids(8), pattern);
    await app.waiting(3);
    await app.clock.advance('59s');
    expect([await app.depth(), app.received]).toEqual([2, [0, 1, 2]]);
    await app.clock.advance('1s');
    await until(() => app.received.length === 6).then(() => app.waiting(2));
    await app.clock.advance('1m');
    await until(() => app.received.length === 8);
    // The answer shows that the acks have arrived, which Nest 11.0 doesn't wait for as it closes.
    await app.ask().then(app.close);
    expect([app.received, await app.depth(), await app.depth('.dead')]).toEqual([
      [0, 1, 2, 3, 4, 5, 6, 7],
      0,
      0,
    ]);
    expect(app.logs.filter((line) => /^error|lost/.test(line))).toEqual([]);
  });

  it.each(['mail', 'calls-out'])(
    'a quorum queue drops none of 70 %s events at 2 a second',
    async (pattern) => {
      const policy = { limits: fixedWindow('2/second'), queue: { limit: 5, maxWait: '2s' } };
      const app = await start(policy, { isQuorum: true, prefetchCount: 100 });
      await app.emit(ids(70), pattern);
      await app.waiting(68);
      await until(() => app.clock.advance('1s').then(() => app.received.length === 70));
      expect([new Set(app.received).size, await app.depth('.dead')]).toEqual([70, 0]);
    },
  );

  it.each([
    ['a known wait', fixedWindow('1/hour')],
    ['a permit', concurrency(1)],
  ])("an event goes back for %s only near the broker's time limit", async (_, limits) => {
    const app = await start({ limits }, { isQuorum: true });
    const holder = await app.limiter().acquire();
    await app.emit(ids(1));
    for (const deliveries of [2, 3]) {
      await until(() => app.clock.advance(0).then(() => app.deliveries() === deliveries)).then(
        turn,
      );
      await app.clock.advance('24m');
      expect([await app.depth(), app.deliveries()]).toEqual([0, deliveries]);
      await app.clock.advance('1m');
    }
    await until(() => app.clock.advance(0).then(() => app.deliveries() === 4)).then(turn);
    holder.release();
    await app.clock.advance('10m');
    expect(await until(() => app.received.length === 1)).toBe(true);
  });

  it.each(['mail', 'calls-out'])(
    '%s events with an hour to wait run as soon as a reset makes room',
    async (pattern) => {
      const app = await start({ limits: '2/hour' });
      await app.emit(ids(4), pattern);
      await app.waiting(2);
      await app.limiter().reset();
      await until(() => app.clock.advance(0).then(() => app.received.length === 4));
      expect(app.received).toEqual([0, 1, 2, 3]);
    },
  );

  it('an event whose function keeps failing comes back ever more slowly', async () => {
    const app = await start({ limits: '5/minute' }, { isQuorum: true });
    await app.emit([{ cost: -1 }]);
    for (const [returns, seconds] of [1, 2, 4].entries()) {
      await until(() => app.deliveries() === returns + 1).then(turn);
      await app.clock.advance(seconds * 1000 - 1);
      expect([await app.depth(), app.deliveries()]).toEqual([0, returns + 1]);
      await app.clock.advance(1);
    }
  });

  it('one that can never fit is dead-lettered, and one whose function fails comes back', async () => {
    const app = await start({ limits: '5/minute' });
    await app.emit([...Array(4).fill({ cost: 9 }), { cost: -1 }, { id: 1 }]);
    await until(async () => app.received.length === 1 && (await app.depth('.dead')) === 4);
    expect(app.logs).toContainEqual(expect.stringContaining('nacked an event that can never fit'));
    await app.clock.advance('1s');
    expect(await until(() => app.deliveries() === 7)).toBe(true);
  });

  it.each(['second', 'hour'])(
    'one that runs again is charged once by the policies that had let it pass, with waits of a %s',
    async (window) => {
      const app = await start({ limits: fixedWindow(`1/${window}`) });
      await app.emit(ids(3), 'both');
      await until(() => app.clock.advance('10m').then(() => app.received.length === 3));
      expect((await app.limiter('outer').peek()).remaining).toBe(6);
    },
  );

  it('one with no key is dead-lettered, and one that names a queue for replies waits', async () => {
    const app = await start({ limits: '1/minute', key: ({ data }) => data.id, stage: 'afterAuth' });
    await app.emit([{}, { id: 1 }]);
    await until(async () => app.received.length === 1 && (await app.depth('.dead')) === 1);
    const event = JSON.stringify({ pattern: 'mail', data: { id: 1 } });
    channel.sendToQueue(app.queue, Buffer.from(event), { replyTo: 'nobody' });
    await app.waiting(1);
    await app.clock.advance('2m');
    await until(() => app.received.length === 2);
    expect(app.logs).toContainEqual(expect.stringContaining('nacked an event that has no key'));
  });

  it('an event that the app has acked, and that would have to go back, is reported as lost', async () => {
    const lost = [];
    const onRejected = (_, { data }) => lost.push(data.id);
    const app = await start({ limits: '1/hour', onRejected });
    await app.emit(ids(2), 'acks-first');
    await app.waiting(1).then(() => app.clock.advance('25m'));
    await until(() => app.logs.some((line) => line.includes('Mail.acksFirst lost an event')));
    expect([app.received, lost]).toEqual([[0], [1]]);
  });

  it('an event that onRejected acks stays acked', async () => {
    const onRejected = (_, ctx) => ack(ctx.executionContext.switchToRpc().getContext());
    const app = await start({ limits: '1/minute', onRejected });
    await app.emit(Array(5).fill({ cost: 9 }));
    await app.rejected(5).then(turn);
    expect([await app.ask(), app.deliveries(), await app.depth('.dead')]).toEqual(['done', 6, 0]);
  });

  it.each([[[]], [[AckAll]]])(
    'a rejected request gets its error and is acked once, with filters %p',
    async (filters) => {
      const app = await start({ limits: '1/minute' }, { filters });
      const answers = [];
      for (let n = 0; n < 6; n++) answers.push(await app.ask());
      await app.close();
      expect([answers, await app.depth()]).toEqual([['done', ...Array(5).fill('limit')], 0]);
    },
  );

  it('events that wait at shutdown go to the next consumer', async () => {
    const app = await start({ limits: concurrency(1), queue: { limit: 1 } });
    await app.limiter().acquire();
    await app.emit(ids(3));
    await app.waiting(3).then(app.close);
    const next = await start({ limits: '9/minute' }, { queue: app.queue });
    await until(() => next.received.length === 3);
    expect([app.received, next.received.toSorted()]).toEqual([[], [0, 1, 2]]);
  });

  it('with automatic acks, a rejected event is logged as lost, and the consumer goes on', async () => {
    const app = await start({ limits: '1/minute' }, { noAck: true });
    await app.emit(ids(3));
    await app.rejected(2).then(() => app.clock.advance('1m'));
    expect([await app.ask(), await app.ask(), app.received]).toEqual(['done', 'limit', [0]]);
    expect(app.logs.filter((line) => line.startsWith('error'))).toEqual([
      expect.stringContaining('Mail.send lost an event'),
    ]);
  });
});
