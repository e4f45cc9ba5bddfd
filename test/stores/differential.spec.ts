import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { setImmediate } from 'node:timers/promises';
import fc from 'fast-check';
import { MemoryStore, shared } from 'nestjs-sluice';
import { RedisStore } from 'nestjs-sluice/redis';
import { ManualClock } from 'nestjs-sluice/testing';
import { startApp, startContext } from '../support/app.js';
import { anyLimit, hugeLimit, quotaLimit, several } from '../support/arbitraries.js';
import { limitedRoute } from '../support/fixtures.js';
import { describeWithRedis, RedisServer } from '../support/redis-server.js';
import { gate } from '../support/until.js';

const key = fc.constantFrom('a', 'a', 'a', 'b');
const index = fc.nat(20);
const times = fc.constantFrom(1, 1, 2, 5);
const blockFor = fc.constantFrom(undefined, undefined, '700ms');
const start = fc.integer({ min: 1.7e12, max: 4.2e12 });
const smallCost = fc.constantFrom(1, 1, 1, 0, 2, 3, 9);
const smallStep = fc.oneof(fc.nat(40), fc.nat(1200));

function scenario(limit, cost, step) {
  const limits = several(limit);
  const action = fc.oneof(
    {
      weight: 10,
      arbitrary: fc.record({ do: fc.constant('acquire'), key, cost, times }),
    },
    { weight: 6, arbitrary: fc.record({ do: fc.constant('advance'), ms: step }) },
    { weight: 2, arbitrary: fc.record({ do: fc.constant('release'), index }) },
    { weight: 4, arbitrary: fc.record({ do: fc.constant('settle'), index, cost }) },
    { weight: 2, arbitrary: fc.record({ do: fc.constant('peek'), key }) },
    { weight: 2, arbitrary: fc.record({ do: fc.constant('resize'), count: fc.nat(12) }) },
    { weight: 1, arbitrary: fc.record({ do: fc.constant('replace'), limits }) },
    {
      weight: 1,
      arbitrary: fc.record({ do: fc.constantFrom('reset', 'block', 'pause', 'unblock'), key }),
    },
    { weight: 1, arbitrary: fc.record({ do: fc.constant('record'), key, cost }) },
  );
  return fc.record({
    limits,
    blockFor,
    start,
    actions: fc.array(action, { minLength: 20, maxLength: 60 }),
  });
}

/** Plays a scenario through the public API, and gives every answer. */
async function play({ limits, isStatic, blockFor, reserve, start, actions }, createStore) {
  const alerts = [];
  const onAlert = (alert, { key }) => alerts.push({ key, ...alert });
  const policies = {
    test: { limits: isStatic ? limits : () => limits, blockFor, reserve, onAlert },
  };
  const { app, service, clock } = await startContext(
    { policies },
    { clock: new ManualClock(start), createStore },
  );
  const limiter = service.policy('test');
  const leases = [];
  const answers = [];
  for (const action of actions) {
    const lease = leases.at(-1 - (action.index % (leases.length || 1)));
    if (action.do === 'acquire') {
      const taken = await Promise.all(
        Array.from({ length: action.times }, () => limiter.tryAcquire(action.key, action)),
      );
      leases.push(...taken.filter((each) => each.acquired));
      answers.push(taken.map((each) => each.toJSON()));
    } else if (action.do === 'advance') {
      // What was sent without waiting has to arrive before time moves.
      await limiter.peek('a');
      await clock.advance(action.ms);
    } else if (action.do === 'release') lease?.release();
    else if (action.do === 'settle') answers.push(await lease?.settle(action.cost), lease?.quotas);
    else if (action.do === 'peek') answers.push(await limiter.peek(action.key));
    else if (action.do === 'resize') limits = limits.map((limit) => resized(limit, action.count));
    else if (action.do === 'replace') limits = action.limits;
    else await limiter[action.do](action.key, action.cost ?? '300ms');
    // A released reservation's alerts are looked for a turn later.
    if (reserve) await setImmediate().then(() => limiter.peek('a'));
  }
  await limiter.peek('a').then(() => setImmediate());
  // Calls that are made together may each be the one that finds an alert.
  answers.push(alerts.map(({ key, quota, threshold }) => [key, quota.name, threshold]));
  await app.close();
  return answers;
}

function resized(limit, count) {
  if (limit.algorithm === 'concurrency') return { ...limit, count };
  const isKept = limit.rate.limit > 1000 || (limit.soft && limit.refill && count === 0);
  return isKept ? limit : { ...limit, rate: { ...limit.rate, limit: count } };
}

// A request would sleep for a leaky bucket's turn, and the clock stands still until it is answered.
const stagePolicy = fc.record({
  limits: several(anyLimit.filter(({ algorithm }) => algorithm !== 'leakyBucket')),
  cost: fc.constantFrom(1, 1, 2),
  blockFor,
  shadow: fc.constantFrom(false, false, false, true),
});

