import { Controller, Post } from '@nestjs/common';
import {
  concurrency,
  CurrentLease,
  EnableRateLimiting,
  fixedWindow,
  RateLimiterService,
  shared,
  slidingWindow,
  tokenBucket,
} from 'nestjs-sluice';
import { scriptCalls, serveOn, patientStore, startRedis } from '../support/redis.js';
import { startApp, startLimiter } from '../support/app.js';
import { states, watch } from '../support/calls.js';
import { limitedRoute } from '../support/fixtures.js';
import { describeFleet } from '../support/fleet.js';
import { describeWithRedis } from '../support/redis-server.js';
import { usedBy } from './support.js';

const limits = [
  slidingWindow('5/minute', { name: 'requests' }),
  tokenBucket('1000/minute', { name: 'in', unit: 'input' }),
  fixedWindow('500/minute', { name: 'out', unit: 'output' }),
];

/** `POST /` under these policies. It does `work` with the first one's lease. */
function generating(policies, work) {
  @Controller()
  class Generation {
    @Post()
    @EnableRateLimiting(policies)
    generate(@CurrentLease() lease) {
      return work(lease);
    }
  }
  return { controllers: [Generation] };
}

const reserving = (more = {}) => ({ key: shared(), limits, reserve: ({ data }) => data, ...more });

describeFleet('units', (start) => {
  it('charge each limit its own member, and 1 where there is no unit', async () => {
    const { limiter } = await start(1, { test: limits });
    await limiter().acquire('key', { cost: { input: 9.2, output: '200', details: { cached: 1 } } });
    expect(await usedBy(limiter())).toEqual({ requests: 1, in: 10, out: 200 });
    await limiter().acquire('key', { cost: 2 });
    expect(await usedBy(limiter())).toEqual({ requests: 3, in: 12, out: 202 });

    const lease = await limiter().tryAcquire('key', { cost: { input: 1, output: 299 } });
    expect(lease).toMatchObject({ rejectedBy: 'out', retryAfterMs: 60_000 });
    expect(await usedBy(limiter())).toEqual({ requests: 3, in: 12, out: 202 });
  });

  it('have counts and names of their own', async () => {
    const rates = ['input', 'output', undefined].map((unit) => fixedWindow('9/minute', { unit }));
    const { limiter } = await start(1, { test: rates, one: rates[0] });
    await limiter().acquire('key', { cost: { input: 2, output: 3 } });
    expect(await usedBy(limiter())).toEqual({
      'test-1m-input': 2,
      'test-1m-output': 3,
      'test-1m': 1,
    });
    expect(await usedBy(limiter('one'))).toEqual({ 'one-input': 0 });
  });

  it('weigh concurrency permits, which a settlement leaves alone', async () => {
    const { limiter } = await start(1, { test: concurrency(10, { name: 'gpus', unit: 'gpus' }) });
    const lease = await limiter().acquire('key', { cost: { gpus: 4 } });
    await lease.settle({ gpus: 1 });
    expect(await usedBy(limiter())).toEqual({ gpus: 4 });
  });

  it('are settled one by one, each once, and a number leaves the count of requests alone', async () => {
    const { limiter } = await start(1, { test: limits });
    const lease = await limiter().acquire('key', { cost: { input: 100, output: 400 } });
    await lease.settle({ input: 120, output: undefined });
    await expect(lease.settle({ input: 1, output: -1 })).rejects.toThrow(/settle: "output": exp/);
    await lease.settle({ input: 999 });
    expect(await usedBy(limiter())).toEqual({ requests: 1, in: 120, out: 400 });
    await lease.settle(30);
    expect(await usedBy(limiter())).toEqual({ requests: 1, in: 120, out: 30 });
  });

  it('are settled in every policy of the call, even through the lease of one that skipped it', async () => {
    const policies = {
      skipped: reserving({ skip: () => true }),
      early: reserving({ stage: 'beforeAuth' }),
      late: reserving(),
      flat: { key: shared(), limits: '9/minute', cost: 3 },
    };
    const work = (lease) => lease.settle({ input: 150, output: 7 });
    const { send, limiter } = await start(1, policies, generating(Object.keys(policies), work));
    await send('/', { body: { input: 100, output: 400 } });
    for (const name of ['early', 'late']) {
      expect(await usedBy(limiter(name))).toEqual({ requests: 1, in: 150, out: 7 });
    }
    expect(await usedBy(limiter('flat'))).toEqual({ flat: 3 });
  });

  it('keep a queue in order, though a later call takes less of the unit that is short', async () => {
    const { limiter, pass } = await start(1, {
      test: { limits, queue: { limit: 5, maxWait: '2m' } },
    });
    const call = (input, output) => watch(limiter().acquire('key', { cost: { input, output } }));
    const calls = [call(1, 400), call(1, 200), call(500, 1)];
    await pass(0);
    expect(states(calls)).toBe('acquired waiting waiting');
    await pass(60_000);
    expect(states(calls)).toBe('acquired acquired acquired');
  });

  it("take a route's own cost in place of the middleware's, more of one and less of another", async () => {
    const test = { key: shared(), limits, cost: { input: 50, output: 50 } };
    const { send, limiter } = await start(
      1,
      { test },
      {
        controllers: [limitedRoute('test', { cost: { input: 80, output: 10 } })],
        configure: (app) => app.use(app.get(RateLimiterService).middleware('test')),
      },
    );
    await send('/');
    expect(await usedBy(limiter())).toEqual({ requests: 1, in: 80, out: 10 });
  });
});

