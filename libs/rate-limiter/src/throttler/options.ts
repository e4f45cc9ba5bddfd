import type { ExecutionContext } from '@nestjs/common';
import type { MaybePromise } from '../engine/maybe-promise.js';
import type { StageName } from '../engine/policy/policy.js';
import {
  expected,
  isObject,
  oneOf,
  readFlag,
  readFunction,
  SettingError,
  show,
} from '../options/setting.js';

/** A number, its text as the environment gives it, or a function of the call. */
export type Resolvable =
  number | string | ((context: ExecutionContext) => MaybePromise<number | string>);

/** What trackers mostly read of a request. For anything else, annotate the parameter as the throttler does. */
export interface ThrottledRequest
  extends
    Record<'ip' | 'method' | 'url', string>,
    Record<'headers' | 'params' | 'query' | 'body' | 'cookies' | 'user', Record<string, string>> {
  ips: string[];
  [member: string]: unknown;
}

/** The options that one throttler, or the module for all of them, may have. */
interface CommonOptions {
  ignoreUserAgents?: RegExp[];
  skipIf?(this: void, context: ExecutionContext): unknown;
  getTracker?(this: void, request: ThrottledRequest, context: ExecutionContext): unknown;
  generateKey?(this: void, context: ExecutionContext, tracker: string, name: string): unknown;
  setHeaders?: boolean;
}

/** One throttler, as in @nestjs/throttler. Times are in milliseconds. */
export interface ThrottlerOptions extends CommonOptions {
  name?: string;
  limit: Resolvable;
  ttl: Resolvable;
  blockDuration?: Resolvable;
}

/** What an `errorMessage` function is told. Its last two times are in seconds. */
export interface ThrottlerLimitDetail {
  limit: number;
  ttl: number;
  key: string;
  tracker: string;
  totalHits: number;
  isBlocked: boolean;
  timeToExpire: number;
  timeToBlockExpire: number;
}

/** What `ThrottlerModule.forRoot` takes. */
export type ThrottlerModuleOptions = ThrottlerOptions[] | ModuleOptions;

export interface ModuleOptions extends CommonOptions {
  throttlers: ThrottlerOptions[];
  errorMessage?:
    string | ((context: ExecutionContext, detail: ThrottlerLimitDetail) => MaybePromise<string>);
  ipv6SubnetPrefix?: number;
  /** Stops the start-up: give `RateLimiterModule` a `store` instead. */
  storage?: unknown;
}

/** The second argument of `fromThrottler`. */
export interface FromThrottlerOptions {
  /** `false` limits only the handlers that have our `ThrottlerGuard` in `@UseGuards`. Default `true`. */
  global?: boolean | string;
  /** Default: `'afterAuth'` for a throttler whose functions get the request, and else `'beforeAuth'`. */
  stage?: StageName;
  /** The class to throw, with the message. Give the throttler's own `ThrottlerException` to keep its filters. */
  exception?: new (message: string) => Error;
}

/** A throttler with its name, and with the module's options where it has none of its own. */
export interface Throttler extends ThrottlerOptions {
  readonly name: string;
}

export const BINDING_READERS = {
  global: readFlag,
  stage: oneOf('beforeAuth', 'afterAuth'),
  exception: readFunction<FromThrottlerOptions['exception']>,
};

export function readModuleOptions(value: unknown): ModuleOptions {
  const options = Array.isArray(value) ? { throttlers: value } : value;
  if (isObject(options) && !options.throttlers && 'ttl' in options) {
    throw new SettingError(
      'these are options of version 4, whose "ttl" was in seconds. Write [{ limit, ttl }], in milliseconds.',
    );
  }
  if (
    !isObject(options) ||
    !Array.isArray(options.throttlers) ||
    !options.throttlers.every(isObject)
  ) {
    throw expected('a list such as [{ limit: 10, ttl: 60000 }], or { throttlers: list }', value);
  }
  if ([options, ...options.throttlers].some(({ storage }) => storage)) {
    throw new SettingError(
      "storage: a storage of the throttler can't be used. Remove it, and beside fromThrottler() write " +
        "store: new RedisStore({ url }) from 'nestjs-sluice/redis'.",
    );
  }
  return options as unknown as ModuleOptions;
}

/** In the order of @nestjs/throttler: by `ttl`, with functions last. */
export function throttlersOf(options: ModuleOptions): Throttler[] {
  const throttlers = options.throttlers.map((own) => ({
    ...own,
    name: own.name ?? 'default',
    ignoreUserAgents: own.ignoreUserAgents ?? options.ignoreUserAgents,
    skipIf: own.skipIf || options.skipIf,
    getTracker: own.getTracker || options.getTracker,
    generateKey: own.generateKey || options.generateKey || undefined,
    setHeaders: own.setHeaders ?? options.setHeaders,
  }));
  const twin = throttlers.find(
    ({ name }, at) => throttlers.findIndex((it) => it.name === name) < at,
  );
  if (twin) {
    throw new SettingError(
      `two throttlers are called ${show(twin.name)}, and so shared one count. Give each a "name" of its own.`,
    );
  }
  const rankOf = ({ ttl }: Throttler) =>
    typeof ttl === 'function' ? Number.MAX_VALUE : Number(ttl);
  return throttlers.sort((one, other) => rankOf(one) - rankOf(other));
}
