import { jest } from '@jest/globals';
import fc from 'fast-check';
import { fixedWindow, slidingWindow } from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';
import { patientStore, startFleet, startOn, startRedis } from '../support/redis.js';
import { startApp, startLimiter } from '../support/app.js';
import { limitedRoute } from '../support/fixtures.js';
import { describeWithRedis } from '../support/redis-server.js';
import { describeOnBothStores } from '../support/stores.js';

const billing = (rate, options) => fixedWindow(rate, { align: 'calendar', ...options });
const NEW_YORK = 'America/New_York';

/** Spends a key's only permit, and gives the time at which a retry passes. */
async function endOfPeriod({ limiter, clock }, key = 'key', options = undefined) {
  expect((await limiter.tryAcquire(key, options)).acquired).toBe(true);
  const { retryAfterMs } = await limiter.tryAcquire(key, options);
  return clock.wallTime() + retryAfterMs;
}

const iso = (time) => new Date(time).toISOString().replace(':00.000Z', '');

describeOnBothStores('billing periods', (createStore) => {
  const start = (limits, now) =>
    startLimiter(limits, { createStore, clock: new ManualClock(`${now}Z`) });

  // prettier-ignore
  it.each([
    ['a 31st', 'month', { anchor: '2027-01-31' }, '2027-12-31T00:00', '2028-01-31T00:00 2028-02-29T00:00 2028-03-31T00:00 2028-04-30T00:00'],
    ['a leap day', 'year', { anchor: new Date('2024-02-29T08:30Z') }, '2026-06-01T00:00', '2027-02-28T08:30 2028-02-29T08:30 2029-02-28T08:30'],
    ['a quarter, from an anchor to come', '3 months', { anchor: '2030-11-30' }, '2027-01-01T00:00', '2027-02-28T00:00 2027-05-30T00:00'],
    ['a day of 23 hours', 'day', { timeZone: NEW_YORK }, '2027-03-13T12:00', '2027-03-14T05:00 2027-03-15T04:00'],
    ['a day of 25 hours', 'day', { timeZone: NEW_YORK }, '2027-11-06T12:00', '2027-11-07T04:00 2027-11-08T05:00'],
    ['a time that is skipped', 'day', { timeZone: NEW_YORK, anchor: '2020-01-01 02:30' }, '2027-03-13T12:00', '2027-03-14T07:30 2027-03-15T06:30'],
    ['a time that comes twice', 'day', { timeZone: NEW_YORK, anchor: '2020-01-01T01:30' }, '2027-11-06T12:00', '2027-11-07T05:30 2027-11-08T06:30'],
    ['a midnight that is skipped', 'day', { timeZone: 'America/Santiago' }, '2024-09-07T12:00', '2024-09-08T04:00 2024-09-09T03:00'],
    ['a day that is skipped', 'day', { timeZone: 'Pacific/Apia' }, '2011-12-29T12:00', '2011-12-30T10:00 2011-12-31T10:00'],
    ['an instant, at its local time', 'month', { timeZone: NEW_YORK, anchor: '2027-02-01 03:00:00.000000+00' }, '2027-02-15T00:00', '2027-03-01T03:00 2027-04-01T02:00'],
    ['local text', 'month', { timeZone: ' asia/tokyo', anchor: '2027-01-15T09:00' }, '2027-02-01T00:00', '2027-02-15T00:00'],
    ['weeks from Monday', 'week', { timeZone: 'Europe/Berlin', anchor: null }, '2027-03-20T00:00', '2027-03-21T23:00 2027-03-28T22:00'],
    ['hours as the clocks go back', 'hour', { timeZone: NEW_YORK }, '2027-11-07T04:30', '2027-11-07T05:00 2027-11-07T06:00 2027-11-07T07:00'],
    ['hours off by a half', 'hour', { timeZone: 'Asia/Kolkata' }, '2027-01-01T00:00', '2027-01-01T00:30 2027-01-01T01:30'],
  ])('follow %s', async (_, window, options, now, ends) => {
    const context = await start(billing(`1/${window}`, options), now);
    for (const expected of ends.split(' ')) {
      const end = await endOfPeriod(context);
      expect(iso(end)).toBe(expected);
      await context.clock.advance(end - context.clock.wallTime() - 1);
      expect((await context.limiter.tryAcquire('key')).retryAfterMs).toBe(1);
      await context.clock.advance(1);
    }
  });

  it("are each customer's own, also for calls that come together", async () => {
    const limits = ({ user }) => [slidingWindow('9/s'), billing('1/month', user)];
    const context = await start(limits, '2027-03-01T12:00');
    const users = [
      ...Array.from({ length: 8 }, (_, n) => ({ anchor: `2026-01-1${n}` })),
      { anchor: null },
      { timeZone: 'Asia/Tokyo' },
    ];
    const ends = await Promise.all(users.map((user, n) => endOfPeriod(context, `u${n}`, { user })));
    expect(ends.map(iso)).toEqual([
      ...Array.from({ length: 8 }, (_, n) => `2027-03-1${n}T00:00`),
      '2027-04-01T00:00',
      '2027-03-31T15:00',
    ]);
  });

  it('let the open one run to its end when the anchor changes', async () => {
    let anchor = null;
    const context = await start(() => billing('1/month', { anchor }), '2027-03-01T12:00');
    await context.limiter.acquire('key');
    anchor = '2027-03-20';
    await context.clock.advance('30d');
    expect((await context.limiter.tryAcquire('key')).retryAfterMs).toBe(12 * 3_600_000);
    await context.clock.advance('12h');
    expect(iso(await endOfPeriod(context))).toBe('2027-04-20T00:00');
  });

  it.each([
    [{ timeZone: 'UTC' }, { timeZone: 'America/Los_Angeles' }, '2027-05-01T07:00'],
    [{}, { timeZone: 'America/Los_Angeles' }, '2027-05-01T07:00'],
    [{ timeZone: 'UTC' }, { timeZone: 'Asia/Tokyo' }, '2027-04-30T15:00'],
    [{}, { anchor: '2027-03-10' }, '2027-05-10T00:00'],
  ])(
    'are at least half as long as usual after a change from %j to %j',
    async (before, after, end) => {
      let options = before;
      const context = await start(() => billing('1/month', options), '2027-03-15T00:00');
      await context.limiter.acquire('key');
      options = after;
      await context.clock.advance('17d1h');
      expect(iso(await endOfPeriod(context))).toBe(end);
    },
  );

  it('give a new customer what is left of the present one', async () => {
    const context = await start(
      () => billing('1/month', { timeZone: NEW_YORK }),
      '2027-04-01T01:00',
    );
    expect(iso(await endOfPeriod(context))).toBe('2027-04-01T04:00');
  });

  it('take a blank option for an absent one', async () => {
    const blank = { timeZone: '', anchor: ' ', alertAt: '' };
    for (const limits of [billing('1/month', blank), () => billing('1/month', blank)]) {
      expect(iso(await endOfPeriod(await start(limits, '2027-03-15T00:00')))).toBe(
        '2027-04-01T00:00',
      );
    }
    await start(fixedWindow('1/month', blank), '2027-03-15T00:00');
  });

  it("give headers this period's length and end, whether or not anything is used", async () => {
    const plan = billing('1/month', { name: 'plan', unit: 'tokens', anchor: '2027-01-10' });
    const { send } = await startApp(
      { policies: { test: { limits: plan, cost: (ctx) => ({ tokens: ctx.header('tokens') }) } } },
      {
        createStore,
        clock: new ManualClock('2027-03-09T00:00Z'),
        controllers: [limitedRoute('test')],
      },
    );
    const headersAt = async (tokens) => (await send('/', { headers: { tokens } })).headers;
    expect(await headersAt(0)).toMatchObject({
      'ratelimit-policy': `"plan";q=1;w=${28 * 86_400}`,
      ratelimit: '"plan";a=1;w=86400',
    });
    await headersAt(1);
    expect(await headersAt(1)).toMatchObject({ 'retry-after': '86400' });
  });
});

