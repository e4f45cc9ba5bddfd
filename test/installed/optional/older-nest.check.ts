// Where Nest 10 or 11 works differently inside from Nest 12.
import { AsyncLocalStorage } from 'node:async_hooks';
import { Controller, Get, Module, UseInterceptors, type CallHandler } from '@nestjs/common';
import { concurrency, EnableRateLimiting, RateLimiterService, shared } from 'nestjs-sluice';
import { start } from './start';

test("a handler under a concurrency limit keeps the async context of the app's interceptor", async () => {
  const tenants = new AsyncLocalStorage<string>();
  const intercept = (_: unknown, next: CallHandler) => tenants.run('acme', () => next.handle());
  @Controller()
  @UseInterceptors({ intercept })
  class Routes {
    @Get() @EnableRateLimiting(concurrency(5)) get() {
      return tenants.getStore();
    }
  }
  const { url } = await start({}, { controllers: [Routes] });
  expect(await (await fetch(url)).text()).toBe('acme');
});

test('waiters are turned away before any other module is destroyed', async () => {
  const queuedAtDestroy: number[] = [];
  @Module({})
  class Database {
    onModuleDestroy() {
      queuedAtDestroy.push(limiter.statistics().queued);
    }
  }
  const policies = {
    jobs: { key: shared(), limits: '1/minute', queue: { limit: 1, maxWait: '2m' } },
  };
  const { app } = await start({ policies }, { imports: [Database] });
  const limiter = app.get(RateLimiterService).policy('jobs');
  await limiter.acquire();
  const waiter = limiter.acquire().catch(({ lease }) => lease.reason);
  expect(limiter.statistics().queued).toBe(1);
  await app.close();
  expect([queuedAtDestroy, await waiter]).toEqual([[0], 'shutdown']);
});
