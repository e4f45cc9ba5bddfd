import { HttpAdapterHost } from '@nestjs/core';
import type { RateLimiter } from '../engine/admission/rate-limiter.js';
import type { Clock } from '../engine/clock.js';
import { shared } from '../engine/policy/keys.js';
import { AppState } from '../nest/module/app-state.js';
import type { InlinePolicy } from '../nest/module/options.js';
import { MemoryStore } from '../stores/memory/memory-store.js';

/** Options of `createTestLimiter`. */
export interface TestLimiterOptions {
  /** The policy's name, as leases give it. Default `'test'`. */
  name?: string;
  /** A `ManualClock`, to move time by hand. */
  clock?: Clock;
}

/**
 * A real limiter on a memory store of its own, for a unit test of a class that injects one. It
 * needs no module and no clean-up. With no policy, it lets everything pass.
 */
export function createTestLimiter(
  policy: InlinePolicy = { limits: [], key: shared() },
  { name = 'test', clock }: TestLimiterOptions = {},
): RateLimiter {
  const store = new MemoryStore({ clock });
  const { registry } = new AppState({ store }, {}, new HttpAdapterHost());
  registry.declare(name);
  registry.define(name, policy);
  return registry.get(name);
}