describe('a monthly period', () => {
  it('ends when the platform shows the billing day and time, in any zone', async () => {
    const context = await startLimiter(({ data }) => billing('1/month', data), {
      clock: new ManualClock('2027-01-01T00:00Z'),
    });
    let key = 0;
    const zone = fc.constantFrom(...Intl.supportedValuesOf('timeZone'));
    const endsRight = async (timeZone, day, step) => {
      await context.clock.advance(step);
      const data = { timeZone, anchor: `2020-01-${String(day).padStart(2, '0')}T12:15` };
      const end = await endOfPeriod(context, `k${key++}`, { data });
      const [date, time] = new Date(end).toLocaleString('sv', { timeZone }).split(' ');
      const [year, month, shown] = date.split('-').map(Number);
      const lastDay = new Date(Date.UTC(year, month, 0)).getUTCDate();
      expect([shown, time]).toEqual([Math.min(day, lastDay), '12:15:00']);
      expect(end - context.clock.wallTime()).toBeLessThan(31.1 * 86_400_000);
    };
    await fc.assert(
      fc.asyncProperty(zone, fc.integer({ min: 1, max: 31 }), fc.nat(4e8), endsRight),
      {
        seed: 20261231,
        numRuns: 400,
      },
    );
  });
});

describeWithRedis('a billing period on Redis', () => {
  afterEach(() => jest.restoreAllMocks());

  it.each([
    ['ahead, past a boundary', 20_000, 10_000],
    ['behind, before a boundary', -20_000, -10_000],
  ])("is the one of Redis's clock, when a process is %s", async (_, skew, boundaryIn) => {
    const server = await startRedis();
    const boundary = Date.now() + boundaryIn;
    const test = billing('1/day', { anchor: new Date(boundary - 40 * 86_400_000) });
    const limiter = (await startOn(patientStore({ url: server.url }), { test })).limiter();
    const { now } = Date;
    jest.spyOn(Date, 'now').mockImplementation(() => now() + skew);
    const { quotas } = await limiter.acquire('key');
    const expected = boundary + (boundaryIn > 0 ? 0 : 86_400_000);
    expect(Math.abs(now() + quotas[0].resetMs - expected)).toBeLessThan(5000);
  });

  it.each(['outage', 'restart'])('keeps its end and its usage through an %s', async (fault) => {
    const anchors = { old: '2027-01-05', new: '2027-01-01T00:03' };
    const fleet = await startFleet(1, ({ key }) => billing('9/month', { anchor: anchors[key] }));
    const [limiter] = fleet.limiters;
    await limiter.acquire('old');
    anchors.old = undefined;
    await fleet[fault](() => Promise.all([limiter.acquire('old'), limiter.acquire('new')]));
    const other = await fleet.stranger();
    const standing = async (key) => {
      const [{ used, resetMs }] = (await other.peek(key)).quotas;
      return [used, iso(fleet.clock.wallTime() + resetMs)];
    };
    expect(await standing('old')).toEqual([2, '2027-03-05T00:00']);
    expect(await standing('new')).toEqual([1, '2027-04-01T00:03']);
  });
});

