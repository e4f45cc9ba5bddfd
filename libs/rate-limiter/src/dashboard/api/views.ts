// The JSON that the server gives the page. This file imports nothing, as both compile it.

/** Calls in the last hour, or in one minute. */
export interface Calls {
  admitted: number;
  /** Also those that would have been, in shadow. */
  rejected: number;
  /** The part of `rejected` that passed, in shadow. */
  shadowed: number;
}

/** An item of `GET <path>/api/policies/<name>/top`. */
export interface TopKey {
  label: string;
  admitted: number;
  /** Also the calls that would have been rejected, in shadow. */
  rejected: number;
}

export interface StatusView {
  operator: string;
  readOnly: boolean;
  /** `off` with `enabled: false`. A `custom` store shares no overrides and no traffic. */
  store: 'memory' | 'redis' | 'custom' | 'off';
  isStoreUp: boolean;
  processes: number;
  /** Redis's `maxmemory-policy`, if it says that it evicts keys. */
  evictionPolicy: string | undefined;
}

export interface OverrideView {
  policy: string;
  /** Both are absent if it is for all keys. */
  id?: string;
  label?: string;
  counts?: Record<string, number>;
  scale?: number;
  shadow?: boolean;
  note?: string;
  by?: string;
  endsInMs: number;
}

export interface PolicySummary {
  name: string;
  /** In words. */
  limits: string[];
  description?: string;
  shadow: 'always' | 'sometimes' | 'never';
  /** When the first of `minutes` began. There are none without calls. */
  start: number;
  minutes: Calls[];
  calls: Calls;
  held: number;
  queued: number;
  /** The one for all keys. */
  override?: OverrideView;
  keyOverrides: number;
}

export interface ListedKey extends Calls {
  id: string;
  label: string;
}

/** A limit that an override can give another count. */
export interface NamedCount {
  name: string;
  count: number;
  /** Such as "per minute". */
  per: string;
}

export interface PolicyView extends PolicySummary {
  keyedBy: 'address' | 'user' | 'shared' | 'function';
  counts: NamedCount[];
  routes: { route: string; handler: string; ownLimits?: string[] }[];
  mostRejected: ListedKey[];
  mostAdmitted: ListedKey[];
}

/** Names a key: by its id from a list, as it is typed, or as an address. None names all keys. */
export interface KeyChoice {
  id?: string;
  key?: string | string[];
  ip?: string;
}

export interface UsageView {
  name: string;
  /** In words. */
  limit: string;
  /** The most that can be in use, now and but for overrides. */
  size: number;
  usualSize: number;
  used: number;
  resetMs: number;
}

/** One count of a key: the policy's own, or a handler's. */
export interface CountView {
  handler?: string;
  limits: UsageView[];
  blockedMs: number;
  isPaused: boolean;
  /** What is in doubt about it, in words. */
  remark?: string;
}

export interface KeyView {
  id: string;
  label: string;
  /** Absent if it was never among the busiest keys. */
  calls?: Calls;
  isExempt: boolean;
  isShadow: boolean;
  usage: CountView[];
  counts: NamedCount[];
  override?: OverrideView;
  policyOverride?: OverrideView;
}

export type Action = 'reset' | 'block' | 'unblock' | 'override' | 'clear-override';

export interface ChangeRequest extends KeyChoice {
  note?: string;
  for?: string;
  counts?: Record<string, number | string>;
  scale?: number | string;
  shadow?: boolean;
}

export interface LoggedChange extends Omit<OverrideView, 'endsInMs'> {
  at: number;
  by: string;
  action: Action;
  forMs?: number;
}

export interface ChangesView {
  /** The newest, of `overrideCount` in all. */
  overrides: OverrideView[];
  overrideCount: number;
  /** Newest first. */
  log: LoggedChange[];
}
