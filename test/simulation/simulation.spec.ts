import { describeWithRedis, RedisServer } from '../support/redis-server.js';
import { inMemory, onRedis } from './backends.js';
import { describeFailure } from './report.js';
import { scenarioFrom } from './scenario.js';
import { shrink } from './shrink.js';
import { sightsOf, simulate } from './simulate.js';

// A seed becomes a scenario, the driver plays that on real apps, and the model judges the history.
//   FUZZ=30                  runs 30 batches of seeds, not one
//   SEED=17                  runs that seed alone
//   WITHOUT=queue,blockFor   leaves those out of every scenario
const { FUZZ = 1, SEED, WITHOUT } = process.env;

const BATCH_SIZE = 100;
const SHRINK_MS = SEED ? 60_000 : 8000;
const SIGHTS = [
  ...['limit', 'blocked', 'tooCostly', 'queueFull', 'queueTimeout'],
  ...['running after waiting', 'running after booked', 'blockFor', 'refund'],
];

const range = (length, first) => Array.from({ length }, (_, n) => first + n);
const batches = SEED
  ? [[Number(SEED)]]
  : range(Number(FUZZ), 0).map((n) => range(BATCH_SIZE, 1 + n * BATCH_SIZE));
const replay = (seed) =>
  `${WITHOUT ? `WITHOUT=${WITHOUT} ` : ''}SEED=${seed} npm test -- test/simulation`;

function keepsItsPromises(createBackend) {
  const run = (seed) =>
    simulate(scenarioFrom(seed, WITHOUT?.split(',')), createBackend).catch((cause) => {
      throw new Error(`Seed ${seed} could not be played. Replay: ${replay(seed)}`, { cause });
    });

  async function check(scenario) {
    const result = await simulate(scenario, createBackend);
    return result.fault && result;
  }

  async function report([first, ...others]) {
    return [
      `Seed ${first.seed} fails. Replay: ${replay(first.seed)}`,
      describeFailure(await shrink(first, check, SHRINK_MS)),
      ...others.map(({ seed, fault }) => `Seed ${seed} fails too: ${fault.why[0]}`),
    ].join('\n');
  }

  it.each(batches.map((seeds) => [seeds[0], seeds.at(-1), seeds]))(
    'keeps its promises on seeds %i to %i',
    async (_first, _last, seeds) => {
      const failures = [];
      const undecided = [];
      const sights = new Set();
      for (const seed of seeds) {
        const result = await run(seed);
        if (result.fault) failures.push({ seed, ...result });
        if (result.undecided) undecided.push(seed);
        for (const sight of sightsOf(result)) sights.add(sight);
      }
      if (failures.length > 0) throw new Error(await report(failures));
      if (undecided.length > seeds.length / 10) {
        throw new Error(`The model gave up on seeds ${undecided.join(', ')}.`);
      }
      if (!SEED && !WITHOUT) expect(SIGHTS.filter((sight) => !sights.has(sight))).toEqual([]);
    },
    600_000,
  );
}

describe('a fleet on one memory store', () => keepsItsPromises(inMemory));

describeWithRedis('a fleet on one Redis', () => {
  let server;
  beforeAll(async () => (server = await RedisServer.start()));
  afterAll(() => server.stop());
  keepsItsPromises((clock) => onRedis(server, clock));
});
