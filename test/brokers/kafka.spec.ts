import { randomUUID } from 'node:crypto';
import { Catch, Controller, UseFilters } from '@nestjs/common';
import { APP_INTERCEPTOR } from '@nestjs/core';
import {
  ClientKafka,
  EventPattern,
  MessagePattern,
  Payload,
  Transport,
} from '@nestjs/microservices';
import kafkajs from 'kafkajs';
import {
  concurrency,
  EnableRateLimiting,
  fixedWindow,
  InjectRateLimiter,
  leakyBucket,
  shared,
} from 'nestjs-sluice';
import { lastValueFrom, mergeMap, throwError } from 'rxjs';
import { closeAfterTest } from '../support/app.js';
import { describeWithKafka, startKafka } from '../support/brokers.js';
import { until } from '../support/until.js';
import { startMicroservice } from './microservice.js';

process.env.KAFKAJS_NO_PARTITIONER_WARNING = '1';

@Catch()
class RethrowAll {
  catch(error) {
    return throwError(() => error.getError?.() ?? error);
  }
}

describeWithKafka('on Kafka', () => {
  let broker, kafka, producer;
  beforeAll(async () => {
    broker = await startKafka();
    kafka = new kafkajs.Kafka({ brokers: broker.brokers, logLevel: kafkajs.logLevel.NOTHING });
    await (producer = kafka.producer()).connect();
  });
  afterAll(async () => {
    await producer.disconnect();
    await broker.stop();
  });

  const groupOptions = (groupId) => ({
    groupId,
    heartbeatInterval: 200,
    sessionTimeout: 6000,
    maxWaitTimeInMs: 100,
  });

  /** A topic with these events on one partition, and a way to start apps that read it in one group. */
  async function topicWith(...events) {
    const topic = randomUUID();
    const send = (partition, ...some) =>
      producer.send({
        topic,
        messages: some.map((it) => ({ partition, value: JSON.stringify(it) })),
      });
    await send(0, ...events);
    const received = [];
    const audited = [];
    async function start(
      policy,
      { isHybrid = false, inner = {}, audit, interceptors = [], clock } = {},
    ) {
      @Controller()
      class Audit {
        @EventPattern(topic) async note(@Payload() { id }) {
          audited.push(id);
          await audit(id);
        }
      }

      @Controller()
      @UseFilters(RethrowAll)
      class Mail {
        constructor(@InjectRateLimiter('inner') private inner) {}

        @EventPattern(topic)
        @EnableRateLimiting('test')
        async send(@Payload() { id, calls = 0, catches }) {
          for (let n = 0; n < calls; n++) await this.inner.acquire().catch(catches && (() => {}));
          received.push(id);
        }

        @MessagePattern(`${topic}.ask`)
        @EnableRateLimiting('test')
        ask() {
          return 'done';
        }
      }
      const options = {
        client: { brokers: broker.brokers },
        consumer: groupOptions(topic),
        subscribe: { fromBeginning: true },
      };
      const test = { key: shared(), cost: ({ data }) => data.cost ?? 1, ...policy };
      const providers = interceptors.map((useValue) => ({ provide: APP_INTERCEPTOR, useValue }));
      const app = await startMicroservice(
        { transport: Transport.KAFKA, options },
        { policies: { test, inner: { key: shared(), limits: fixedWindow('1/minute'), ...inner } } },
        { controllers: audit ? [Mail, Audit] : [Mail], isHybrid, clock, providers },
      );
      const { consumer } = app.microservice.serverInstance;
      const seen = { heartbeat: 0, crash: 0, rebalancing: 0 };
      for (const name of Object.keys(seen)) consumer.on(`consumer.${name}`, () => seen[name]++);
      const waitingFor = (name) => () =>
        until(() => app.limiter(name).statistics().queued === 1, 40_000);
      const paused = () => until(() => consumer.paused().length > 0, 40_000);
      return { ...app, consumer, seen, paused, waitingInside: waitingFor('inner') };
    }
    return {
      topic,
      start,
      send,
      audited,
      received,
      has: (count) => until(() => received.length >= count, 40_000),
    };
  }
  const ids = (count) => Array.from({ length: count }, (_, id) => ({ id }));

  it('events wait for their permits, with heartbeats, and run in order', async () => {
    const { start, received, has } = await topicWith(...ids(5));
    const rejected = [];
    const app = await start({
      limits: fixedWindow('2/minute'),
      blockFor: '1d',
      onRejected: (lease) => rejected.push(lease),
    });
    for (const count of [2, 4]) {
      await has(count).then(app.paused);
      const beats = app.seen.heartbeat;
      await until(() => app.seen.heartbeat > beats + 2);
      expect(received).toHaveLength(count);
      await app.clock.advance('1m');
    }
    await has(5);
    expect([received, rejected, app.logs]).toEqual([[0, 1, 2, 3, 4], [], []]);
    expect(app.seen).toMatchObject({ crash: 0, rebalancing: 0 });
  }, 60_000);

  it.each([
    ['its policy', { limits: fixedWindow('1/20s') }, 0],
    ['a limiter in its handler', { limits: '9/minute' }, 1],
  ])(
    'an event that waits for %s holds up no other partition, and runs each handler once',
    async (_, policy, calls) => {
      const { start, send, received, audited, has } = await topicWith(
        ...ids(3).map((it) => ({ ...it, calls })),
      );
      const key = ({ data }) => data.tenant ?? 'noisy';
      const app = await start({ ...policy, key, stage: 'afterAuth' }, { audit() {} });
      await has(1).then(app.paused);
      await send(1, { id: 'other', tenant: 'quiet' }).then(() => has(2));
      await until(() => app.clock.advance('5s').then(() => received.length === 4), 40_000);
      expect([received, audited, app.seen.crash]).toEqual([
        [0, 'other', 1, 2],
        [0, 1, 'other', 2],
        0,
      ]);
    },
    60_000,
  );

  it('an event is not lost when its pause ends while another handler still has it', async () => {
    const { start, received } = await topicWith(...ids(3));
    let finish;
    const slow = new Promise((resolve) => (finish = resolve));
    const app = await start({ limits: fixedWindow('1/20s') }, { audit: (id) => id === 1 && slow });
    await app.paused();
    await app.clock.advance('20s');
    finish();
    await until(() => app.clock.advance('5s').then(() => received.includes(2)), 40_000);
    expect(received).toEqual([0, 1, 2]);
  }, 60_000);

  it('an event that fails after its handler has run is retried', async () => {
    const { start, received } = await topicWith(...ids(3));
    const commit = async () => {
      if (received.length === 2) throw new Error('The transaction failed.');
    };
    const transaction = { intercept: (_, next) => next.handle().pipe(mergeMap(commit)) };
    await start({ limits: '9/minute' }, { interceptors: [transaction] });
    await until(() => received.includes(2), 40_000);
    expect(received).toEqual([0, 1, 1, 2]);
  }, 60_000);

  it('a batch of many short waits lets other partitions have their turn, and keeps its order', async () => {
    const { start, send, received, has } = await topicWith(...ids(200));
    const key = ({ data }) => data.tenant ?? 'noisy';
    const limits = leakyBucket('50/second', { capacity: 1 });
    await start({ limits, key, stage: 'afterAuth' }, { clock: null });
    await has(1).then(() => send(1, { id: 'other', tenant: 'quiet' }));
    await has(201);
    expect(received.indexOf('other')).toBeLessThan(199);
    expect(received.filter((id) => id !== 'other')).toEqual(ids(200).map(({ id }) => id));
  }, 60_000);

  it("short waits leave the app's own pause alone", async () => {
    const { topic, start, received, has } = await topicWith(...ids(40));
    const pauseOnce = (id) => id === 12 && app.consumer.pause([{ topic, partitions: [0] }]);
    const limits = leakyBucket('10/second', { capacity: 1 });
    const app = await start({ limits }, { audit: pauseOnce, clock: null });
    await has(13);
    const beats = app.seen.heartbeat;
    await until(() => app.seen.heartbeat > beats + 7);
    expect(received).toHaveLength(13);
  }, 60_000);

  it('an event outwaits a queue, a block, a permit and a limiter inside its handler', async () => {
    const { start, received, has } = await topicWith(
      { id: 0, calls: 1 },
      { id: 1, calls: 1 },
      { id: 2 },
    );
    const app = await start({ limits: concurrency(1), queue: { limit: 1, maxWait: '1s' } });
    const passTime = async (seconds) => {
      const beats = app.seen.heartbeat;
      await until(() => app.seen.heartbeat > beats + 1);
      for (let n = 0; n < seconds; n++) await app.clock.advance('1s');
    };
    await has(1).then(app.paused);
    await app.limiter().block('', '2m');
    await passTime(60);
    await app.limiter().unblock();
    const lease = await app.limiter().acquire('', { cost: 1 });
    await passTime(30).then(() => passTime(5));
    expect(received).toEqual([0]);
    lease.release();
    await until(() => app.clock.advance('1s').then(() => received.length === 3));
    expect([received, app.seen.crash]).toEqual([[0, 1, 2], 0]);
  }, 60_000);

  it('a handler that needs more than a limiter has at once runs again, and then waits in place', async () => {
    const { start, received, has } = await topicWith({}, { id: 0, calls: 3 }, { id: 1 });
    const app = await start({ limits: '9/minute', key: ({ data }) => data.id, stage: 'afterAuth' });
    await until(() => app.limiter('inner').statistics().rejected === 1, 40_000);
    await until(() => app.clock.advance('10s').then(() => received.length > 0));
    await has(2);
    expect([received, app.seen.crash]).toEqual([[0, 1], 0]);
    expect(app.limiter('inner').statistics()).toMatchObject({ acquired: 4, rejected: 1 });
    expect(app.logs.join()).toMatch(/passed over an event that has no key.*offset 0.*runs again/);
  }, 60_000);

  it.each([false, true])(
    'a limiter that waits in a handler sends heartbeats, and gives its event up at shutdown, hybrid: %p',
    async (isHybrid) => {
      const { start, received, has } = await topicWith({ id: 0, calls: 2, catches: true });
      const inner = { queue: { limit: 1, maxWait: '2m' } };
      const app = await start({ limits: '9/minute' }, { inner, isHybrid });
      await app.waitingInside();
      const beats = app.seen.heartbeat;
      await until(() => app.seen.heartbeat > beats + 2).then(app.close);
      await start({ limits: '9/minute' }, { inner: { limits: '9/minute' } });
      await has(2);
      expect([received, app.seen.crash]).toEqual([[0, 0], 0]);
    },
    60_000,
  );

  it('many short waits in a handler send heartbeats too', async () => {
    const { start, received } = await topicWith({ id: 0, calls: 5000 });
    const inner = { queue: { limit: 1, maxWait: '2m' } };
    const app = await start({ limits: '9/minute' }, { inner });
    await app.waitingInside();
    const beats = app.seen.heartbeat;
    await until(() => app.clock.advance('1m').then(() => app.seen.heartbeat > beats + 2));
    expect(received).toEqual([]);
  }, 60_000);

  it('one that can never fit is logged, handed to onRejected and passed over, and a request gets its error', async () => {
    const { topic, start, received, has } = await topicWith(
      { id: 0, cost: 9 },
      { id: 1, cost: 8 },
      { id: 2 },
    );
    const dead = [];
    const onRejected = ({ reason }, { data }) => {
      dead.push([reason, data.id]);
      if (data.cost === 8) throw new Error('No dead letters today');
    };
    const app = await start({ limits: '1/minute', onRejected });
    await has(1);
    expect([received, dead, app.seen.crash]).toEqual([
      [2],
      [
        ['tooCostly', 0],
        ['tooCostly', 1],
      ],
      0,
    ]);
    expect(app.logs).toContain(
      `error: Mail.send passed over an event that can never fit, which policy "test" rejected (${topic}, partition 0, offset 0).`,
    );

    const client = new ClientKafka({
      client: { brokers: broker.brokers },
      consumer: groupOptions(`${topic}-client`),
      subscribe: { fromBeginning: true },
    });
    closeAfterTest(client).subscribeToResponseOf(`${topic}.ask`);
    await expect(lastValueFrom(client.send(`${topic}.ask`, {}))).rejects.toMatchObject({
      code: 'RATE_LIMITED',
      retryAfter: 60,
    });
  }, 60_000);

  it.each([false, true])(
    'a waiting event stays uncommitted at shutdown, hybrid: %p',
    async (isHybrid) => {
      const { start, received, has } = await topicWith(...ids(3));
      const first = await start({ limits: '1/minute' }, { isHybrid });
      await has(1).then(first.paused).then(first.close);
      expect([received, first.seen.crash]).toEqual([[0], 0]);
      await start({ limits: '9/minute' });
      await has(3);
      expect(received).toEqual([0, 1, 2]);
    },
    60_000,
  );

  it('a waiting event holds up no rebalance, and is not lost in it', async () => {
    const { start, received, has } = await topicWith(...ids(2));
    const first = await start({ limits: '1/minute' });
    await has(1).then(first.paused);
    await start({ limits: '9/minute' });
    await until(() => first.seen.rebalancing > 0);
    // The first event may come again: the broker takes no commit during a rebalance.
    await until(() => first.clock.advance('1m').then(() => received.includes(1)), 40_000);
    expect([received.filter((id) => id === 1), first.seen.crash]).toEqual([[1], 0]);
  }, 60_000);
});
