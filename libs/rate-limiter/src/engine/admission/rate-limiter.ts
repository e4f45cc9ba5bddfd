import type { Duration } from '../../options/duration.js';
import type { Key } from '../policy/keys.js';
import type { Lease, Quota } from './lease.js';
import type { Statistics } from '../policy/policy.js';

/** Options of a call on a `RateLimiter`. */
export interface AcquireOptions {
  /** Replaces the policy's cost. */
  cost?: number;
  /** Ends a wait, and becomes the lease's `signal`. */
  signal?: AbortSignal;
  /** What the policy's functions see as `ctx.user`. */
  user?: unknown;
}

/**
 * A named policy, for use from any code. `key` is read by the policy's kind of key: an address for
 * `byIp`, a user's id for `byUser`, what a key function would return, and nothing for `shared`.
 * `{ ip }` names a caller that was counted by its address for lack of a key.
 */
export interface RateLimiter {
  /** May wait. Throws `RateLimitExceededException`, or the signal's reason. */
  acquire(key?: Key, options?: AcquireOptions): Promise<Lease>;
  /** Never waits. A rejection is a lease that is not acquired. */
  tryAcquire(key?: Key, options?: Omit<AcquireOptions, 'signal'>): Promise<Lease>;
  /** Acquires, does the work, and releases. */
  run<T>(key: Key, work: (lease: Lease) => T, options?: AcquireOptions): Promise<Awaited<T>>;
  /** What is left, without using any. It is `degraded` if the store is down and this is a guess. */
  peek(
    key?: Key,
    options?: Pick<AcquireOptions, 'user'>,
  ): Promise<{ remaining: number; quotas: Quota[]; degraded: boolean }>;
  /** Forgets what the key has used, and lifts its block. */
  reset(key?: Key): Promise<void>;
  /** Rejects the key under this policy for so long. It never shortens a block. */
  block(key: Key, duration: Duration): Promise<void>;
  /** What the policy has done in this process. */
  statistics(): Statistics;
}
