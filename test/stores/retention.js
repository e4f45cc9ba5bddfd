// Run by memory.spec.ts in a process of its own, which must end by itself.
import { AsyncLocalStorage } from 'node:async_hooks';
import { Buffer } from 'node:buffer';
import { setImmediate } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { byUser, RateLimiterModule, RateLimiterService } from 'nestjs-sluice';

async function start(policy) {
  const module = RateLimiterModule.forRoot({ policies: { test: policy } });
  const app = await NestFactory.createApplicationContext(module, { logger: false });
  return { app, limiter: app.get(RateLimiterService).policy('test') };
}

async function memory() {
  await setImmediate();
  globalThis.gc();
  const { heapUsed, external } = process.memoryUsage();
  return heapUsed + external;
}

// This app is never closed.
const { limiter } = await start({ limits: '1/hour', key: byUser() });
const storage = new AsyncLocalStorage();
const requestData = await storage.run({}, async () => {
  await limiter.tryAcquire('first');
  await limiter.tryAcquire('first');
  return new WeakRef(storage.getStore());
});

const before = await memory();
for (let n = 0; n < 100; n++) {
  const huge = Buffer.alloc(1e6, `${n},`).toString();
  await limiter.tryAcquire(huge);
  await limiter.tryAcquire(huge.slice(0, 30));
}
const megabytes = ((await memory()) - before) / 1e6;

const queued = await start({ limits: '1/hour', queue: { limit: 1, maxWait: '2h' } });
await queued.limiter.acquire('a');
const waiter = queued.limiter.acquire('a').catch((error) => error.lease.reason);
await queued.app.close();

console.log(
  JSON.stringify({
    megabytes,
    keptRequestData: requestData.deref() !== undefined,
    waiter: await waiter,
  }),
);
