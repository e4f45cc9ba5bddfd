import type { INestApplicationContext } from '@nestjs/common';
import { SettingError } from '../options/setting.js';
import type { RateLimiterOverrides } from '../nest/module/options.js';
import { AppState } from '../nest/module/app-state.js';
import { OVERRIDES } from '../nest/module/tokens.js';
import { MemoryStore } from '../stores/memory/memory-store.js';

/** What `Test.createTestingModule` returns, as far as it is needed here. */
interface ModuleBuilder<Self> {
  overrideProvider(token: unknown): { useValue(value: unknown): Self };
}

/** Swaps the store, changes policies or turns limiting off in a testing module. Returns the builder. */
export function overrideRateLimiter<Builder>(
  builder: ModuleBuilder<Builder>,
  overrides: RateLimiterOverrides,
): Builder {
  return builder.overrideProvider(OVERRIDES).useValue(overrides);
}

/** Forgets every count, block and override of an app on the memory store. */
export function clearRateLimits(app: Pick<INestApplicationContext, 'get'>): void {
  const state = app.get(AppState);
  const store = state.settings.store ?? state.store;
  if (store instanceof MemoryStore) return store.clear();
  throw new SettingError(
    'clearRateLimits never wipes a shared store. In tests, swap it: ' +
      'overrideRateLimiter(builder, { store: new MemoryStore() }).',
  );
}
