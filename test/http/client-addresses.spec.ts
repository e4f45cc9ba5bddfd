import { UseGuards } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { byUser, EnableRateLimiting, shared } from 'nestjs-sluice';
import { ADAPTERS, startApp } from '../support/app.js';
import { as, AuthGuard, forwardedFor, limitedRoute, route } from '../support/fixtures.js';

describe.each(ADAPTERS)('on %s', (adapter) => {
  async function start(options, setup) {
    const app = await startApp(
      { globalPolicy: '1/minute', ...options },
      { adapter, controllers: [route()], ...setup },
    );
    const from = async (...addresses) => {
      const statuses = [];
      for (const address of addresses) {
        statuses.push((await app.send('/', forwardedFor(address))).status);
      }
      return statuses;
    };
    return { ...app, from };
  }
  const adapterTrusts = (setting) => ({
    adapterOptions: { trustProxy: setting },
    configure: (app) => adapter === 'express' && app.set('trust proxy', setting),
  });

  describe.each([
    ['ranges', { trustedProxies: ['127.0.0.0/8'] }, {}],
    ['a hop count', { trustedProxies: '1' }, adapterTrusts(true)],
    ["the adapter's setting", {}, adapterTrusts('127.0.0.1')],
  ])('behind a proxy trusted by %s', (_, trust, setup) => {
    it.each([
      ['one IPv6 /56', '2001:db8:0:100::1', '2001:DB8:0:1ff:ffff::2', '2001:db8:0:200::1'],
      ['mapped IPv4', '::ffff:192.0.2.1', '192.0.2.1', '::ffff:192.0.2.2'],
      ['NAT64', '64:ff9b::c000:201', '::ffff:c000:201', '64:ff9b::c000:202'],
      ['ports', '192.0.2.1:5001', '192.0.2.1:5002', '192.0.2.2:5001'],
      ['ports and zones on IPv6', '[2001:db8::1]:5001', '2001:db8::1%eth0', '[2001:db9::1]:5001'],
      ['prepended values', '10.0.0.1, 192.0.2.1', '10.0.0.2, 192.0.2.1', '10.0.0.1, 192.0.2.2'],
      ['junk', 'unknown', '0x7f.1', '192.0.2.1'],
    ])('sees through %s', async (_, first, same, other) => {
      const { from } = await start(trust, setup);
      expect(await from(first, same, other)).toEqual([200, 429, 200]);
    });

    it('exempts by the real address alone', async () => {
      const { from } = await start(
        { ...trust, exempt: ['10.0.0.0/8', 'loopback', '2001:db8::5'] },
        setup,
      );
      expect(await from('10.1.1.1', '10.1.1.1', '2001:db8::5', '2001:db8::5')).toEqual([
        200, 200, 200, 200,
      ]);
      expect(await from('10.1.1.1, 192.0.2.1', '10.1.1.1, 192.0.2.1')).toEqual([200, 429]);
      expect(await from('2001:db8::6', '2001:db8::6', 'junk', 'junk')).toEqual([
        200, 429, 200, 429,
      ]);
    });
  });

  it('gives key functions the masked address, by the chosen prefix', async () => {
    const seen = [];
    const globalPolicy = {
      limits: '1/minute',
      stage: 'beforeAuth',
      key: (ctx) => (seen.push(ctx.ip), ['x', ctx.ip]),
    };
    const { from } = await start({ globalPolicy, trustedProxies: 1, ipv6Prefix: '64' });
    expect(await from('2001:db8::1', '2001:db8::2', '2001:db8:0:1::1')).toEqual([200, 429, 200]);
    expect(seen).toEqual(['2001:db8::', '2001:db8::', '2001:db8:0:1::']);
  });

  it('ignores X-Forwarded-For from a stranger, and says once how to trust it', async () => {
    const { from, logs } = await start({ exempt: '10.0.0.0/8' });
    expect(await from('192.0.2.1', '192.0.2.2', '10.0.0.1')).toEqual([200, 429, 429]);
    expect(logs.filter((line) => line.includes('trustedProxies'))).toHaveLength(1);
  });

  describe.each([
    ['as APP_GUARD', [], { providers: [{ provide: APP_GUARD, useClass: AuthGuard }] }],
    ['by useGlobalGuards', [], { configure: (app) => app.useGlobalGuards(new AuthGuard()) }],
    ['on the route', [UseGuards(AuthGuard)], {}],
  ])('with an auth guard bound %s', (_, guards, setup) => {
    const startWith = (globalPolicy, policy) =>
      start(
        { globalPolicy },
        { ...setup, controllers: [route(...guards, EnableRateLimiting(policy))] },
      );

    it('counts failed logins by address', async () => {
      const { statuses } = await startWith('3/minute', { key: byUser(), limits: '9/minute' });
      expect(await statuses(4, '/')).toEqual([401, 401, 401, 429]);
    });

    it('counts users apart from addresses', async () => {
      const { statuses, send } = await startWith('10/minute', {
        key: byUser(),
        limits: '2/minute',
      });
      expect(await statuses(3, '/', as('ann'))).toEqual([200, 200, 429]);
      expect(await statuses(3, '/', as('bob'))).toEqual([200, 200, 429]);
      const { status, headers } = await send('/', { ...as('ann'), from: '127.0.0.2' });
      expect(status).toBe(429);
      expect(headers.ratelimit).toBe('"global";a=9;w=60, "TestController.index";a=0;w=60');
    });
  });

  it('counts a caller with no key by address, apart from an identity that reads the same', async () => {
    const globalPolicy = {
      limits: '1/minute',
      stage: 'beforeAuth',
      key: (ctx) => ctx.request.headers.user,
    };
    const { statuses } = await start({ globalPolicy });
    expect([...(await statuses(1, '/')), ...(await statuses(1, '/', as('')))]).toEqual([200, 429]);
    expect(await statuses(1, '/', { from: '127.0.0.2' })).toEqual([200]);
    expect(await statuses(2, '/', as('127.0.0.1'))).toEqual([200, 429]);
  });

  it('finds the user by getUser, and the id in sub, id or userId', async () => {
    const getUser = async (ctx) => ctx.user ?? JSON.parse(ctx.request.headers.user);
    const { send, logs } = await start({
      globalPolicy: { key: byUser(), limits: '3/minute' },
      getUser,
    });
    const left = async (user) =>
      (await send('/', as(JSON.stringify(user)))).headers.ratelimit.match(/a=(\d)/)[1];
    expect([await left({ sub: 42 }), await left({ id: '42' }), await left({ userId: 42 })]).toEqual(
      ['2', '1', '0'],
    );
    expect([await left(null), await left({ name: 'ann' })]).toEqual(['2', '1']);
    expect(logs).toEqual([expect.stringContaining('no sub, id, userId, _id or uid')]);
  });

  it('counts everyone together under shared()', async () => {
    const { send } = await start({ globalPolicy: { key: shared(), limits: '1/minute' } });
    expect([(await send('/')).status, (await send('/', { from: '127.0.0.2' })).status]).toEqual([
      200, 429,
    ]);
  });

  it.each([
    [
      (ctx) => ctx.user?.sub,
      `policy "p" read ctx.user before the auth guards had run. Give it stage: 'afterAuth'`,
    ],
    [
      () => ({ token: 'secret' }),
      'policy "p": a key must be a string, a number or a list of those',
    ],
  ])('fails a request whose key function is wrong', async (key, message) => {
    const { send, logs } = await start(
      { globalPolicy: [], policies: { p: { key, stage: 'beforeAuth', limits: '1/s' } } },
      { controllers: [limitedRoute('p')] },
    );
    expect((await send('/')).status).toBe(500);
    expect(logs).toEqual([expect.stringContaining(message)]);
  });

  it('never logs a key', async () => {
    const globalPolicy = {
      limits: '1/minute',
      stage: 'beforeAuth',
      key: () => 'secret\nerror: forged',
    };
    const { statuses, logs } = await start({ globalPolicy });
    expect(await statuses(2, '/')).toEqual([200, 429]);
    expect(logs).toEqual(['warn: Policy "global" rejected a call (limit).']);
  });
});
