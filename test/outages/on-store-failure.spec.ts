import { Controller, Get } from '@nestjs/common';
import { HealthCheckService, TerminusModule } from '@nestjs/terminus';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { EnableRateLimiting, RateLimiterHealthIndicator } from 'nestjs-sluice';
import { RateLimiterMetricsModule } from 'nestjs-sluice/otel';
import { describeWithRedis } from '../support/redis-server.js';
import { FAULTS } from './faults.js';
import {
  passes,
  patientStore,
  remaining,
  serveOn,
  SHORT_TIMEOUT,
  startOn,
  startRedis,
} from '../support/redis.js';

const policies = {
  local: '2/day',
  allow: { limits: '2/day', onStoreFailure: 'allow' },
  reject: { limits: '2/day', onStoreFailure: 'reject' },
  shadow: { limits: '2/day', onStoreFailure: 'reject', shadow: true },
};

@Controller()
class Routes {
  @Get('local') @EnableRateLimiting('local') local() {}
  @Get('allow') @EnableRateLimiting('allow') allow() {}
  @Get('reject') @EnableRateLimiting('reject') reject() {}
  @Get('lenient') @EnableRateLimiting(['allow', 'shadow', 'local']) lenient() {}
  @Get('all') @EnableRateLimiting(['local', 'allow', 'reject']) all() {}
}

@Controller()
class Health {
  constructor(
    private readonly health: HealthCheckService,
    private readonly limiter: RateLimiterHealthIndicator,
  ) {}

  @Get('health')
  check() {
    return this.health.check([() => this.limiter.check('limiter')]);
  }
}

describeWithRedis('onStoreFailure', () => {
  async function startWithoutRedis(adapter?) {
    const server = await startRedis();
    const app = await serveOn(patientStore({ url: server.url, timeout: SHORT_TIMEOUT }), policies, {
      controllers: [Routes],
      adapter,
    });
    await server.kill();
    return { ...app, server };
  }

  it('local enforces the limit in the process, with the usual headers', async () => {
    const { statuses, send } = await startWithoutRedis();
    expect(await statuses(2, '/local')).toEqual([200, 200]);
    expect(await send('/local')).toMatchObject({
      status: 429,
      headers: { ratelimit: expect.stringContaining('a=0'), 'retry-after': expect.any(String) },
    });
  });

  it('allow passes everything, and announces no quota', async () => {
    const { statuses, send } = await startWithoutRedis();
    expect(await statuses(4, '/allow')).toEqual([200, 200, 200, 200]);
    expect((await send('/allow')).headers.ratelimit).toBeUndefined();
  });

  it.each(['express', 'fastify'])(
    'reject answers 503 until Redis is back, on %s',
    async (adapter) => {
      const { statuses, send, server, recovered } = await startWithoutRedis(adapter);
      expect(await send('/reject')).toMatchObject({
        status: 503,
        body: { statusCode: 503, policy: 'reject', reason: 'storeDown' },
      });
      await server.restart();
      await recovered();
      expect(await statuses(3, '/reject')).toEqual([200, 200, 429]);
    },
  );

  it('local still limits beside allow and a shadow policy', async () => {
    const { statuses } = await startWithoutRedis();
    expect(await statuses(3, '/lenient')).toEqual([200, 200, 429]);
  });

  it('reject refuses for the whole route, and the others are not charged', async () => {
    const { statuses, limiter } = await startWithoutRedis();
    expect(await statuses(3, '/all')).toEqual([503, 503, 503]);
    expect(await remaining(limiter('local'), '127.0.0.1')).toBe(2);
  });
});

describeWithRedis('the health indicator, under Terminus', () => {
  async function start(policy) {
    const server = await startRedis();
    const app = await serveOn(
      patientStore({ url: server.url, timeout: SHORT_TIMEOUT }),
      { test: policy },
      { imports: [TerminusModule], controllers: [Health] },
    );
    async function check() {
      const { status, body } = await app.send('/health');
      return [status, body.details.limiter];
    }
    return { server, app, check };
  }

  describe.each(['killed', 'read-only'])('when Redis is %s', (name) => {
    it.each([
      ['local', 200, 'up'],
      ['reject', 503, 'down'],
    ])('with %s answers %i', async (mode, code, status) => {
      const { server, app, check } = await start(policies[mode]);
      expect(await check()).toEqual([200, { status: 'up', store: 'up' }]);
      await FAULTS[name].begin(server);
      expect(await check()).toEqual([code, { status, store: 'down' }]);
      await FAULTS[name].end(server);
      await app.recovered();
      expect(await check()).toEqual([200, { status: 'up', store: 'up' }]);
    });
  });
});

describeWithRedis('the store’s metrics', () => {
  class Reader extends MetricReader {
    async onForceFlush() {}
    async onShutdown() {}
  }

  it('time each answer and count each failure', async () => {
    const server = await startRedis();
    const reader = new Reader();
    const meterProvider = new MeterProvider({ readers: [reader] });
    const app = await startOn(
      patientStore({ url: server.url, timeout: SHORT_TIMEOUT }),
      { test: '5/day' },
      { imports: [RateLimiterMetricsModule.forRoot({ meterProvider })] },
    );
    async function collect() {
      const { metrics } = (await reader.collect()).resourceMetrics.scopeMetrics[0];
      return (name) =>
        metrics.find(({ descriptor }) => descriptor.name === name)?.dataPoints[0].value;
    }

    await passes(app.limiter(), 3);
    let read = await collect();
    // The fourth answer is to the probe by which the gauge `sluice.store.up` is read.
    expect(read('sluice.store.duration').count).toBe(4);
    expect(read('sluice.store.duration').min).toBeGreaterThan(0);
    expect(read('sluice.store.errors')).toBe(0);

    await server.kill();
    await Promise.all([passes(app.limiter(), 10), passes(app.limiter(), 10)]);
    read = await collect();
    expect(read('sluice.store.errors')).toBe(2);
    expect(read('sluice.store.duration').count).toBe(4);
  });
});
