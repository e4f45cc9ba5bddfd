import {
  concurrency,
  fixedWindow,
  leakyBucket,
  slidingLog,
  slidingWindow,
  tokenBucket,
} from 'nestjs-sluice';
import { patientStore, startFleet, startOn, startRedis, startRelay } from '../support/redis.js';
import { startLimiter } from '../support/app.js';
import { passes } from '../support/calls.js';
import { limitedRoute } from '../support/fixtures.js';
import { describeFleet } from '../support/fleet.js';
import { describeWithRedis } from '../support/redis-server.js';
import { until } from '../support/until.js';
import { alertLog } from './support.js';

const plan = (options, rate = '100/day') =>
  fixedWindow(rate, { name: 'plan', alertAt: [0.8, 1], ...options });

describeFleet('the alert for the whole limit', (start) => {
  async function startPlan() {
    const { lines, onAlert } = alertLog();
    const fleet = await start(2, { test: { limits: plan(), reserve: 10, onAlert } });
    const refuse = async () => {
      for (const { limiter } of fleet.apps) expect(await passes(limiter(), 3, 'key')).toBe(0);
      await fleet.pass(1000);
    };
    return { ...fleet, lines, refuse };
  }

  it('runs once when final usage first causes a rejection, and again after a reset', async () => {
    const { limiter, lines, refuse } = await startPlan();
    for (let round = 0; round < 2; round++) {
      await (await limiter().acquire('key')).settle(96);
      await refuse().then(refuse);
      expect(lines.splice(0)).toEqual(['key plan 0.8: 96', 'key plan 1: 96']);
      await limiter().reset('key');
    }
  });

  it('is not used up by one oversized call', async () => {
    const { limiter, lines, pass } = await startPlan();
    await limiter().record('key', 10);
    expect((await limiter().tryAcquire('key', { cost: 95 })).acquired).toBe(false);
    await pass(1000);
    await limiter().record('key', 90);
    await until(() => lines.length >= 2);
    expect(lines).toEqual(['key plan 0.8: 100', 'key plan 1: 100']);
  });

  it('runs for no rejection that pending charges, a block or a lowered override cause', async () => {
    const { limiter, lines, refuse } = await startPlan();
    await limiter().record('key', 75);
    const open = await limiter().acquire('key', { cost: 20 });
    await refuse();
    await open.settle(0);
    await limiter().override({ scale: 0.5, for: '1h' });
    expect(await passes(limiter(), 1, 'key')).toBe(0);
    await limiter().block('key', '1h');
    await refuse();
    expect(lines).toEqual([]);
  });
});

describeFleet('a soft limit', (start) => {
  it.each([
    fixedWindow('3/day'),
    fixedWindow('0/day'),
    slidingWindow('3/day'),
    slidingLog('3/day'),
    tokenBucket('3/day'),
    concurrency(3, { weighted: true }),
  ])('counts on past %j, and never rejects or blocks', async (limit) => {
    const { limiter } = await start(1, {
      test: { limits: { ...limit, soft: true }, blockFor: '1h' },
    });
    expect(await passes(limiter(), 4, 'key', { cost: 5 })).toBe(4);
    expect(await limiter().peek('key')).toMatchObject({
      remaining: Infinity,
      blockedMs: 0,
      quotas: [{ limit: limit.rate === '0/day' ? 0 : 3, remaining: 0, used: 20 }],
    });
  });

  it('is left out of the headers, and keeps its count when it is made hard', async () => {
    let soft = true;
    const test = () => [fixedWindow('1/day', { soft }), fixedWindow('9/minute')];
    const { send } = await start(1, { test }, { controllers: [limitedRoute('test')] });
    await send('/');
    expect((await send('/')).headers.ratelimit).toBe('"test-1m";a=7;w=60');
    soft = false;
    expect((await send('/')).status).toBe(429);
  });
});

describeFleet('an alert', (start) => {
  it('comes once for each level, key and window, whichever app is called', async () => {
    const { lines, onAlert } = alertLog();
    const { apps, settle, pass } = await start(3, {
      test: { limits: plan({ soft: true }), onAlert },
    });
    const burst = (key) => Promise.all(apps.map(({ limiter }) => passes(limiter(), 50, key)));
    const levels = () =>
      lines
        .splice(0)
        .map((line) => line.split(':')[0])
        .sort();
    await Promise.all([burst('a'), burst('b')]).then(settle);
    expect(levels()).toEqual(['a plan 0.8', 'a plan 1', 'b plan 0.8', 'b plan 1']);
    await burst('a').then(settle);
    expect(levels()).toEqual([]);
    await pass(86_400_000);
    await burst('a').then(settle);
    expect(levels()).toEqual(['a plan 0.8', 'a plan 1']);
  });

  it('comes from a settlement or a record, not again after a refund or a new plan, but after a reset', async () => {
    const { lines, onAlert } = alertLog();
    let rate = '100/day';
    const { limiter, settle } = await start(1, { test: { limits: () => plan({}, rate), onAlert } });
    await (await limiter().acquire('key')).settle(79);
    const lease = await limiter().acquire('key');
    await settle().then(() => lease.settle(0));
    await (await limiter().acquire('key', { cost: 0 })).settle(5);
    rate = '200/day';
    await limiter().record('key', 100).then(settle);
    expect(lines.splice(0)).toEqual(['key plan 0.8: 80']);
    await limiter().reset('key');
    await limiter().record('key', 250).then(settle);
    expect(lines).toEqual(['key plan 0.8: 250', 'key plan 1: 250']);
  });

  it('leaves out what other calls have pending, and comes when the last of them is final', async () => {
    const { lines, onAlert } = alertLog();
    const { apps, settle } = await start(2, { test: { limits: plan(), reserve: 45, onAlert } });
    const first = await apps[0].limiter().acquire('key');
    await (await apps[1].limiter().acquire('key')).settle(45).then(settle);
    expect(lines).toEqual([]);
    await first.settle(45).then(settle);
    expect(lines).toEqual(['key plan 0.8: 90']);
  });

  it('harms no request if its hook throws or never ends', async () => {
    const onAlert = ({ threshold }) => {
      if (threshold < 1) throw new Error('No mail today');
      return new Promise(() => {});
    };
    const test = { limits: plan({ soft: true }, '1/day'), onAlert };
    const { statuses, logs, settle } = await start(
      1,
      { test },
      { controllers: [limitedRoute('test')] },
    );
    expect(await statuses(2, '/')).toEqual([200, 200]);
    await settle();
    expect(logs).toEqual([expect.stringContaining('"test" lost an alert, as onAlert threw')]);
  });
});