describe.each([
  [{ timeZone: 'Mars/Olympus' }, /timeZone: expected an IANA time zone .* got "Mars\/Olympus"/],
  [{ timeZone: 'BST' }, /timeZone: .* got "BST"/],
  [{ anchor: '2027-02-30' }, /anchor: expected a Date or ISO text .* got "2027-02-30"/],
  [{ anchor: '01/02/2027' }, /anchor: .* got "01\/02\/2027"/],
  [{ anchor: new Date(NaN) }, /anchor: .* got "Invalid Date"/],
  [{ anchor: 1_800_000_000 }, /anchor: 1800000000 could be seconds or milliseconds/],
  [{ anchor: '2027-01-31', align: undefined }, /Add align: 'calendar'/],
])('a calendar with %j', (options, message) => {
  it('stops the start-up', async () => {
    await expect(startLimiter(billing('1/month', options))).rejects.toThrow(message);
  });

  it('fails the call whose function gives it, and no other', async () => {
    const { limiter } = await startLimiter(({ data }) => billing('9/month', data));
    const good = { data: 'anchor' in options ? { anchor: '2027-01-31' } : { timeZone: NEW_YORK } };
    for (let round = 0; round < 3; round++) {
      await expect(limiter.tryAcquire('key', { data: options })).rejects.toThrow(message);
      expect((await limiter.tryAcquire('key', good)).acquired).toBe(true);
    }
  });
});
