import { Injectable } from '@nestjs/common';
import { AppState } from './module/app-state.js';

/** The limiter's health. `store` may be down while `status` is up: the app then still serves. */
export type RateLimiterHealth = { status: 'up' | 'down'; store: 'up' | 'down' };

/** A health indicator in the form that Terminus takes. It needs no import of Terminus. */
@Injectable()
export class RateLimiterHealthIndicator {
  constructor(private readonly state: AppState) {}

  /** Probes the store with a write. Down only if it fails and every policy then rejects. */
  async check<const Key extends string>(key: Key): Promise<Record<Key, RateLimiterHealth>> {
    const { registry } = this.state;
    const isUp = await this.state.isStoreUp();
    const enforced = registry.policies.filter((policy) => policy.shadow !== true);
    const serves =
      enforced.length === 0 || enforced.some((policy) => policy.onStoreFailure !== 'reject');
    const health = { status: isUp || serves ? 'up' : 'down', store: isUp ? 'up' : 'down' };
    return { [key]: health } as Record<Key, RateLimiterHealth>;
  }
}