describeWithRedis('an alert in a fleet on Redis', () => {
  const settle = (limiters) => Promise.all(limiters.map((limiter) => limiter.peek('key')));

  it.each(['outage', 'restart'])('waits out an %s, and then comes once', async (fault) => {
    const { lines, onAlert } = alertLog();
    const fleet = await startFleet(2, { limits: plan({ soft: true }), onAlert });
    const use = (cost) => Promise.all(fleet.limiters.map((each) => each.acquire('key', { cost })));
    await use(20);
    await fleet[fault](async () => {
      await use(11).then(() => use(11));
      expect(lines).toEqual([]);
    });
    await until(() => lines.length > 0);
    await settle(fleet.limiters);
    expect(lines).toEqual(['key plan 0.8: 84']);
  });

  it('does not come again after Redis has come back empty', async () => {
    const { lines, onAlert } = alertLog();
    let rate = '100/day';
    const { limiters, restart, stranger } = await startFleet(2, {
      limits: () => plan({}, rate),
      onAlert,
    });
    await limiters[0].acquire('key', { cost: 85 });
    await settle(limiters);
    rate = '200/day';
    await settle(limiters);
    await restart();
    const other = await stranger();
    await other.acquire('key', { cost: 115 });
    await settle([other]);
    expect(lines).toEqual(['key plan 0.8: 85', 'key plan 1: 200']);
  });

  it('waits for each set of limits that a key was charged under', async () => {
    const { lines, onAlert } = alertLog();
    const { limiters, outage } = await startFleet(1, { limits: plan(), onAlert });
    await outage(async () => {
      await limiters[0].record('key', 90);
      await limiters[0].record('key', 1, { limits: plan({ name: 'other' }) });
    });
    await until(() => lines.length > 0);
    expect(lines).toEqual(['key plan 0.8: 90']);
  });

  it('that has waited is looked for as the app closes', async () => {
    const { lines, onAlert } = alertLog();
    const { apps, limiters, outage } = await startFleet(1, { limits: plan(), onAlert });
    await outage(() => limiters[0].record('key', 90));
    await apps[0].app.close();
    expect(lines).toEqual(['key plan 0.8: 90']);
  });

  it('is not lost with its reply', async () => {
    const { lines, onAlert } = alertLog();
    const relay = await startRelay(await startRedis());
    const app = await startOn(patientStore({ url: relay.url }), {
      test: { limits: plan(), onAlert },
    });
    await app.limiter().record('key', 1);
    relay.loseNextReply();
    await app.limiter().record('key', 80);
    await until(() => lines.length > 0);
    expect(lines).toEqual(['key plan 0.8: 81']);
  });
});

describe('alertAt as people type it', () => {
  it.each([
    [0.07, [7]],
    ['80%', [80]],
    ['1, 0.5', [50, 100]],
    [
      [1.5, '50 %', 0.5],
      [50, 150],
    ],
  ])('%j', async (alertAt, expected) => {
    const reached = [];
    const onAlert = ({ quota }) => reached.push(quota.used);
    const { limiter } = await startLimiter({ limits: plan({ alertAt, soft: true }), onAlert });
    await passes(limiter, 200);
    expect(reached).toEqual(expected);
  });

  it.each([
    [{ limits: plan({ alertAt: [80] }) }, /alertAt: expected a fraction .* got 80/],
    [{ limits: plan({ alertAt: 0 }) }, /alertAt: expected a fraction/],
    [{ limits: plan() }, /Add "onAlert"/],
    [slidingWindow('5/s', { alertAt: 1 }), /slidingWindow: unknown option "alertAt"/],
    [plan({ alertAt: '0,8' }), /"0,8" has a decimal comma/],
    [leakyBucket('5/s', { capacity: 1, soft: true }), /cannot be "soft"/],
  ])('refuses %j', async (policy, message) => {
    await expect(startLimiter(policy)).rejects.toThrow(message);
  });
});
