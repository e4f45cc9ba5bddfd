/** What each key of a quota route may use in a day, so that none returns during the run. */
export const QUOTA = 20;
export const QUOTA_ROUTES = ['window', 'bucket', 'log'] as const;
/** The same for a plan, whose key is in use for long enough to be well known when Redis fails. */
export const PLAN = 400;
export const PLAN_MS = 5000;
/** A limit beside it that is never reached, and so shows all that was charged. */
export const METER = 1_000_000;
/** How many jobs may run at once, across all processes. */
export const PERMITS = 6;
/** Shorter than the default, so that a killed worker's permits return within the run. */
export const LEASE_TTL_MS = 3000;

/** A stretch of the system's time, in milliseconds. */
export interface Span {
  from: number;
  to: number;
}

/** What a worker tells the soak as it happens, since it may be killed at any time. */
export type Notice =
  | { type: 'storeDown' | 'storeUp'; at: number }
  | { type: 'job'; span: Span }
  | { type: 'error'; message: string };
