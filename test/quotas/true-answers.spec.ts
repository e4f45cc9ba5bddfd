import { execFile } from 'node:child_process';
import { Readable } from 'node:stream';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { Catch, Controller, Get, Sse, StreamableFile, UseFilters } from '@nestjs/common';
import { concurrency, EnableRateLimiting, fixedWindow, tokenBucket } from 'nestjs-sluice';
import { concat, of, switchMap, throwError, timer } from 'rxjs';
import { ADAPTERS, startApp, startLimiter } from '../support/app.js';
import { describeFleet } from '../support/fleet.js';
import { until } from '../support/until.js';

describe.each(ADAPTERS)('the outcome of a request on %s', (adapter) => {
  @Catch()
  class AnswerWell {
    catch(_, host) {
      host.switchToHttp().getResponse().status(200).send('Sorry');
    }
  }
  const failure = () => timer(1).pipe(switchMap(() => throwError(() => new Error('No model'))));

  @Controller()
  @EnableRateLimiting('test')
  class Routes {
    @Sse('silent') silent() {
      return failure();
    }
    @Sse('broken') broken() {
      return concat(of({ data: 'Hello' }), failure());
    }
    @Sse('whole') whole() {
      return of({ data: 'Hello' });
    }
    @Get('filtered') @UseFilters(AnswerWell) filtered() {
      throw new Error('No model');
    }
    @Get('file') file() {
      async function* parts() {
        yield 'Hello';
        await new Promise(setImmediate);
        throw new Error('No disk');
      }
      return new StreamableFile(Readable.from(parts()));
    }
  }

  it.each([
    ['silent', false],
    ['broken', false],
    ['filtered', false],
    ['whole', true],
    ['file', false],
  ])('to /%s has ok: %p, whatever its status', async (path, isOk) => {
    const outcomes = [];
    const refundIf = ({ ok }) => outcomes.push(ok) && !ok;
    const { send, service } = await startApp(
      { policies: { test: { limits: '5000/day', reserve: 1000, refundIf } } },
      { adapter, controllers: [Routes] },
    );
    void send(`/${path}`);
    await until(() => outcomes.length > 0);
    const { quotas } = await service.policy('test').peek('127.0.0.1');
    expect([outcomes, quotas[0].used]).toEqual([[isOk], isOk ? 1000 : 0]);
  });
});

describeFleet("a limiter's tools", (start) => {
  it("show each handler's own count that is in use", async () => {
    @Controller()
    @EnableRateLimiting('test')
    class Routes {
      @Get('a') a() {}
      @Get('b') b() {}
      @Get('c') c() {}
      @Get('d') @EnableRateLimiting('test', { limits: ({ request }) => request.query.rate }) d() {}
    }
    const test = { limits: fixedWindow('2/minute', { unit: 'calls' }), perRoute: true };
    const { limiter, statuses } = await start(1, { test }, { controllers: [Routes] });
    const peek = () => limiter().peek('127.0.0.1');
    expect(await peek()).toMatchObject({ remaining: 2, quotas: [{ used: 0 }] });
    expect([await statuses(3, '/a'), await statuses(1, '/b')]).toEqual([[200, 200, 429], [200]]);
    expect(await peek()).toMatchObject({
      remaining: 0,
      quotas: [
        { route: 'GET /a', used: 2, windowMs: 60_000, unit: 'calls' },
        { route: 'GET /b', used: 1 },
      ],
    });
  });

  it.each(['0s', '.5s', '-3.2s', '0.0004s', '1.2345678s', '6m0s', '99y'])(
    'pause for %p',
    async (length) => {
      const { limiter } = await start(1, { test: '9/minute' });
      const ms = {
        '.5s': 500,
        '0.0004s': 1,
        '1.2345678s': 1235,
        '6m0s': 360_000,
        '99y': 315_360_000_000,
      };
      expect(await limiter().pause('a', length)).toEqual({ stored: true });
      expect((await limiter().peek('a')).blockedMs).toBe(ms[length] ?? 0);
    },
  );

  it('take counts as a database gives them', async () => {
    const limits = () => [
      fixedWindow({ limit: 5n, window: '1m' }),
      tokenBucket('1/s', { burst: 7n }),
      concurrency(3n),
    ];
    const { limiter } = await start(1, { test: { limits } });
    const sizes = async () => (await limiter().acquire('a')).quotas.map(({ limit }) => limit);
    expect(await sizes()).toEqual([5, 7, 3]);
    await limiter().override({ counts: { 'test-1m': 6n }, for: '1h' });
    expect(await sizes()).toEqual([6, 7, 3]);
  });
});

describe('a key of a policy by address', () => {
  it.each([
    ...['10.0.0.0/8', '10/8', '203.0.113', '203.0.113.', '203.0.113.256', '203.0.113.*', '10.*'],
    ...['192.168.001.001', '10.0.0.1-10.0.0.9', '10.0.0.1, 10.0.0.2', '1.2.3.4.5'],
    ...['2001:db8::/32', '2001:db8:1'],
  ])('is refused by every tool if it is %p', async (key) => {
    const { limiter } = await startLimiter('9/minute');
    const uses = [
      limiter.block(key, '1h'),
      limiter.pause(key, '1h'),
      limiter.unblock(key),
      limiter.reset(key),
      limiter.peek(key),
      limiter.record(key, 1),
      limiter.override({ key, scale: 2, for: '1h' }),
    ];
    for (const { reason } of await Promise.allSettled(uses)) {
      expect(reason.message).toContain(`policy "test": "${key}" is not one address`);
    }
  });

  it.each([
    ...['job:17', '42', '1.5', 'a:b:c', '12:30:45', 'aa:bb:cc:dd:ee:ff', 'v1.2.3', 'a.example.com'],
    ...['203.0.113.7', '203.0.113.7:443', '2001:db8::1', '::ffff:203.0.113.7'],
  ])('may be %p', async (key) => {
    const { limiter } = await startLimiter('9/minute');
    await limiter.block(key, '1h');
    expect((await limiter.tryAcquire(key)).reason).toBe('blocked');
  });

  it('may have spaces around it, but not be exempt', async () => {
    const { service } = await startApp({ policies: { test: '9/minute' }, exempt: '10.0.0.0/8' });
    const limiter = service.policy('test');
    await limiter.block(' 203.0.113.7\n', '1h');
    expect((await limiter.tryAcquire('203.0.113.7')).reason).toBe('blocked');
    expect((await limiter.tryAcquire(' 203.0.113.7')).reason).toBe('blocked');
    await expect(limiter.block('10.0.0.1', '1h')).rejects.toThrow('this address is exempt');
  });
});

it.each([
  ['cluster', 1],
  ['alone', 0],
])('the memory store says that it counts alone in a process that runs %s', async (mode, lines) => {
  const script = fileURLToPath(new URL('worker.js', import.meta.url));
  const { stdout } = await promisify(execFile)(process.execPath, [script, mode]);
  expect(stdout.match(/one of several workers/g) ?? []).toHaveLength(lines);
});
