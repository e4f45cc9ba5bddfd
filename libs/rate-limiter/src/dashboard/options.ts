import type { FactoryProvider, ModuleMetadata } from '@nestjs/common';
import type { MaybePromise } from '../engine/maybe-promise.js';
import type { RateLimitRequest } from '../engine/policy/context.js';
import {
  expected,
  isObject,
  readFields,
  readFlag,
  SettingError,
  within,
  type Readers,
} from '../options/setting.js';

/**
 * A user and password for HTTP Basic. Or a function that gets the adapter's request, and gives the
 * operator's name or false.
 */
export type DashboardAuth =
  | { user: string | undefined; password: string | undefined }
  // Taken from a method, the type lets the function ask for Express's or Fastify's request.
  | {
      method(
        request: Pick<RateLimitRequest, 'headers' | 'method' | 'url'>,
      ): MaybePromise<string | false | null | undefined>;
    }['method'];

/** Options of `RateLimiterDashboardModule.forRoot`. */
export interface RateLimiterDashboardOptions {
  /** Where it is served, such as `'/rate-limits'`. The app's global prefix is not added. */
  path: string;
  auth: DashboardAuth;
  /** Lets operators look, but change nothing. */
  readOnly?: boolean | string;
}

/** Options of `RateLimiterDashboardModule.forRootAsync`. */
export interface RateLimiterDashboardAsyncOptions {
  imports?: ModuleMetadata['imports'];
  inject?: FactoryProvider['inject'];
  useFactory: (...dependencies: never[]) => MaybePromise<RateLimiterDashboardOptions>;
}

export type Credentials = Record<'user' | 'password', string>;
export type Auth = Credentials | ((request: unknown) => unknown);

const READERS = {
  auth: readAuth,
  path: readPath,
  readOnly: readFlag,
} satisfies Readers<RateLimiterDashboardOptions>;

export type DashboardSettings = ReturnType<typeof readDashboardOptions>;

export function readDashboardOptions(value: unknown) {
  return within('RateLimiterDashboardModule', () => {
    const { path, auth, readOnly = false } = readFields(value ?? {}, READERS, 'auth', 'path');
    return { path, auth, readOnly };
  });
}

/** With one slash before it, and none after. */
function readPath(value: unknown): string {
  const parts = typeof value === 'string' ? value.trim().split('/').filter(Boolean) : [];
  const isPlain = parts.every((part) => /^[\w.~-]+$/.test(part) && !/^\.+$/.test(part));
  if (parts.length > 0 && isPlain) return `/${parts.join('/')}`;
  throw expected('a path of letters, digits, "-" and "_", such as "/rate-limits"', value);
}

// No message quotes a value, which may be the password.
function readAuth(value: unknown): Auth {
  if (typeof value === 'function') return value as Auth;
  if (!isObject(value)) {
    throw new SettingError(
      'the dashboard can lift bans, so it needs { user, password }, or a function that gives the ' +
        "operator's name for a request.",
    );
  }
  const credentials = readFields(value, { user: readText, password: readText }, 'user', 'password');
  if (credentials.user.includes(':')) {
    throw new SettingError('user: HTTP Basic allows no ":" in it.');
  }
  return credentials;
}

/** A secret that is read from a file often ends in a line break, which nobody could type. */
function readText(value: unknown): string {
  if (typeof value === 'string' && value.trim() !== '') return value.replace(/[\r\n]+$/, '');
  if (value != null && typeof value !== 'string') throw new SettingError('it must be text.');
  throw new SettingError('it is empty. If it comes from the environment, set that variable.');
}
