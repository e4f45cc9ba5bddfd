import { randomUUID } from 'node:crypto';
import fc from 'fast-check';
import { MemoryStore } from 'nestjs-sluice';
import { RedisStore } from 'nestjs-sluice/redis';
import { ManualClock } from 'nestjs-sluice/testing';
import { startContext } from '../support/app.js';
import { anyLimit, hugeLimit } from '../support/arbitraries.js';
import { describeWithRedis, RedisServer } from '../support/redis-server.js';

const key = fc.constantFrom('a', 'a', 'a', 'b');
const index = fc.nat(20);

function scenario(limit, cost, step) {
  const limits = fc.uniqueArray(limit, {
    minLength: 1,
    maxLength: 3,
    selector: (each) => each.algorithm,
  });
  const action = fc.oneof(
    {
      weight: 10,
      arbitrary: fc.record({
        do: fc.constant('acquire'),
        key,
        cost,
        times: fc.constantFrom(1, 1, 2, 5),
      }),
    },
    { weight: 6, arbitrary: fc.record({ do: fc.constant('advance'), ms: step }) },
    { weight: 2, arbitrary: fc.record({ do: fc.constant('release'), index }) },
    { weight: 4, arbitrary: fc.record({ do: fc.constant('settle'), index, cost }) },
    { weight: 2, arbitrary: fc.record({ do: fc.constant('peek'), key }) },
    { weight: 2, arbitrary: fc.record({ do: fc.constant('resize'), count: fc.nat(12) }) },
    { weight: 1, arbitrary: fc.record({ do: fc.constant('replace'), limits }) },
    { weight: 1, arbitrary: fc.record({ do: fc.constantFrom('reset', 'block'), key }) },
  );
  return fc.record({
    limits,
    blockFor: fc.constantFrom(undefined, undefined, '700ms'),
    start: fc.integer({ min: 1.7e12, max: 4.2e12 }),
    actions: fc.array(action, { minLength: 20, maxLength: 60 }),
  });
}

/** Plays a scenario through the public API, and gives every answer. */
async function play({ limits, blockFor, start, actions }, createStore) {
  const policies = { test: { limits: () => limits, blockFor } };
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
    else await limiter[action.do](action.key, '300ms');
  }
  await app.close();
  return answers;
}

function resized(limit, count) {
  if (limit.algorithm === 'concurrency') return { ...limit, count };
  return limit.rate.limit > 1000 ? limit : { ...limit, rate: { ...limit.rate, limit: count } };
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
  const agree = async (each) => {
    expect(await play(each, onRedis)).toEqual(
      await play(each, (clock) => new MemoryStore({ clock })),
    );
  };
  const runs = (numRuns) => ({
    seed: 20261231,
    numRuns: numRuns * (process.env.FUZZ ?? 1),
    endOnFailure: true,
  });

  it('agree on random traffic', async () => {
    const small = scenario(
      anyLimit,
      fc.constantFrom(1, 1, 1, 0, 2, 3, 9),
      fc.oneof(fc.nat(40), fc.nat(1200)),
    );
    await fc.assert(fc.asyncProperty(small, agree), runs(200));
  }, 600_000);

  it('agree on counts up to a trillion and windows up to a year', async () => {
    const cost = fc.oneof(fc.nat(1e6), fc.nat(1e9), fc.integer({ min: 1e9, max: 1e12 }));
    const huge = scenario(hugeLimit, cost, fc.oneof(fc.nat(1e5), fc.nat(2e9)));
    await fc.assert(fc.asyncProperty(huge, agree), runs(80));
  }, 600_000);
});
