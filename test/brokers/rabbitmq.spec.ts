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
    { noAck = false, filters = [], isHybrid = false, prefetchCount = 3, queue = randomUUID() } = {},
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
    const queueOptions = { deadLetterExchange: '', deadLetterRoutingKey: `${queue}.dead` };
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
      ask: () => lastValueFrom(client.send('ask', {})).catch((error) => error.reason),
      async emit(events, pattern = 'mail') {
        for (const event of events) await lastValueFrom(client.emit(pattern, event));
      },
      rejected: (count) => until(() => app.limiter().statistics().rejected >= count),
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
  ])('an event that %s rejects comes back after its retry time', async (_, pattern, setup) => {
    const app = await start({ limits: fixedWindow('3/minute') }, setup);
    await app.emit(ids(8), pattern);
    await app.rejected(3).then(turn);
    await app.clock.advance('59s');
    expect([await app.depth(), app.deliveries(), app.received]).toEqual([2, 6, [0, 1, 2]]);
    await app.clock.advance('1s');
    await app.rejected(5).then(turn);
    await app.clock.advance('1m');
    await until(() => app.received.length === 8);
    await app.close();
    expect([app.received.toSorted(), await app.depth(), await app.depth('.dead')]).toEqual([
      [0, 1, 2, 3, 4, 5, 6, 7],
      0,
      0,
    ]);
    expect(app.logs).toContainEqual(
      expect.stringMatching(/^warn: Mail\.\w+ put an event back in its queue/),
    );
    expect(app.logs.filter((line) => /^error|lost/.test(line))).toEqual([]);
  });

  it('one that can never fit is dead-lettered, and one whose function fails comes back', async () => {
    const app = await start({ limits: '5/minute' });
    await app.emit([...Array(4).fill({ cost: 9 }), { cost: -1 }, { id: 1 }]);
    await until(async () => app.received.length === 1 && (await app.depth('.dead')) === 4);
    expect(app.logs).toContainEqual(expect.stringContaining('nacked an event that can never fit'));
    await app.clock.advance('1s');
    expect(await until(() => app.deliveries() === 7)).toBe(true);
  });

  it('one that comes back is charged once by the policies that had let it pass', async () => {
    const app = await start({ limits: fixedWindow('1/s') });
    await app.emit(ids(3), 'both');
    await until(() => app.clock.advance('500ms').then(() => app.received.length === 3));
    expect((await app.limiter('outer').peek()).remaining).toBe(6);
  });

  it('one with no key is dead-lettered, and one that names a queue for replies comes back', async () => {
    const app = await start({ limits: '1/minute', key: ({ data }) => data.id, stage: 'afterAuth' });
    await app.emit([{}, { id: 1 }]);
    await until(async () => app.received.length === 1 && (await app.depth('.dead')) === 1);
    const event = JSON.stringify({ pattern: 'mail', data: { id: 1 } });
    channel.sendToQueue(app.queue, Buffer.from(event), { replyTo: 'nobody' });
    await app.rejected(1).then(turn);
    await app.clock.advance('2m');
    await until(() => app.received.length === 2);
    expect(app.logs).toContainEqual(expect.stringContaining('nacked an event that has no key'));
  });

  it('a backlog comes back no faster than 500 events a second', async () => {
    const app = await start({ limits: fixedWindow('1/100ms') }, { prefetchCount: 0 });
    await app.emit(ids(301));
    await app.rejected(300).then(turn);
    await app.clock.advance('200ms');
    await until(() => app.deliveries() >= 401);
    expect([await app.ask(), app.deliveries()]).toEqual(['limit', 402]);
  });

  it('an event that onRejected acks stays acked', async () => {
    const onRejected = (_, ctx) => ack(ctx.executionContext.switchToRpc().getContext());
    const app = await start({ limits: '1/minute', onRejected });
    await app.emit(ids(5));
    await app.rejected(4).then(turn);
    await app.clock.advance('1m');
    expect([await app.ask(), app.deliveries()]).toEqual(['done', 6]);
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

  it('events that wait or are held at shutdown go to the next consumer', async () => {
    const app = await start({ limits: concurrency(1), queue: { limit: 1 } });
    await app.limiter().acquire();
    await app.emit(ids(3));
    await app.rejected(2).then(app.close);
    const next = await start({ limits: '9/minute' }, { queue: app.queue });
    await until(() => next.received.length === 3);
    expect([app.received, next.received.toSorted()]).toEqual([[], [0, 1, 2]]);
  });

  it('with automatic acks, a rejected event is logged as lost, and the consumer goes on', async () => {
    const app = await start({ limits: '1/minute' }, { noAck: true });
    await app.emit(ids(3));
    await app.rejected(2).then(() => app.clock.advance('1m'));
    expect([await app.ask(), await app.ask(), app.received]).toEqual(['done', 'limit', [0]]);
    expect(app.logs).toContainEqual(expect.stringContaining('Mail.send lost an event'));
  });
});
