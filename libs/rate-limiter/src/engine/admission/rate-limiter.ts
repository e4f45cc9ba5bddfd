import type { Limits } from '../../limits/factories.js';
import type { Duration } from '../../options/duration.js';
import type { Override, OverrideOptions } from '../overrides/override.js';
import type { Cost } from '../policy/cost.js';
import type { Key } from '../policy/keys.js';
import type { Lease, Quota } from './lease.js';
import type { Statistics } from '../policy/policy.js';

/** What any call on a `RateLimiter` may say of itself. */
export interface CallOptions {
  /** What the policy's functions see as `ctx.user`. */
  user?: unknown;
  /** What the policy's functions see as `ctx.data`. */
  data?: unknown;
  /** Replaces the policy's limits for this call. Limits of the same shape share their count. */
  limits?: Limits;
}

/** Options of a call that asks for permits. */
export interface AcquireOptions extends CallOptions {
  /** Replaces the policy's cost, or the estimate that it reserves. */
  cost?: Cost;
  /** Ends a wait, and becomes the lease's `signal`. */
  signal?: AbortSignal;
}

/** Where a key stands. */
export interface Standing {
  /** The least that any limit has left, or 0 while the key is blocked. */
  remaining: number;
  quotas: Quota[];
  /** What is left of the key's block, or 0. */
  blockedMs: number;
  /** Whether the store is down, and this is a guess. */
  degraded: boolean;
}

/** What has become of a change. */
export interface Stored {
  /** False while only this process has the change. The store gets it after the outage. */
  stored: boolean;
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
  /** What is left, without using any: of the policy's count, and of each handler's own that is in use. */
  peek(key?: Key, options?: CallOptions): Promise<Standing>;
  /** Charges what has already happened, even past the limit or a block. It takes no concurrency permit. */
  record(key: Key, cost: Cost, options?: CallOptions): Promise<Stored>;
  /** Forgets what the key has used, and lifts its block. */
  reset(key?: Key): Promise<Stored>;
  /** Rejects the key under this policy for so long. It never shortens a block. */
  block(key: Key, duration: Duration): Promise<Stored>;
  /**
   * Lets no call for the key start for so long, in any process. Calls that can wait keep their order
   * and go on afterwards at the limit's pace. The others are rejected as `blocked`.
   */
  pause(key: Key, duration: Duration): Promise<Stored>;
  /** Lifts the key's block or pause, and keeps its usage. */
  unblock(key?: Key): Promise<Stored>;
  /**
   * Changes the policy for a while, in every process: for one key, or else for all. It replaces the
   * override that the key, or the policy, had. A key's wins over the policy's, and usage is kept.
   */
  override(options: OverrideOptions): Promise<Stored>;
  /** The policy's overrides that are in force. */
  overrides(): Promise<Override[]>;
  /** Ends the override of a key, or one that `overrides` gave, or else the one for all keys. */
  clearOverride(key?: Key): Promise<Stored>;
  /** What the policy has done in this process. */
  statistics(): Statistics;
}
