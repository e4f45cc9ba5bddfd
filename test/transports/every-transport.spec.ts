import { Injectable, Scope, UseGuards, UseInterceptors } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import {
  byUser,
  concurrency,
  CurrentLease,
  EnableRateLimiting,
  fixedWindow,
  shared,
} from 'nestjs-sluice';
import { catchError, defaultIfEmpty, merge, of, retry, Subject, takeUntil } from 'rxjs';
import { gate, until } from '../support/until.js';
import { outcomeOf } from './clients.js';
import { authGuard, GATEWAYS, GRAPHQL, MICROSERVICES } from './transports.js';

const STAGES = ['beforeAuth', 'afterAuth'];

describe.each([...GATEWAYS, ...GRAPHQL, ...MICROSERVICES])('on $name', (transport) => {
  const { Host, Handle, Data } = transport;
  const seesClientsLeave = transport.type !== 'rpc';

  /** A handler under the policy `test`. A `slow` call waits at the gate, and a `fail` one throws. */
  function define({ interceptors = [], scope, guard = authGuard(transport) } = {}) {
    const slow = gate();
    const leases = {};
    const answer = async (data, lease) => {
      leases[data.tag] = lease;
      if (data.slow) await slow.pass();
      if (data.fail) throw transport.denial();
      return data.tag ?? 'done';
    };

    @Injectable({ scope })
    @Host()
    @UseGuards(guard)
    class Handlers {
      // Neither async nor typed, as a handler that hands over to a service often is.
      @Handle('work')
      @EnableRateLimiting('test')
      @UseInterceptors(...interceptors)
      work(@Data() data, @CurrentLease() lease) {
        return answer(data, lease);
      }

      @Handle('free')
      free(@CurrentLease() lease) {
        return `acquired: ${lease.acquired}`;
      }
    }
    return { Handlers, slow, leases };
  }

  async function start(policy, { options, providers, defined, ...shape } = {}) {
    const { Handlers, ...probes } = defined ?? define(shape);
    const policies = { test: { key: shared(), ...policy } };
    const app = await transport.start({ policies, ...options }, Handlers, { providers });
    const statistics = () => app.service.policy('test').statistics();
    return { ...app, ...probes, statistics, client: await app.connect() };
  }

  test('a rejection tells its wait, logs no error, and leaves the client connected', async () => {
    const { client, clock, logs } = await start({ limits: fixedWindow('2/10s') });
    expect(await client.outcomes(2)).toEqual(['done', 'done']);
    await clock.advance('3s');
    expect(await client.ask()).toEqual({
      error: {
        code: 'RATE_LIMITED',
        message: 'Rate limit exceeded. Retry in 7 seconds.',
        policy: 'test',
        reason: 'limit',
        rejectedBy: 'test',
        retryAfter: 7,
      },
    });
    await clock.advance('7s');
    expect(await client.outcomes(3)).toEqual(['done', 'done', 'limit']);
    expect(client.replies).toHaveLength(6);
    expect(logs.filter((line) => line.startsWith('error'))).toEqual([]);
  });

  test('an undecorated handler is free, and gets a harmless lease', async () => {
    const { client } = await start({ limits: '0/minute' });
    expect(await client.outcomes(2, {}, 'free')).toEqual(['acquired: true', 'acquired: true']);
  });

  test('beforeAuth counts the calls that an auth guard turns down', async () => {
    const providers = [{ provide: APP_GUARD, useValue: authGuard(transport) }];
    const { client } = await start({ limits: '2/minute', stage: 'beforeAuth' }, { providers });
    expect(await client.outcomes(3, { deny: true })).toEqual(['failed', 'failed', 'limit']);
  });

  test('afterAuth counts each user that a guard signs in', async () => {
    const { client } = await start({ key: byUser(), limits: '1/minute' });
    expect(await client.outcomes(1, { user: 'a', deny: true })).toEqual(['failed']);
    expect(await client.outcomes(2, { user: 'a' })).toEqual(['done', 'limit']);
    expect(await client.outcomes(2, { user: 'b' })).toEqual(['done', 'limit']);
  });

  test('getUser finds the user elsewhere', async () => {
    const options = { getUser: (ctx) => ({ id: ctx.data.tag }) };
    const { client } = await start({ key: byUser(), limits: '1/minute' }, { options });
    expect(await client.outcomes(2, { tag: 'a' })).toEqual(['a', 'limit']);
    expect(await client.outcomes(2, { tag: 'b' })).toEqual(['b', 'limit']);
  });

  test('onRejected sees the call, and may throw an error of its own', async () => {
    const seen = [];
    const onRejected = (lease, { type, data }) => {
      seen.push([lease.reason, type, data.tag]);
      if (data.tag === 'own') throw transport.denial();
    };
    const { client } = await start({ limits: '0/minute', onRejected });
    const { error } = await client.ask({ tag: 'plain' });
    expect(error.code).toBe('RATE_LIMITED');
    expect(await client.outcomes(1, { tag: 'own' })).toEqual(['failed']);
    expect(seen).toEqual([
      [error.reason, transport.type, 'plain'],
      [error.reason, transport.type, 'own'],
    ]);
  });

  test('overlapping calls of one client each get their own lease to settle', async () => {
    const { client, slow, leases, service } = await start({ limits: '100/minute', cost: 10 });
    client.send({ slow: true, tag: 'a' });
    await until(() => slow.entered === 1);
    client.send({ slow: true, tag: 'b' });
    await until(() => slow.entered === 2);
    expect([leases.a.remaining, leases.b.remaining]).toEqual([90, 80]);
    await Promise.all([leases.a.settle(1), leases.b.settle(2)]);
    expect((await service.policy('test').peek()).remaining).toBe(97);
    slow.open();
  });

  test('a queued call runs when its window opens', async () => {
    const policy = { limits: fixedWindow('1/10s'), queue: { limit: 1 } };
    const { client, clock, statistics } = await start(policy);
    await client.ask();
    client.send({ tag: 'waited' });
    await until(() => statistics().queued === 1);
    expect(await client.outcomes(1)).toEqual(['queueFull']);
    await clock.advance('10s');
    expect(await until(() => client.replies[2])).toEqual({ value: 'waited' });
  });

  describe.each(STAGES)('concurrency %s', (stage) => {
    const policy = { limits: concurrency(1), stage };

    test('holds a permit while the handler runs, and after no failure', async () => {
      const { client, slow, statistics } = await start(policy);
      expect(await client.outcomes(2, { deny: true })).toEqual(['failed', 'failed']);
      expect(await client.outcomes(2, { fail: true })).toEqual(['failed', 'failed']);
      client.send({ slow: true });
      await until(() => slow.entered === 1);
      expect(await client.outcomes(1)).toEqual(['limit']);
      slow.open();
      await until(() => client.replies.length === 6);
      expect(await client.outcomes(2)).toEqual(['done', 'done']);
      expect(statistics().held).toBe(0);
    });

    test('hands the permit to a waiter', async () => {
      const { client, slow, statistics } = await start({ ...policy, queue: { limit: 1 } });
      client.send({ slow: true, tag: 'first' });
      await until(() => slow.entered === 1);
      client.send({ tag: 'second' });
      await until(() => statistics().queued === 1);
      slow.open();
      await until(() => client.replies.length === 2);
      expect(client.replies.map(outcomeOf).sort()).toEqual(['first', 'second']);
      expect(statistics().held).toBe(0);
    });

    test('holds for an outer interceptor that retries', async () => {
      const interceptors = [{ intercept: (_, next) => next.handle().pipe(retry(1)) }];
      const { client, slow, statistics } = await start(policy, { interceptors });
      client.send({ slow: true, fail: true });
      await until(() => slow.entered === 1);
      expect(await client.outcomes(1)).toEqual(['limit']);
      slow.open();
      await until(() => client.replies.length === 2);
      expect(statistics()).toMatchObject({ acquired: 2, held: 0 });
    });
  });

  test("a retry's rejection has the user", async () => {
    const users = [];
    const onRejected = (_, { user }) => void users.push(user?.id);
    const { client, service } = await start(
      { limits: concurrency(1), onRejected },
      { interceptors: [{ intercept: (_, next) => next.handle().pipe(retry(1)) }] },
    );
    await service.policy('test').acquire();
    await client.ask({ user: 'ann' });
    expect(users).toEqual(['ann', 'ann']);
  });

  test('a third attempt settles the charge of the first', async () => {
    const policy = { limits: ['999/hour', concurrency(1)], stage: 'beforeAuth', cost: 10 };
    const { client, leases, service } = await start(policy, {
      interceptors: [{ intercept: (_, next) => next.handle().pipe(retry(2)) }],
    });
    await client.ask({ fail: true, tag: 'last' });
    await leases.last.settle(4);
    expect((await service.policy('test').peek()).quotas[0].used).toBe(4);
  });

  test('a waiter that a timeout has answered is charged nothing', async () => {
    const timedOut = new Subject();
    const intercept = (_, next) => next.handle().pipe(takeUntil(timedOut), defaultIfEmpty('late'));
    const policy = { limits: ['999/hour', concurrency(1)], cost: 10, queue: { limit: 1 } };
    const { client, service, statistics } = await start(policy, { interceptors: [{ intercept }] });
    const holder = await service.policy('test').acquire();
    client.send({});
    await until(() => statistics().queued === 1);
    timedOut.next(0);
    holder.release();
    await until(() => statistics().queued + statistics().held === 0);
    expect((await service.policy('test').peek()).quotas[0].used).toBe(10);
  });

  test('a second attempt that is rejected leaves the charge of the first', async () => {
    const twice = (_, next) => merge(next.handle(), next.handle().pipe(catchError(() => of())));
    const policy = { limits: ['999/hour', concurrency(1)], stage: 'beforeAuth', reserve: 100 };
    const { client, slow, leases, service, statistics } = await start(policy, {
      interceptors: [{ intercept: twice }],
    });
    const used = async () => (await service.policy('test').peek()).quotas[0].used;
    client.send({ slow: true, tag: 'first' });
    await until(() => slow.entered === 1 && statistics().rejected === 1);
    expect(await used()).toBe(100);
    await leases.first.settle(70);
    slow.open();
    await until(() => statistics().held === 0);
    expect(await used()).toBe(70);
  });

  test('a window and a permit of one policy both hold before auth', async () => {
    const policy = { limits: ['3/minute', concurrency(1)], stage: 'beforeAuth' };
    const { client, slow, statistics } = await start(policy);
    client.send({ slow: true });
    await until(() => slow.entered === 1);
    expect((await client.ask()).error).toMatchObject({ reason: 'limit' });
    slow.open();
    await until(() => client.replies.length === 2);
    expect(await client.outcomes(3)).toEqual(['done', 'done', 'limit']);
    expect(statistics()).toMatchObject({ acquired: 3, rejected: 2, held: 0 });
  });

  test('a handler whose client leaves keeps its permit to its end', async () => {
    const policy = { limits: ['5/minute', concurrency(1)], refundIf: () => true };
    const { client, connect, slow, statistics, service } = await start(policy);
    client.send({ slow: true });
    await until(() => slow.entered === 1);
    client.leave();
    const other = await connect();
    expect(await other.outcomes(3)).toEqual(['limit', 'limit', 'limit']);
    slow.open();
    await until(() => statistics().held === 0);
    const { quotas } = await service.policy('test').peek();
    expect(quotas.map(({ remaining }) => remaining)).toEqual([seesClientsLeave ? 4 : 5, 1]);
  });

  test('a waiter whose client is seen to leave never runs', async () => {
    const policy = { limits: concurrency(1), queue: { limit: 1 } };
    const { client, connect, slow, leases, statistics, logs } = await start(policy);
    client.send({ slow: true });
    await until(() => slow.entered === 1);
    const other = await connect();
    other.send({ tag: 'gone' });
    await until(() => statistics().queued === 1);
    other.leave();
    if (seesClientsLeave) await until(() => statistics().queued === 0);
    slow.open();
    await until(() => statistics().held + statistics().queued === 0);
    expect('gone' in leases).toBe(!seesClientsLeave);
    expect(logs.filter((line) => line.startsWith('error'))).toEqual([]);
  });

  test('an outer interceptor that answers by itself costs no permit', async () => {
    const interceptors = [{ intercept: () => of('cached') }];
    const { client, statistics } = await start({ limits: concurrency(1) }, { interceptors });
    expect(await client.outcomes(2)).toEqual(['cached', 'cached']);
    expect(statistics().held).toBe(0);
  });

  test('a handler that an outer interceptor gives up on keeps its permit to its end', async () => {
    const deadline = new Subject();
    const interceptors = [{ intercept: (_, next) => next.handle().pipe(takeUntil(deadline)) }];
    const { client, slow, statistics } = await start({ limits: concurrency(1) }, { interceptors });
    client.send({ slow: true });
    await until(() => slow.entered === 1);
    deadline.next(true);
    expect(statistics().held).toBe(1);
    slow.open();
    await until(() => statistics().held === 0);
  });

  test('hold keeps a permit past the answer', async () => {
    const { client, slow, leases, statistics } = await start({ limits: concurrency(1) });
    const background = gate();
    client.send({ slow: true, tag: 'a' });
    await until(() => slow.entered === 1);
    leases.a.hold(background.pass());
    slow.open();
    await until(() => client.replies.length === 1);
    expect(await client.outcomes(1)).toEqual(['limit']);
    background.open();
    await until(() => statistics().held === 0);
  });

  test.each(STAGES)('refundIf %s refunds good logins and no failed one', async (stage) => {
    const { client } = await start({ limits: '2/minute', stage, refundIf: ({ ok }) => ok });
    expect(await client.outcomes(4)).toEqual(['done', 'done', 'done', 'done']);
    expect(await client.outcomes(3, { fail: true })).toEqual(['failed', 'failed', 'limit']);
  });

  test('a login that a guard turns down earns no refund', async () => {
    const policy = { limits: '2/minute', stage: 'beforeAuth', refundIf: ({ ok }) => ok };
    const { client } = await start(policy);
    expect(await client.outcomes(3, { deny: true })).toEqual(['failed', 'failed', 'limit']);
  });

  test('a login that a guard turns down stops being pending, and then counts toward a block', async () => {
    const policy = {
      limits: '1/hour',
      stage: 'beforeAuth',
      blockFor: '1d',
      refundIf: ({ ok }) => ok,
    };
    const { client, clock } = await start(policy);
    await client.ask({ deny: true });
    expect((await client.ask()).error.retryAfter).toBeUndefined();
    await clock.advance('10s');
    expect((await client.ask()).error.retryAfter).toBe(86_400);
  });

  test('a denial is no fault of the server, and a call that finds no permit pays nothing', async () => {
    const refundIf = ({ status }) => status >= 500;
    const { client, slow, service } = await start({
      limits: ['5/minute', concurrency(1)],
      stage: 'beforeAuth',
      refundIf,
    });
    await client.ask({ fail: true });
    client.send({ slow: true });
    await until(() => slow.entered === 1);
    expect(await client.outcomes(1)).toEqual(['limit']);
    expect((await service.policy('test').peek()).quotas[0].remaining).toBe(3);
    slow.open();
  });

  test('limits from a function hold ahead of an interceptor that answers from a cache', async () => {
    const cache = { intercept: () => of('done') };
    const { client } = await start({ limits: () => '1/minute' }, { interceptors: [cache] });
    expect(await client.outcomes(2)).toEqual(['done', 'limit']);
  });

  test('a request-scoped handler is limited in both stages', async () => {
    const policy = { limits: ['2/minute', concurrency(1)], stage: 'beforeAuth' };
    const { client, leases, statistics } = await start(policy, { scope: Scope.REQUEST });
    expect(await client.outcomes(3, { tag: 'a' })).toEqual(['a', 'a', 'limit']);
    expect(leases.a.remaining).toBe(0);
    expect(statistics().held).toBe(0);
  });

  test('apps that share a handler keep their own policies and counts', async () => {
    const defined = define();
    const apps = [
      await start({ limits: '1/minute', stage: 'beforeAuth' }, { defined }),
      await start({ limits: ['2/minute', concurrency(1)] }, { defined }),
      await start({ limits: '3/minute' }, { defined }),
      await start({ limits: '1/minute' }, { defined, options: { enabled: false } }),
      await start({ limits: '2/minute', stage: 'beforeAuth' }, { defined }),
    ];
    const passed = [];
    for (const { client } of apps) {
      passed.push((await client.outcomes(4)).filter((outcome) => outcome === 'done').length);
    }
    expect(passed).toEqual([1, 2, 3, 4, 2]);
  });

  test('closing the app ends a wait, and the handler never runs', async () => {
    const policy = { limits: fixedWindow('1/10s'), queue: { limit: 1 } };
    const { app, client, leases, statistics } = await start(policy);
    await client.ask();
    client.send({ tag: 'late' });
    await until(() => statistics().queued === 1);
    await app.close();
    expect(statistics()).toMatchObject({ queued: 0, rejected: 1 });
    expect(leases.late).toBeUndefined();
    // Nest closes other connections without waiting for what is still to be sent.
    if (transport.type !== 'graphql') return;
    expect(outcomeOf(await until(() => client.replies[1]))).toBe('shutdown');
  });
});
