import { setTimeout } from 'node:timers/promises';
import type { INestApplication, ModuleMetadata } from '@nestjs/common';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import { MemoryStore, RateLimiterModule, RateLimiterService } from 'nestjs-sluice';
import type { RateLimiterOptions } from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';

interface Setup extends ModuleMetadata {
  adapter?: string;
  configure?(app: INestApplication): unknown;
}

const cleanUps: (() => unknown)[] = [];
afterEach(async () => {
  for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
});

export function afterTest(cleanUp: () => unknown): void {
  cleanUps.push(cleanUp);
}

export async function start(options: RateLimiterOptions, setup: Setup) {
  const { adapter, configure, imports = [], ...metadata } = setup;
  const store = new MemoryStore({ clock: new ManualClock() });
  const module = await Test.createTestingModule({
    imports: [RateLimiterModule.forRoot({ store, ...options }), ...imports],
    ...metadata,
  }).compile();
  const app =
    adapter === 'fastify'
      ? module.createNestApplication(new FastifyAdapter({ forceCloseConnections: true }))
      : module.createNestApplication({ forceCloseConnections: true });
  afterTest(() => app.close());
  await configure?.(app);
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();

  async function statuses(times: number, path: string) {
    const statuses: number[] = [];
    for (let n = 0; n < times; n++) statuses.push((await fetch(url + path)).status);
    return statuses;
  }
  const held = (policy: string) => app.get(RateLimiterService).policy(policy).statistics().held;
  return { app, url, statuses, held };
}

/** The test's own time limit ends the wait. */
export async function until(condition: () => unknown): Promise<void> {
  while (!condition()) await setTimeout(5, undefined, { ref: false });
}
