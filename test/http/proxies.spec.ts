import { byUser, RateLimiterService, shared } from 'nestjs-sluice';
import { ADAPTERS, startApp } from '../support/app.js';
import { forwardedFor, route } from '../support/fixtures.js';

describe.each(ADAPTERS)('on %s', (adapter) => {
  const adapterTrusts = (setting) => ({
    adapterOptions: { trustProxy: setting },
    configure: (app) => adapter === 'express' && app.set('trust proxy', setting),
  });

  /** An app that tells whom it counted a request as. */
  async function start(options, setup?) {
    const limits = (ctx) => (ctx.setHeader('counted', ctx.key), '99/minute');
    const app = await startApp(
      { globalPolicy: { limits }, ...options },
      { adapter, controllers: [route()], ...setup },
    );
    const counted = async (headers, from?) =>
      (await app.send('/', { headers, from })).headers.counted;
    return { ...app, counted };
  }

  describe('an adapter that trusts every proxy', () => {
    it.each([true, () => true])('stops the start-up of a policy by address: %s', async (all) => {
      await expect(start({}, adapterTrusts(all))).rejects.toThrow(
        /policy "global": it counts by address.*"trustedProxies"/,
      );
    });

    it('stops the start-up of the middleware', async () => {
      const setup = adapterTrusts(true);
      const configure = (app) => {
        app.use(app.get(RateLimiterService).middleware('edge'));
        setup.configure(app);
      };
      await expect(
        start({ globalPolicy: [], policies: { edge: '1/s' } }, { ...setup, configure }),
      ).rejects.toThrow('policy "edge": it counts by address');
    });

    it.each([
      { trustedProxies: 1 },
      { enabled: false },
      { globalPolicy: { key: shared(), limits: '9/s' }, policies: { sms: '1/s' } },
    ])('does no harm with %j', async (options) => {
      const { send, logs } = await start(options, adapterTrusts(true));
      expect([(await send('/', forwardedFor('192.0.2.1'))).status, logs]).toEqual([200, []]);
    });

    it('lets no anonymous caller choose an address or an exemption', async () => {
      const { send, logs } = await start(
        { globalPolicy: { key: byUser(), limits: '1/minute' }, exempt: '10.0.0.0/8, loopback' },
        adapterTrusts(true),
      );
      const statuses = [];
      for (const address of ['192.0.2.1', '192.0.2.2', '10.0.0.1']) {
        statuses.push((await send('/', forwardedFor(address))).status);
      }
      expect(statuses).toEqual([200, 429, 429]);
      // The caller has written the proxy's own address, and the proxy has appended the caller's.
      expect((await send('/', forwardedFor('127.0.0.1, 192.0.2.3'))).status).toBe(429);
      expect(logs[0]).toContain('the adapter trusts every proxy');
    });
  });

  it.each([[''], [' '], [[]], [['']]])(
    'takes trustedProxies: %j as not set',
    async (trustedProxies) => {
      const { counted } = await start(
        { trustedProxies, clientIpHeader: '' },
        adapterTrusts('127.0.0.1'),
      );
      expect(await counted({ 'x-forwarded-for': '192.0.2.1' })).toBe('192.0.2.1');
    },
  );

  it.each([
    ['::ffff:192.0.2.1:40001', '192.0.2.1'],
    ['2001:db8:0:1ff:1:2:3:4:40001', '2001:db8:0:100::'],
    ['2001:db8:0:1ff:1:2:3:4:443', '2001:db8:0:100::'],
    ['2001:db8:0:1ff::4:40001', '2001:db8:0:100::'],
  ])('counts %s as %s', async (forwarded, address) => {
    const { counted } = await start({ trustedProxies: 1 });
    expect(await counted({ 'x-forwarded-for': forwarded })).toBe(address);
  });

  describe('clientIpHeader', () => {
    const options = { trustedProxies: '127.0.0.1', clientIpHeader: 'CF-Connecting-IP' };

    it('is believed from a trusted peer alone, in place of X-Forwarded-For', async () => {
      const { counted } = await start(options);
      const headers = { 'cf-connecting-ip': '2001:db8:0:1ff::1', 'x-forwarded-for': '192.0.2.9' };
      expect(await counted(headers)).toBe('2001:db8:0:100::');
      expect(await counted(headers, '127.0.0.2')).toBe('127.0.0.2');
      expect(await counted({ 'x-forwarded-for': '192.0.2.9' })).toBe('127.0.0.1');
    });

    it("takes the proxy's value where a caller sent one too, whatever the hop count", async () => {
      const { counted } = await start({ ...options, trustedProxies: 2 });
      expect(await counted({ 'cf-connecting-ip': ['192.0.2.9', '192.0.2.1'] })).toBe('192.0.2.1');
    });

    it('exempts the client that it names, and no visitor whom it fails to name', async () => {
      const { counted } = await start({ ...options, exempt: '10.0.0.0/8, loopback' });
      expect(await counted({ 'cf-connecting-ip': '10.0.0.1' })).toBeUndefined();
      expect(await counted({})).toBeUndefined();
      expect(await counted({ 'x-forwarded-for': '10.0.0.1' })).toBe('127.0.0.1');
    });

    it.each([
      ['for=192.0.2.60;proto=http;by=203.0.113.43', '192.0.2.60'],
      ['proto=https; For="[2001:db8:cafe::17]:4711"', '2001:db8:cafe::'],
      ['for=192.0.2.9, for="192.0.2.1:_hidden", for=10.0.0.1', '192.0.2.1'],
      ['for="192.0.2.9, for=192.0.2.1', '192.0.2.1'],
      ['for=192.0.2.1;host="a\\",for=192.0.2.9;b"', '192.0.2.1'],
      ['for=192.0.2.9, by=10.0.0.1', '127.0.0.1'],
      ['for=192.0.2.9, for=unknown', '127.0.0.1'],
      ['for=_gazonk', '127.0.0.1'],
    ])('reads Forwarded: %s', async (forwarded, address) => {
      const { counted } = await start({
        trustedProxies: 'loopback, 10.0.0.0/8',
        clientIpHeader: 'forwarded',
      });
      expect(await counted({ forwarded })).toBe(address);
    });
  });

  describe('the log', () => {
    const visitor = { 'x-forwarded-for': '192.0.2.1' };
    const one = { trustedProxies: 1 };

    it.each([
      [{}, visitor, 'from a peer that is not trusted'],
      [{ trustedProxies: '10.0.0.0/8' }, visitor, 'from a peer that is not trusted'],
      [{ trustedProxies: 0 }, visitor, 'from a peer that is not trusted'],
      [{ exempt: 'loopback' }, visitor, 'from a peer that is not trusted'],
      [{}, { 'x-real-ip': '192.0.2.1' }, '"clientIpHeader" to "x-real-ip"'],
      [one, { 'x-real-ip': '192.0.2.1' }, '"clientIpHeader" to "x-real-ip"'],
      [one, { forwarded: 'for=192.0.2.1' }, '"clientIpHeader" to "forwarded"'],
      [{ ...one, clientIpHeader: 'x-client' }, visitor, 'x-forwarded-for, which is not the header'],
      [one, { 'x-forwarded-for': 'unknown' }, "can't be read"],
      [{}, { 'x-forwarded-for': '192.0.2.1, 127.0.0.1' }, 'not trusted'],
      [{}, { ...visitor, 'x-real-ip': '127.0.0.1' }, 'not trusted'],
      [one, { 'x-forwarded-for': '192.0.2.1, 127.0.0.1' }, 'a further proxy'],
      [
        one,
        { 'x-forwarded-for': '198.51.100.1', 'cf-connecting-ip': '192.0.2.1' },
        'to "cf-connecting-ip"',
      ],
      [
        { ...one, clientIpHeader: 'x-real-ip' },
        { 'x-real-ip': '10.0.0.5', 'x-forwarded-for': '192.0.2.1, 10.0.0.5' },
        'a further proxy',
      ],
      [one, { 'x-forwarded-for': '192.0.2.1, 10.0.0.5' }, 'a further proxy'],
      [
        one,
        { 'x-forwarded-for': '192.0.2.1, 198.51.100.1', 'cf-connecting-ip': '192.0.2.1' },
        'a further proxy',
      ],
    ])(
      'says once why visitors are counted as their proxy: %j, %j',
      async (options, headers, why) => {
        const { counted, logs } = await start(options);
        await counted(headers);
        await counted(headers);
        expect(logs).toEqual([expect.stringContaining(why)]);
        expect(logs[0]).toMatch(/^warn: Visitors are counted as their proxy/);
        expect(logs[0]).not.toMatch(/\d\.\d/);
      },
    );

    it("says so of an adapter's own ranges too", async () => {
      const { counted, logs } = await start({}, adapterTrusts('10.0.0.0/8'));
      await counted(visitor);
      expect(logs).toEqual([expect.stringContaining('not trusted')]);
    });

    it.each([
      ['no proxy', {}, {}],
      ['a health check', one, { 'x-forwarded-proto': 'https' }],
      ['a trusted proxy', one, { ...visitor, 'x-real-ip': '192.0.2.1' }],
      ['a prepended value', one, { 'x-forwarded-for': '10.0.0.5, 192.0.2.1' }],
      ['a client on the same host', one, { 'x-forwarded-for': '127.0.0.1' }],
      [
        'a gateway that passes the client as the peer',
        {},
        { 'x-forwarded-for': '127.0.0.1, 198.51.100.1', 'x-forwarded-proto': 'https' },
      ],
      [
        'a policy that counts no address',
        { globalPolicy: { key: shared(), limits: '9/s' } },
        visitor,
      ],
      [
        'a signed-in user',
        { globalPolicy: { key: byUser(), limits: '9/s' }, getUser: () => 'ann' },
        visitor,
      ],
    ])('is silent about %s', async (_, options, headers) => {
      const { counted, logs } = await start(options);
      await counted(headers);
      expect(logs).toEqual([]);
    });
  });
});
