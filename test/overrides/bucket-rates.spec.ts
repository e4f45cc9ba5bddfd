import { byUser, fixedWindow, tokenBucket } from 'nestjs-sluice';
import { describeFleet } from '../support/fleet.js';

const HOUR = 3_600_000;

describeFleet('a bucket whose rate changes', (start) => {
  /** A bucket that gives a token back every 15 minutes, with 96 used an hour ago: so 92 now. */
  async function spent(limits = tokenBucket('96/day')) {
    const fleet = await start(2, { test: { key: byUser(), limits } });
    const limiter = fleet.limiter();
    await limiter.acquire('acme', { cost: 96 });
    await fleet.clock.advance('1h');
    const other = fleet.apps[1].limiter();
    async function used() {
      await other.overrides();
      const standings = await Promise.all([limiter, other].map((it) => it.peek('acme')));
      expect(standings[1].quotas).toEqual(standings[0].quotas);
      return standings[0].quotas[0].used;
    }
    return { ...fleet, limiter, used };
  }

  describe.each(['acme', undefined])('under an override for key %p', (key) => {
    it.each([24, 0.25])('keeps its usage when it is scaled by %d for a second', async (scale) => {
      const { limiter, clock, used } = await spent();
      await limiter.override({ key, scale, for: '1s' });
      await limiter.record('acme', 1);
      expect(await used()).toBe(93);
      await clock.advance('2h1s');
      expect(await used()).toBe(85);
    });

    it('refills at each rate for as long as it held, with or without calls', async () => {
      const { limiter, clock, used } = await spent();
      const stretches = [
        [() => limiter.override({ key, scale: 4, for: '1d' }), 76],
        [() => limiter.override({ key, scale: 0, for: '1d' }), 76],
        [() => limiter.clearOverride(key), 72],
        [() => limiter.override({ key, scale: 4, for: '30m' }), 62],
      ];
      for (const [change, expected] of stretches) {
        await change().then(used);
        await clock.advance('1h');
        expect(await used()).toBe(expected);
      }
    });

    it('forgives nothing when a long override is ended early', async () => {
      const { limiter, clock, used } = await spent();
      await limiter.override({ key, scale: 24, for: '1h' });
      await limiter.acquire('acme');
      await limiter.clearOverride(key);
      await clock.advance('3h');
      expect(await used()).toBe(81);
    });

    it("gives a true retry time across the override's end", async () => {
      const { limiter, clock } = await spent();
      await limiter.override({ key, scale: 0.5, for: '1h' });
      // Two tokens come back in that hour, and four more take another.
      const { retryAfterMs } = await limiter.tryAcquire('acme', { cost: 10 });
      expect(retryAfterMs).toBe(2 * HOUR);
      await clock.advance(retryAfterMs - 1);
      expect((await limiter.tryAcquire('acme', { cost: 10 })).retryAfterMs).toBe(1);
      await clock.advance(1);
      expect((await limiter.tryAcquire('acme', { cost: 10 })).acquired).toBe(true);
    });
  });

  it.each([24, 0.5, 0])('takes a refund back across an override of %d', async (scale) => {
    const { limiter, clock } = await start(1, { test: tokenBucket('96/day') });
    await limiter().override({ scale: 24, for: '1s' });
    const lease = await limiter().acquire('a', { cost: 50 });
    await limiter().override({ scale, for: '1s' });
    await clock.advance('1h1s');
    await lease.settle(10);
    expect((await limiter().peek('a')).quotas[0].used).toBe(6);
  });

  it('takes a refund back later than the usual rate would, while it refills more slowly', async () => {
    const { limiter, clock } = await start(1, { test: tokenBucket('100/second') });
    const lease = await limiter().acquire('a', { cost: 50 });
    await limiter().override({ scale: 0.01, for: '1h' });
    await limiter().record('a', 1);
    await clock.advance('5s');
    await lease.settle(10);
    expect((await limiter().peek('a')).quotas[0].used).toBe(6);
  });

  it.each(['smooth', 'stepped'])(
    "starts a new plan's %s rate at its first call",
    async (refill) => {
      let perHour = 4;
      const limits = () => tokenBucket(`${perHour}/hour`, { burst: 96, refill });
      const { limiter, clock, used } = await spent(limits);
      perHour = 40;
      expect(await used()).toBe(92);
      expect((await limiter.tryAcquire('acme', { cost: 44 })).retryAfterMs).toBe(HOUR);
      await clock.advance('1h');
      expect(await used()).toBe(52);
      await limiter.acquire('acme');
      perHour = 2;
      await limiter.acquire('acme');
      await clock.advance('5h');
      expect(await used()).toBe(44);
    },
  );

  it('goes on refilling a raised bucket at the usual rate, for as long as that takes', async () => {
    const { limiter, clock } = await start(1, { test: tokenBucket('100/day') });
    await limiter().override({ key: 'a', scale: 24, for: '12h' });
    await limiter().acquire('a', { cost: 2400 });
    await clock.advance('12h').then(() => clock.advance('2d'));
    expect((await limiter().peek('a')).quotas[0].used).toBe(1000);
  });

  it('does not date a new plan back for an override that leaves its rate alone', async () => {
    let perDay = 96;
    const { limiter, used } = await spent(() => tokenBucket(`${perDay}/day`, { burst: 96 }));
    await limiter.override({ shadow: true, for: '1s' });
    perDay = 2400;
    expect(await used()).toBe(92);
  });

  it.each(['an override', 'a plan'])(
    'records at a rate of 0 from %s, and keeps all else',
    async (by) => {
      let count = 10_000_000;
      const plan = fixedWindow('20000000/month', { name: 'plan', align: 'calendar' });
      const { limiter } = await start(1, {
        test: { limits: () => [tokenBucket(`${count}/month`), plan] },
      });
      await limiter().acquire('acme', { cost: 4_000_000 });
      await limiter().block('acme', '30d');
      if (by === 'a plan') count = 0;
      else await limiter().override({ key: 'acme', scale: 0, for: '1h' });
      expect(await limiter().record('acme', 1000)).toEqual({ stored: true });
      count = 10_000_000;
      await limiter().clearOverride('acme');
      const { quotas, blockedMs } = await limiter().peek('acme');
      expect([...quotas.map(({ used }) => used), blockedMs]).toEqual([
        4_001_000,
        4_001_000,
        720 * HOUR,
      ]);
    },
  );
});
