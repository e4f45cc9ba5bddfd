import { Controller, Get } from '@nestjs/common';
import { context, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import { BasicTracerProvider } from '@opentelemetry/sdk-trace-base';
import { concurrency, EnableRateLimiting } from 'nestjs-sluice';
import { RateLimiterMetricsModule } from 'nestjs-sluice/otel';
import { startApp } from '../support/app.js';
import { describeOnBothStores } from '../support/stores.js';
import { gate, until } from '../support/until.js';

beforeAll(
  () => void context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable()),
);
afterAll(() => context.disable());

describeOnBothStores("a request's span", (createStore) => {
  it('has its own wait and its own rejection, and no key', async () => {
    const work = gate();
    @Controller()
    class Routes {
      @Get() @EnableRateLimiting('exports') get() {
        return work.pass();
      }
    }
    const tracer = new BasicTracerProvider().getTracer('test');
    const spans = [];
    const startSpan = (_request, _response, next) => {
      spans.push(tracer.startSpan('request'));
      context.with(trace.setSpan(context.active(), spans.at(-1)), next);
    };
    const policy = { limits: concurrency(1, { name: 'slots' }), queue: { limit: 1 } };
    const { send, service, clock } = await startApp(
      { policies: { exports: policy } },
      {
        createStore,
        controllers: [Routes],
        imports: [RateLimiterMetricsModule],
        configure: (app) => app.use(startSpan),
      },
    );
    const running = send('/');
    await until(() => work.entered);
    const waiting = send('/');
    await until(() => service.policy('exports').statistics().queued);
    await send('/');
    await clock.advance('2s');
    work.open();
    await Promise.all([running, waiting]);

    const about = { 'sluice.policy': 'exports', 'sluice.limit': 'slots' };
    expect(
      spans.map(({ events }) => events.map(({ name, attributes }) => [name, attributes])),
    ).toEqual([
      [],
      [['sluice.queued', { ...about, 'sluice.result': 'acquired', 'sluice.waited_ms': 2000 }]],
      [['sluice.rejected', { ...about, 'sluice.reason': 'queueFull', 'sluice.shadow': false }]],
    ]);
  });
});
