// The JSON that the server gives the page. This file imports nothing, as both compile it.

/** Calls in the last hour, or in one minute. Each call is in one of the three. */
export interface Calls {
  admitted: number;
  rejected: number;
  /** Calls that the policy would have rejected, had it not been in shadow. */
  shadowed: number;
}

/** An item of `GET <path>/api/policies/<name>/top`. */
export interface TopKey {
  label: string;
  admitted: number;
  rejected: number;
  /** The calls that would have been rejected, but for shadow. Absent if there were none. */
  shadowed?: number;
}

export interface StatusView {
  operator: string;
  readOnly: boolean;
  /** `off` with `enabled: false`. A `custom` store shares no overrides and no traffic. */
  store: 'memory' | 'redis' | 'custom' | 'off';
  isStoreUp: boolean;
  processes: number;
  /** With a store that doesn't keep traffic and the log: when this process began to, in ms since 1970. */
  countsSince: number | undefined;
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
  /** In Swagger's words, as they are under the override for all keys. */
  limits: string[];
  /** Set if that override makes them differ. */
  usualLimits?: string[];
  /** What the policy does beside counting: blocks, refunds and queues. */
  rules: string[];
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
  /** The key that it has rejected most. */
  topRejected?: ListedKey;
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
  mostShadowed: ListedKey[];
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
  /** The most that can be in use, now and but for overrides. Absent if the key's limits aren't known. */
  size?: number;
  usualSize?: number;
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
  /** `sometimes` if a function decides it for each call. */
  shadow: PolicySummary['shadow'];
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
  /** The override that the page showed, or `null`. If another is in force by now, nothing is changed. */
  seen?: OverrideView | null;
}

/** What has become of a change. */
export interface ChangeAnswer {
  /** `here` is the process that took it. `nowhereYet` takes effect when the store is back. */
  reach: 'everywhere' | 'here' | 'nowhereYet' | 'unchanged';
  /** What holds and where, for the operator. */
  message: string;
}

export interface LoggedChange extends Omit<OverrideView, 'endsInMs'>, ChangeAnswer {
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
