import type { ExecutionContext, FactoryProvider, ModuleMetadata, Type } from '@nestjs/common';
import type { Context } from '../../engine/policy/context.js';
import type { Cost } from '../../engine/policy/cost.js';
import type { Key, KeyRule } from '../../engine/policy/keys.js';
import type { Alert, CallQuota, Lease } from '../../engine/admission/lease.js';
import type { MaybePromise } from '../../engine/maybe-promise.js';
import type {
  HeaderStyle,
  Outcome,
  StageName,
  StoreFailureMode,
} from '../../engine/policy/policy.js';
import type { PolicyName } from '../../engine/policy/policy-names.js';
import type { RateLimitStore } from '../../engine/store.js';
import type { Duration } from '../../options/duration.js';
import type { Limits } from '../../limits/factories.js';
import type { Count } from '../../limits/rate.js';

/** What a policy's functions get. Name the types of your user and body to have them checked. */
export interface RateLimitContext<User = unknown, Data = unknown> extends Context<User, Data> {
  /** Absent on manual calls and in the middleware. */
  readonly executionContext: ExecutionContext | undefined;
}

// TypeScript checks a method's parameters loosely. Taking the type from a method lets a user write
// `(ctx: RateLimitContext<MyUser>) => …` where the user is `unknown`.
type FromContext<T> = { method(context: RateLimitContext): MaybePromise<T> }['method'];

type Price = Count | Readonly<Record<string, Count>> | FromContext<Cost>;

/** A boolean, or its name as the environment gives it. */
type Flag = boolean | string;

/**
 * Gives a response's headers from all the quotas of its call. It runs after each stage, and its
 * last answer is sent. A header with no value is left out.
 */
export type RateLimitHeaders = {
  method(
    quotas: CallQuota[],
    context: RateLimitContext,
    rejection?: Lease,
  ): MaybePromise<Record<string, string | number | null | undefined> | undefined>;
}['method'];

/** For an app that sends a rejection's body itself. */
export interface SwaggerOptions {
  /** The class that documents the body. `RateLimitExceededException` stands for the usual body. */
  type: Type;
}

/** How a rejection is handled: set on the module for all policies, or on one policy. */
export interface RejectionOptions {
  /** While the store is down: enforce per process (the default), let all pass, or answer 503. */
  onStoreFailure?: StoreFailureMode;
  /** The status of a rejection. Default 429. */
  statusCode?: Count;
  /** Default `'draft-12'`. `false` sends only `Retry-After`. */
  headers?: HeaderStyle | RateLimitHeaders | readonly (HeaderStyle | RateLimitHeaders)[] | false;
  /** Runs before a handler's rejection is thrown. It may add headers, or throw its own error. */
  onRejected?(lease: Lease, context: RateLimitContext): unknown;
}

/** Who is counted, against what, and what happens then. A class policy implements this. */
export interface RateLimitPolicy extends RejectionOptions {
  limits: Limits | FromContext<Limits>;
  /** Default `byIp()`. */
  key?: KeyRule | FromContext<Key>;
  /** What an operator may see of a key, in the dashboard and in `rejected` events. Up to 100 characters. */
  label?(context: RateLimitContext): string | number | null | undefined;
  /** Before the auth guards (the default for `byIp`) or after. Required with a key function. */
  stage?: StageName;
  /** Permits charged to each weighted limit, or for each `unit`. Default 1. */
  cost?: Price;
  /**
   * In place of `cost`: an estimate, which is pending until `lease.settle`. It goes back if the
   * handler never runs, and stands if the handler never settles.
   */
  reserve?: Price;
  /** Runs when final usage reaches a limit's `alertAt`: once for a key and window, in the whole fleet. */
  onAlert?(alert: Alert, context: RateLimitContext): unknown;
  /** Calls for which this is true are not counted. */
  skip?: FromContext<boolean>;
  /** Lets calls wait for a permit instead of being rejected. */
  queue?: {
    /** Waiting calls, per key and process. Required, except beside a `leakyBucket`'s `capacity`. */
    limit?: Count;
    /** Default `'oldestFirst'`. */
    order?: 'oldestFirst' | 'newestFirst';
    /** Default `'30s'`. */
    maxWait?: Duration;
    /** Calls with a higher number go first. It never interrupts work that has started. */
    priority?: FromContext<number>;
    /** Within a priority, the groups that this names take turns. Nothing means the client's address. */
    fairBy?: FromContext<Key>;
  };
  /** After a window or bucket rejects a key, keep rejecting it for this long. */
  blockFor?: Duration | FromContext<Duration | null | undefined>;
  /** Gives back what a call was charged, judged by how it ended. */
  refundIf?(outcome: Outcome): MaybePromise<boolean>;
  /** A separate count for each handler. Default false, but true for an inline policy. */
  perRoute?: Flag;
  /** Count and report, but never reject, delay or send headers. */
  shadow?: Flag | FromContext<boolean>;
  /** Its text in Swagger, in place of the generated one. */
  description?: string;
  swagger?: SwaggerOptions;
}

