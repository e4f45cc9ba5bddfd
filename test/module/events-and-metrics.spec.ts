import { Module } from '@nestjs/common';
import { LazyModuleLoader } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import { metrics } from '@opentelemetry/api';
import { PrometheusExporter, PrometheusSerializer } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import { filter, tap } from 'rxjs';
import {
  byUser,
  concurrency,
  MemoryStore,
  RateLimiterHealthIndicator,
  RateLimiterModule,
  RateLimiterService,
} from 'nestjs-sluice';
import { RateLimiterMetricsModule } from 'nestjs-sluice/otel';
import { RedisStore } from 'nestjs-sluice/redis';
import { clearRateLimits, ManualClock, overrideRateLimiter } from 'nestjs-sluice/testing';
import { closeAfterTest, startContext, startLimiter } from '../support/app.js';
import { passes, watch } from '../support/calls.js';

describe('events and logs', () => {
  it('tell the story of a lease, and never its key', async () => {
    const { limiter, service, clock } = await startLimiter({
      limits: concurrency(1),
      queue: { limit: 1 },
    });
    const events = [];
    const subscription = service.events.subscribe((event) => events.push(event));
    const lease = await limiter.acquire('a');
    watch(limiter.acquire('a'));
    await watch(limiter.acquire('a')).done;
    await clock.advance(40);
    lease.release();
    await clock.advance(0);
    subscription.unsubscribe();
    await limiter.tryAcquire('a');
    expect(events).toEqual([
      { type: 'acquired', policy: 'test', shadow: false },
      { type: 'queued', policy: 'test' },
      { type: 'rejected', policy: 'test', shadow: false, reason: 'queueFull', rejectedBy: 'test' },
      { type: 'released', policy: 'test', heldMs: 40 },
      { type: 'acquired', policy: 'test', shadow: false },
    ]);
  });

  it('survive a listener that throws, in any position', async () => {
    const { limiter, service, logs, clock } = await startLimiter('5/minute');
    const fail = () => {
      throw new Error('bug');
    };
    let heard = 0;
    service.events.subscribe(fail);
    service.events.subscribe(async () => fail());
    service.events.pipe(filter(Boolean)).subscribe({ next: fail });
    service.events.pipe(tap(fail)).subscribe();
    service.events.subscribe(() => heard++);
    expect([await passes(limiter, 2), heard]).toEqual([2, 2]);
    await clock.advance('1m');
    expect(logs).toEqual([
      'error: A listener to rate limiter events threw.',
      'warn: A listener to rate limiter events threw: 6 more in the last minute.',
    ]);
  });

  it('sum a flood up in a line a minute', async () => {
    const { limiter, logs, clock } = await startLimiter('1/day');
    await passes(limiter, 5000);
    await clock.advance('1m');
    await passes(limiter, 7);
    await clock.advance('1h');
    await passes(limiter, 1);
    expect(logs).toEqual([
      'warn: Policy "test" rejected a call (limit).',
      'warn: Policy "test" rejected a call: 4998 more in the last minute.',
      'warn: Policy "test" rejected a call: 7 more in the last minute.',
      'warn: Policy "test" rejected a call (limit).',
    ]);
  });
});

it('the memory store is always healthy', async () => {
  const { app } = await startContext({});
  expect(await app.get(RateLimiterHealthIndicator).check('limits')).toEqual({
    limits: { status: 'up', store: 'up' },
  });
});