const stageScenario = fc.record({
  stage: fc.array(stagePolicy, { minLength: 2, maxLength: 3 }),
  start,
  rounds: fc.array(fc.record({ gap: smallStep, times, alone: fc.nat(5) }), {
    minLength: 8,
    maxLength: 20,
  }),
});

/** A function whose calls all resolve once there have been so many. */
function barrier(count) {
  const all = gate();
  return () => {
    if (all.entered === count - 1) all.open();
    return all.pass();
  };
}

/** Sends bursts of requests to a route with all these policies, and gives every answer. */
async function playStage({ stage, start, rounds }, createStore) {
  const names = stage.map((_, n) => `p${n}`);
  const policies = Object.fromEntries(
    stage.map((each, n) => [names[n], { ...each, key: shared() }]),
  );
  // The requests of a burst start in one tick, and keep their permits until all are decided.
  let burst;
  const arrive = (_request, response, next) => {
    burst.closings.push(once(response, 'close'));
    void burst.arrived().then(next);
  };
  const intercept = (_context, next) => burst.decided().then(() => next.handle());
  const { app, service, clock, send } = await startApp(
    { policies, onRejected: () => burst.decided() },
    {
      clock: new ManualClock(start),
      createStore,
      controllers: [limitedRoute(names)],
      configure: (app) => app.use(arrive).useGlobalInterceptors({ intercept }),
    },
  );
  const answers = [];
  for (const { gap, times, alone } of rounds) {
    await clock.advance(gap);
    // A call to one policy alone lets the counts of the stage drift apart.
    if (names[alone]) (await service.policy(names[alone]).tryAcquire('all')).release();
    burst = { arrived: barrier(times), decided: barrier(times), closings: [] };
    const responses = await Promise.all(Array.from({ length: times }, () => send('/')));
    answers.push(
      responses.map(({ headers, body }) => JSON.stringify([headers.ratelimit, body])).sort(),
    );
    await Promise.all(burst.closings);
    answers.push(await Promise.all(names.map((name) => service.policy(name).peek('all'))));
  }
  await app.close();
  return answers;
}

describeWithRedis('the two stores', () => {
  let server;
  beforeAll(async () => (server = await RedisServer.start()));
  afterAll(() => server.stop());

  const onRedis = (clock) =>
    new RedisStore({
      url: server.url,
      prefix: `${randomUUID()}:`,
      clock,
      timeout: '20s',
      leaseTtl: '10 years',
    });
  const inMemory = (clock) => new MemoryStore({ clock });
  const agreeOn = (play) => async (each) => {
    expect(await play(each, onRedis)).toEqual(await play(each, inMemory));
  };
  const agree = agreeOn(play);
  const runs = (numRuns) => ({
    seed: 20261231,
    numRuns: numRuns * (process.env.FUZZ ?? 1),
    endOnFailure: true,
  });

  const small = scenario(anyLimit, smallCost, smallStep);

  it('agree on random traffic', async () => {
    await fc.assert(fc.asyncProperty(small, agree), runs(200));
  }, 600_000);

  // The repeats of one tick reach Redis as one claim, if their limits are static windows.
  it('agree on repeats of a call under static limits', async () => {
    const windowLimit = anyLimit.filter(({ algorithm }) => /Window|Log/.test(algorithm));
    const windows = scenario(windowLimit, smallCost, smallStep);
    const fixed = fc.oneof(small, windows).map((each) => ({ ...each, isStatic: true }));
    await fc.assert(fc.asyncProperty(fixed, agree), runs(100));
  }, 600_000);

  it('agree on units, reservations, billing periods, soft limits and alerts', async () => {
    const cost = fc.oneof(smallCost, fc.record({ input: smallCost, output: smallCost }));
    const step = fc.oneof(smallStep, smallStep, fc.nat(2e9));
    const quotas = fc
      .tuple(scenario(quotaLimit, cost, step), fc.constantFrom(undefined, 1))
      .map(([each, reserve]) => ({ ...each, reserve }));
    await fc.assert(fc.asyncProperty(quotas, agree), runs(100));
  }, 600_000);

  it('agree on a stage of several policies', async () => {
    await fc.assert(fc.asyncProperty(stageScenario, agreeOn(playStage)), runs(40));
  }, 600_000);

  it('agree on counts up to a trillion and windows up to a year', async () => {
    const cost = fc.oneof(fc.nat(1e6), fc.nat(1e9), fc.integer({ min: 1e9, max: 1e12 }));
    const huge = scenario(hugeLimit, cost, fc.oneof(fc.nat(1e5), fc.nat(2e9)));
    await fc.assert(fc.asyncProperty(huge, agree), runs(80));
  }, 600_000);
});