/** A policy that needs no injection: its limits alone, or its options. */
export type InlinePolicy = RateLimitPolicy['limits'] | RateLimitPolicy;

/** Policies by name. A class is built by Nest, with its dependencies. */
export type Policies = Record<string, InlinePolicy | Type<RateLimitPolicy>>;

/** A policy's name, an inline policy, or a list of those. */
export type PolicyReference = OneReference | readonly OneReference[];

/** A name, or a rate, which starts with a number. */
type Text = OrRate<PolicyName>;
type OrRate<Name> = Name | `${number}${string}`;

type OneReference =
  | Text
  | Exclude<InlinePolicy, string | readonly unknown[]>
  | readonly (Text | Exclude<Limits, string | readonly unknown[]>)[];

/** Adds policies to routes that can't be decorated. */
export interface RateLimitRule {
  /** A route's pattern, such as `'/users/:id'` or `'/admin/*'`, without global prefix or version. */
  path: string | RegExp;
  /** Default: every method. */
  method?: string;
  policy: PolicyReference;
}

/** Options of `RateLimiterModule.forRoot`. */
export interface RateLimiterOptions extends RejectionOptions {
  /** Applies to every HTTP route and GraphQL root field. */
  globalPolicy?: PolicyReference | Type<RateLimitPolicy>;
  policies?: Policies;
  /** Modules that export what class policies inject. */
  imports?: ModuleMetadata['imports'];
  /** Default: a `MemoryStore`. */
  store?: RateLimitStore;
  /** How many keys a process remembers of a shared store, for an outage. Default 100,000. */
  rememberedKeys?: Count;
  /** `false` checks the settings but limits nothing. */
  enabled?: Flag;
  /** Answer with RFC 9457 problem details. */
  problemDetails?: Flag;
  /** `false` leaves Swagger's metadata alone. */
  swagger?: Flag | SwaggerOptions;
  /** Your proxies' address ranges, or their number. Default: the adapter's own setting. */
  trustedProxies?: readonly string[] | Count;
  /** The header in which a trusted proxy names the client. Default `'x-forwarded-for'`. */
  clientIpHeader?: string;
  /** IPv6 addresses that share so many leading bits are one client. Default 56. */
  ipv6Prefix?: Count;
  /** Address ranges that no policy limits. */
  exempt?: readonly string[] | string;
  /** Finds the signed-in user, once for each call. Default: `user` on the request, or on the socket or its `data`. */
  getUser?(context: RateLimitContext): unknown;
  /**
   * Runs once for each policy that admits or rejects a call, in that call's async context: also in shadow,
   * in the middleware and for a limiter's calls. It can't change the answer, and an error in it is only logged.
   */
  onDecision?(lease: Lease, context: RateLimitContext): unknown;
  rules?: readonly RateLimitRule[];
  /** Set by `fromThrottler`, and not meant to be written by hand. */
  policySource?: unknown;
}

/** What `useClass` of `forRootAsync` implements. */
export interface RateLimiterOptionsFactory {
  createRateLimiterOptions(): MaybePromise<RateLimiterOptions>;
}

/** Options of `RateLimiterModule.forFeature`. */
export interface RateLimiterFeatureOptions {
  imports?: ModuleMetadata['imports'];
  policies: Policies;
}

/** Options of `RateLimiterModule.forRootAsync`. Give either `useFactory` or `useClass`. */
export interface RateLimiterAsyncOptions extends Partial<RateLimiterFeatureOptions> {
  inject?: FactoryProvider['inject'];
  useFactory?: (...dependencies: never[]) => MaybePromise<RateLimiterOptions>;
  useClass?: Type<RateLimiterOptionsFactory>;
  /** The factory's policies that `@InjectRateLimiter` must find. */
  policyNames?: readonly string[];
}

/** What a test changes of an app's settings. */
export interface RateLimiterOverrides extends Pick<RateLimiterOptions, 'store' | 'enabled'> {
  /** Limits or options to lay over a policy's own. An inline global policy is called `global`. */
  policies?: Record<string, RateLimitPolicy['limits'] | Partial<RateLimitPolicy>>;
}
