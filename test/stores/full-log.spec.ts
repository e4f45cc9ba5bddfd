import { slidingLog } from 'nestjs-sluice';
import { RedisStore } from 'nestjs-sluice/redis';
import { startLimiter } from '../support/app.js';
import { describeWithRedis, RedisServer } from '../support/redis-server.js';

const HOUR = 3_600_000;
const ENTRIES = 100_000;
const limit = slidingLog('200000/hour');

/** The log is full, with one use in each millisecond up to the last. */
async function expectLateButNeverEarly({ limiter, clock }) {
  for (let use = 0; use < 2; use++) {
    await limiter.acquire('192.0.2.1');
    await clock.advance(1);
  }
  await clock.advance(HOUR - 2);
  expect((await limiter.peek('192.0.2.1')).remaining).toBe(200_000 - 3);
  await clock.advance(1);
  expect((await limiter.peek('192.0.2.1')).remaining).toBe(200_000);
}

it('a full log in memory adds further uses to its newest entry', async () => {
  const context = await startLimiter(limit);
  for (let use = 0; use < ENTRIES; use++) {
    void context.limiter.tryAcquire('192.0.2.1');
    void context.clock.advance(1);
  }
  await expectLateButNeverEarly(context);
});

describeWithRedis('a full log on Redis', () => {
  let server;
  beforeAll(async () => (server = await RedisServer.start()));
  afterAll(() => server.stop());

  it('adds further uses to its newest entry', async () => {
    const createStore = (clock) => new RedisStore({ url: server.url, clock, timeout: '20s' });
    const context = await startLimiter(limit, { createStore });
    await context.limiter.acquire('192.0.2.1');
    // Written directly, as so many round trips would take half a minute.
    const fill = `for n = 1, ${ENTRIES - 1} do
        local at = string.format('%d', ARGV[1] + n)
        redis.call('ZADD', KEYS[1], at, at .. ':1')
      end
      redis.call('ZADD', KEYS[1], ${-ENTRIES}, 'sum')`;
    await server.cli(
      'eval',
      fill,
      1,
      `sluice:v1:{test:ip:192.0.2.1}:l${HOUR}`,
      context.clock.now() + HOUR,
    );
    await context.clock.advance(ENTRIES);
    await expectLateButNeverEarly(context);
  });
});
