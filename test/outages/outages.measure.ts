// Prints the figures of docs/reference/performance.md. Run: npm test -- --testMatch '**/outages.measure.ts'
import { setTimeout } from 'node:timers/promises';
import { Cluster, Redis } from 'ioredis';
import { fixedWindow } from 'nestjs-sluice';
import { RedisStore } from 'nestjs-sluice/redis';
import { PERSISTENT, startCluster, startSentinel } from '../support/redis-server.js';
import { until } from '../support/until.js';
import { FAULTS } from './faults.js';
import { forThisTest, remaining, startOn, startRedis, traffic } from '../support/redis.js';

const RUNS = [1, 2, 3, 4, 5];
const LIMIT = 1_000_000;
const KEYS = Array.from({ length: 30 }, (_, n) => `key${n}`);
const results = {};

/** `outage` begins a fault, and resolves when a server takes writes again. */
async function measure(name, options, outage) {
  const policy = { limits: fixedWindow(`${LIMIT}/day`), onStoreFailure: 'reject' };
  const app = await startOn(new RedisStore(options), { test: policy });
  const calls = traffic(async (n) => {
    const start = performance.now();
    const { acquired } = await app.limiter().tryAcquire(KEYS[n % KEYS.length]);
    return { acquired, ms: performance.now() - start };
  }, 2);
  await calls.more(200);
  const begin = performance.now();
  await outage();
  const writable = performance.now();
  await app.recovered();
  const recovered = performance.now();
  await calls.more(200);
  const answers = await calls.stop();

  const left = await Promise.all(KEYS.map((key) => remaining(app.limiter(), key)));
  const charged = left.reduce((sum, each) => sum + LIMIT - each, 0);
  const refused = answers.filter(({ acquired }) => !acquired).map(({ ms }) => ms);
  const figures = {
    'slowest ms': Math.max(...answers.map(({ ms }) => ms)),
    'median ms, down': refused.sort((a, b) => a - b)[refused.length >> 1],
    'fault to up ms': recovered - begin,
    'writable to up ms': recovered - writable,
    'charged - passed': charged - (answers.length - refused.length),
    outages: app.events.length / 2,
  };
  for (const [column, value] of Object.entries(figures)) {
    ((results[name] ??= {})[column] ??= []).push(Number(value.toPrecision(3)));
  }
}

describe.each(RUNS)('run %i', () => {
  it.each(Object.keys(FAULTS))('%s', async (name) => {
    const server = await startRedis(PERSISTENT);
    await measure(name, { url: server.url }, async () => {
      await FAULTS[name].begin(server);
      // At random, so that the end falls anywhere between two probes.
      await setTimeout(1500 + Math.random() * 500);
      await FAULTS[name].end(server);
    });
  });

  it.each(['kill', 'freeze'])('Sentinel, %s', async (fault) => {
    const { master, replica, sentinel, options } = await forThisTest(startSentinel());
    const client = new Redis({ ...options, lazyConnect: true });
    await measure(`Sentinel, ${fault}`, { client }, async () => {
      await master[fault]();
      const address = () => sentinel.cli('sentinel', 'get-master-addr-by-name', 'main');
      await until(async () => (await address()).endsWith(replica.port));
    });
  });

  it.each(['kill', 'freeze'])('Cluster, %s', async (fault) => {
    const { servers, nodes } = await forThisTest(
      startCluster({ replicas: 1, nodeTimeoutMs: 1000 }),
    );
    const client = new Cluster(nodes, { lazyConnect: true });
    await measure(`Cluster, ${fault}`, { client }, async () => {
      await servers[0][fault]();
      // The failed master is listed without slots once its replica has taken them.
      await until(async () =>
        /master,fail .*connected$/m.test(await servers[1].cli('cluster', 'nodes')),
      );
    });
  });
});

afterAll(() => {
  const range = (values) => `${Math.min(...values)} to ${Math.max(...values)}`;
  for (const row of Object.values(results)) {
    for (const column of Object.keys(row)) row[column] = range(row[column]);
  }
  console.table(results);
});
