import { Controller, Get, Injectable } from '@nestjs/common';
import { Ctx, EventPattern, MessagePattern, Payload } from '@nestjs/microservices';
import { byUser, concurrency, EnableRateLimiting, leakyBucket, shared } from 'nestjs-sluice';
import { gate, until } from '../support/until.js';
import { MICROSERVICES } from './transports.js';

describe.each(MICROSERVICES)('$name', (transport) => {
  async function start(policy, options?) {
    const received = [];
    const slow = gate();

    @Controller()
    class Mail {
      @EventPattern('mail')
      @EnableRateLimiting('mail')
      async onMail(@Payload() { id, isSlow }) {
        received.push(id);
        if (isSlow) await slow.pass();
      }

      @MessagePattern('work')
      @EnableRateLimiting('mail')
      work(@Payload() data, @Ctx() context) {
        return [data, context.getPattern()];
      }

      @MessagePattern('free')
      free() {
        return 'free';
      }
    }
    const policies = { mail: { key: shared(), ...policy } };
    const app = await transport.start({ policies, ...options }, Mail);
    const statistics = () => app.service.policy('mail').statistics();
    return { ...app, received, slow, statistics, client: await app.connect() };
  }

  test('is left alone by the global policy, and gets its arguments unchanged', async () => {
    const { client } = await start({ limits: '1/minute' }, { globalPolicy: '0/minute' });
    expect(await client.outcomes(2, {}, 'free')).toEqual(['free', 'free']);
    expect(await client.outcomes(2, { id: 1 })).toEqual([[{ id: 1 }, 'work'], 'limit']);
  });

  test('counts by a key from the message', async () => {
    const key = ({ data }) => data.tenant;
    const { client } = await start({ key, stage: 'beforeAuth', limits: '1/minute' });
    await client.ask({ tenant: 'a' });
    expect(await client.outcomes(1, { tenant: 'a' })).toEqual(['limit']);
    expect(await client.ask({ tenant: 'b' })).toHaveProperty('value');
  });

  test('fails a message that has neither a user nor an address', async () => {
    const { client, logs } = await start({ key: byUser(), limits: '5/minute' });
    expect(await client.outcomes(1)).toEqual(['failed']);
    expect(logs.join()).toMatch(/error: .*"mail"/);
  });

  test.each([
    ['a window', '1/minute'],
    ['concurrency', concurrency(1)],
  ])('logs the events that %s loses, once and then as a count', async (_, limits) => {
    const { client, received, statistics, logs, clock, slow } = await start({ limits });
    for (const id of [1, 2, 3, 4]) client.emit('mail', { id, isSlow: true });
    await until(() => statistics().rejected === 3);
    await client.ask({}, 'free');
    await clock.advance('1m');
    const lost = 'Mail.onMail lost an event, which policy "mail" rejected';
    expect(logs.filter((line) => line.includes('lost'))).toEqual([
      `error: ${lost}.`,
      `warn: ${lost}: 2 more in the last minute.`,
    ]);
    expect(logs.join()).not.toContain('Rpc Exception');
    expect(received).toEqual([1]);
    slow.open();
  });

  test.each([
    ['a queue', { limits: '1/second', queue: { limit: 10 } }],
    ['a leaky bucket', { limits: leakyBucket('1/second', { capacity: 10 }) }],
  ])('paces events by %s, in order, after their sender has gone', async (_, policy) => {
    const { client, received, statistics, clock } = await start(policy);
    for (const id of [1, 2, 3]) client.emit('mail', { id });
    await until(() => statistics().queued === 2);
    client.leave();
    for (const expected of [[1], [1, 2], [1, 2, 3]]) {
      await until(() => received.length >= expected.length);
      expect(received).toEqual(expected);
      await clock.advance('1200ms');
    }
    expect(statistics().rejected).toBe(0);
  });

  test('runs events one at a time under a concurrency queue', async () => {
    const policy = { limits: concurrency(1), queue: { limit: 10 } };
    const { client, received, statistics, slow } = await start(policy);
    for (const id of [1, 2, 3]) client.emit('mail', { id, isSlow: true });
    await until(() => statistics().queued === 2);
    client.leave();
    expect(received).toEqual([1]);
    slow.open();
    await until(() => received.length === 3 && statistics().held === 0);
  });

  test('a policy by address stops the start-up', async () => {
    @Controller()
    @EnableRateLimiting({ limits: '5/minute' })
    class Mixed {
      @Get()
      route() {}

      @MessagePattern('work')
      work() {}
    }
    await expect(transport.start({}, Mixed)).rejects.toThrow(
      /Mixed\.work.*counts by address.*shared\(\)/,
    );
  });

  test('a limited pattern outside a controller stops the start-up', async () => {
    @Controller()
    class Empty {}
    @Injectable()
    class Misplaced {
      @MessagePattern('work')
      @EnableRateLimiting({ key: shared(), limits: '5/minute' })
      work() {}
    }
    await expect(transport.start({}, Empty, { providers: [Misplaced] })).rejects.toThrow(
      /no effect on Misplaced\.work/,
    );
  });
});