describeWithRedis('one settlement', () => {
  it('corrects three policies, up and down, in one round trip', async () => {
    const server = await startRedis();
    const alerting = [...limits, fixedWindow('9000/day', { unit: 'output', alertAt: 0.8 })];
    const policy = reserving({ limits: alerting, onAlert() {} });
    const work = async (lease) => {
      const before = await scriptCalls(server);
      await lease.settle({ input: 150, output: 7 });
      return { scripts: (await scriptCalls(server)) - before };
    };
    const { send } = await serveOn(
      patientStore({ url: server.url, leaseTtl: '1h' }),
      { key: policy, project: policy, organisation: policy },
      generating(['key', 'project', 'organisation'], work),
    );
    expect((await send('/', { body: { input: 100, output: 400 } })).body).toEqual({ scripts: 1 });
  });
});

describe('a mistake with units', () => {
  it.each([
    [
      { limits, cost: { input: 1 } },
      /policy "test": cost: .* unit "output", which this cost lacks/,
    ],
    [{ limits, reserve: { input: 1, output: 'lots' } }, /reserve: output: expected a whole/],
    [{ limits, cost: 1, reserve: 1 }, /"reserve" takes the place of "cost"/],
    [fixedWindow('5/s', { unit: '' }), /fixedWindow: unit: expected a name/],
    [fixedWindow('5/s', { unit: 'input', weighted: false }), /Remove weighted: false/],
  ])('stops the start-up: %j', async (policy, message) => {
    await expect(startLimiter(policy)).rejects.toThrow(message);
  });

  it('in a settlement that names none of them is logged', async () => {
    const { limiter, logs } = await startLimiter(limits);
    await (await limiter.acquire('key')).settle({ output_tokens: 9 });
    expect(logs).toEqual([expect.stringContaining('settle named no unit that a limit counts')]);
  });

  it('names the route whose decorator has it', async () => {
    const controllers = [limitedRoute('test', { reserve: { output: 1 } })];
    await expect(startApp({ policies: { test: limits } }, { controllers })).rejects.toThrow(
      /TestController.index: .* reserve: .* unit "input"/,
    );
  });

  it.each([
    [{ input: 1 }, /unit "output", which this cost lacks/],
    [{ input: 1, output: NaN }, /cost: "output": expected a number .* got NaN/],
    [{ input: 1, output: { tokens: 1 } }, /cost: "output": expected a number/],
  ])('fails a call that costs %j, and charges nothing', async (cost, message) => {
    const { limiter } = await startLimiter({ limits, cost: () => cost });
    await expect(limiter.tryAcquire('key')).rejects.toThrow(message);
    expect(await usedBy(limiter)).toEqual({ requests: 0, in: 0, out: 0 });
  });
});
