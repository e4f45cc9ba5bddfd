import type { LimitSet } from '../../limits/limit-set.js';
import { show } from '../../options/setting.js';
import type { Alert, CallQuota, Lease } from '../admission/lease.js';
import type { Context } from './context.js';
import type { Cost } from './cost.js';
import type { KeyRule } from './keys.js';

export type StoreFailureMode = 'local' | 'allow' | 'reject';

export type StageName = 'beforeAuth' | 'afterAuth';

/** Which rate limit headers are sent. */
export type HeaderStyle = 'draft-12' | 'draft-8' | 'x-ratelimit';

/** How a call ended. */
export interface Outcome {
  /** Whether the handler, and any stream that it answered with, succeeded: over HTTP with a 2xx or a 304. */
  ok: boolean;
  /** The HTTP status. On other transports 200, an `HttpException`'s status, 400 or 500. */
  status: number;
}

/** A user's function: whatever it returns still has to be checked. */
export type ContextFunction = (context: Context) => unknown;

export type OwnHeaders = (quotas: CallQuota[], context: Context, rejection?: Lease) => unknown;

/** A `cost`, or a `reserve`. */
export interface Price {
  readonly cost: Cost | ContextFunction;
  readonly isEstimate: boolean;
}

/** The most calls that wait in one app, over all policies and keys. */
export const MAX_WAITERS = 100_000;

export interface Queue {
  /** `Infinity` if a leaky bucket's `capacity` is the only bound. */
  readonly limit: number;
  readonly order: 'oldestFirst' | 'newestFirst';
  readonly maxWaitMs: number;
  readonly priority?: ContextFunction | undefined;
  readonly fairBy?: ContextFunction | undefined;
}

/** Whether a queue orders its waiters by more than their age. */
export function isRanked({ priority, fairBy }: Queue): boolean {
  return priority !== undefined || fairBy !== undefined;
}

export const ENDLESS_QUEUE: Queue = {
  limit: Infinity,
  order: 'oldestFirst',
  maxWaitMs: Infinity,
};

/** What a policy takes from the module unless it says otherwise. */
export interface PolicyDefaults {
  readonly onStoreFailure: StoreFailureMode;
  readonly statusCode: number;
  readonly headers: readonly HeaderStyle[];
  readonly ownHeaders: OwnHeaders | undefined;
  /** The class that documents a rejection's body. */
  readonly bodyType: unknown;
  readonly onRejected: ((lease: Lease, context: Context) => unknown) | undefined;
}

/** A policy, checked and with every default filled in. */
export interface Policy extends PolicyDefaults {
  readonly name: string;
  /** How messages name it. */
  readonly place: string;
  readonly limits: LimitSet | ContextFunction;
  readonly key: KeyRule | ContextFunction;
  readonly stage: StageName;
  readonly price: Price;
  /** Whether any use of it in this app reserves, or is provisional. */
  hasPendingCharges: boolean;
  readonly onAlert: ((alert: Alert, context: Context) => unknown) | undefined;
  readonly label: ContextFunction | undefined;
  readonly skip: ContextFunction | undefined;
  readonly queue: Queue | undefined;
  readonly refundIf: ((outcome: Outcome) => unknown) | undefined;
  /** 0 if it has no `blockFor`. */
  readonly blockMs: number | ContextFunction;
  readonly perRoute: boolean;
  readonly shadow: boolean | ContextFunction;
  readonly description: string | undefined;
  readonly statistics: Statistics;
}

export function placeOf(policy: string): string {
  return `Rate limit policy ${show(policy)}`;
}

export function isKeyedBy({ key }: Pick<Policy, 'key'>, by: KeyRule['by']): boolean {
  return typeof key !== 'function' && key.by === by;
}

/** What a policy has done in this process. */
export interface Statistics {
  /** Leases granted so far. */
  acquired: number;
  /** Calls rejected so far, or that would have been under a shadow policy. */
  rejected: number;
  /** Leases that hold concurrency permits now. */
  held: number;
  /** Calls that are waiting now. */
  queued: number;
}