describe('metrics', () => {
  afterEach(() => metrics.disable());

  it('have gauges for the policy of a module that is loaded later', async () => {
    const exporter = new PrometheusExporter({ preventServerStart: true });
    const meterProvider = new MeterProvider({ readers: [exporter] });
    const imports = [RateLimiterMetricsModule.forRoot({ meterProvider })];
    const { app, service } = await startContext({}, { imports });
    @Module({ imports: [RateLimiterModule.forFeature({ policies: { late: concurrency(1) } })] })
    class Late {}
    await app.get(LazyModuleLoader).load(() => Late);
    await service.policy('late').acquire('key');
    const text = new PrometheusSerializer().serialize((await exporter.collect()).resourceMetrics);
    expect(text).toMatch(/sluice_active_request_leases\{policy="late".*\} 1/);
  });

  it.each(['global', 'given'])('reach Prometheus through a %s provider', async (how) => {
    const exporter = new PrometheusExporter({ preventServerStart: true, withoutScopeInfo: true });
    const meterProvider = new MeterProvider({ readers: [exporter] });
    if (how === 'global') metrics.setGlobalMeterProvider(meterProvider);
    const imports = [
      how === 'global'
        ? RateLimiterMetricsModule
        : RateLimiterMetricsModule.forRoot({ meterProvider }),
    ];
    const policies = {
      slots: { limits: concurrency(1), queue: { limit: 2 } },
      trial: { limits: '1/day', shadow: true },
    };
    const { service, clock } = await startContext(
      { policies },
      { imports, createStore: (clock) => new MemoryStore({ clock, maxKeys: 2 }) },
    );

    const calls = [1, 2, 3, 4].map(() => watch(service.policy('slots').acquire('secret')));
    await clock.advance('2s');
    await calls[0].done;
    calls[0].lease.release();
    await passes(service.policy('trial'), 2, 'secret');
    await passes(service.policy('trial'), 1, 'other');
    await service.policy('trial').override({ scale: 2, for: '1h' });
    await service.policy('trial').override({ key: 'secret', scale: 3, for: '1h' });

    const text = new PrometheusSerializer()
      .serialize((await exporter.collect()).resourceMetrics)
      .replaceAll(/,?otel_scope_name="[^"]*"/g, '')
      .replaceAll('{}', '');
    expect(text).not.toContain('secret');
    expect(text.split('\n')).toEqual(
      expect.arrayContaining([
        'sluice_requests_total{policy="slots",result="acquired"} 2',
        'sluice_requests_total{policy="slots",result="queueFull"} 1',
        'sluice_requests_total{policy="trial",result="shadow.limit"} 1',
        'sluice_active_request_leases{policy="slots"} 1',
        'sluice_queued_requests{policy="slots"} 1',
        'sluice_request_lease_duration_count{policy="slots"} 1',
        'sluice_request_time_in_queue_sum{policy="slots",result="acquired"} 2',
        'sluice_store_evictions_total 1',
        'sluice_requests_total{policy="slots",result="queueTimeout"} 0',
        'sluice_requests_total{policy="trial",result="shadow.blocked"} 0',
        'sluice_store_errors_total 0',
        'sluice_store_up 1',
        'sluice_overrides{policy="slots"} 0',
        'sluice_overrides{policy="trial"} 2',
      ]),
    );
  });
});

describe('the testing kit', () => {
  const policies = {
    login: { key: byUser(), limits: '1/minute', blockFor: '1h' },
    api: '1/minute',
  };
  // Nothing ever connects to this.
  const store = new RedisStore({ url: 'redis://127.0.0.1:1' });
  @Module({
    imports: [RateLimiterModule.forRootAsync({ useFactory: () => ({ policies, store }) })],
  })
  class AppModule {}

  async function start(overrides) {
    const app = closeAfterTest(
      await overrideRateLimiter(
        Test.createTestingModule({ imports: [AppModule] }),
        overrides,
      ).compile(),
    );
    await app.init();
    return { app, policy: (name) => app.get(RateLimiterService).policy(name) };
  }

  it("overrides one policy's limits and keeps its other options", async () => {
    const clock = new ManualClock();
    const { policy, app } = await start({
      store: new MemoryStore({ clock }),
      policies: { login: '3/minute' },
    });
    expect([await passes(policy('login'), 9), await passes(policy('api'), 9)]).toEqual([3, 1]);
    await clock.advance('1m');
    expect([await passes(policy('login'), 9), await passes(policy('api'), 9)]).toEqual([0, 1]);
    clearRateLimits(app);
    expect([await passes(policy('login'), 9), await passes(policy('api'), 9)]).toEqual([3, 1]);
  });

  it('turns limiting off, and never wipes a shared store', async () => {
    const { policy, app } = await start({ enabled: false });
    expect(await passes(policy('api'), 9)).toBe(9);
    expect(() => clearRateLimits(app)).toThrow('never wipes a shared store');
  });

  it('refuses to override a policy that does not exist', async () => {
    await expect(start({ policies: { lgoin: '1/s' } })).rejects.toThrow(
      'no rate limit policy named "lgoin"',
    );
  });
});
