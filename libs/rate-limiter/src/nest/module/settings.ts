import {
  DEFAULT_READERS,
  POLICY_READERS,
  readBodyType,
  withDefaults,
} from '../../engine/policy/compile-policy.js';
import type { ContextFunction } from '../../engine/policy/policy.js';
import type { RateLimitStore } from '../../engine/store.js';
import { refuseForeignRate } from '../../limits/foreign-rates.js';
import {
  asGiven,
  expected,
  isObject,
  readCount,
  readFields,
  readFlag,
  readFunction,
  readOptions,
  SettingError,
  within,
  type Readers,
} from '../../options/setting.js';
import { readRanges, readTrust } from '../../transports/http/address-ranges.js';
import { readHeaderName } from '../../transports/http/forwarding-headers.js';
import type { OnDecision } from './on-decision.js';
import type { RateLimiterOptions, RateLimiterOverrides, RateLimitPolicy } from './options.js';
import type { PolicySource, SourceHost } from '../planning/policy-source.js';
import { readRules } from '../planning/rules.js';

const READERS = {
  globalPolicy: asGiven,
  policies: readPolicies,
  imports: refuseImports,
  store: readStore,
  rememberedKeys: (value: unknown) => readCount(value, 1, 10_000_000),
  enabled: readFlag,
  problemDetails: readFlag,
  swagger: (value: unknown) => (isObject(value) ? { type: readBodyType(value) } : readFlag(value)),
  trustedProxies: readTrust,
  clientIpHeader: readHeaderName,
  ipv6Prefix: (value: unknown) => readCount(value, 1, 128),
  exempt: readRanges,
  getUser: readFunction<ContextFunction>,
  onDecision: readFunction<OnDecision>,
  rules: readRules,
  policySource: readFunction<(host: SourceHost) => PolicySource>,
  ...DEFAULT_READERS,
} satisfies Readers<RateLimiterOptions>;

// Fails to compile if a policy option has no reader. The engine can't check this itself, as it
// doesn't import the type that users write.
POLICY_READERS satisfies Readers<RateLimitPolicy>;

const STORE_METHODS = ['acquire', 'peek', 'adjust', 'release', 'block', 'unblock', 'reset'];

/** The module's options, checked. Policies and references to them are checked as they are built. */
export type Settings = ReturnType<typeof readSettings>;

export function readSettings(
  value: unknown,
  { policies = {}, ...overrides }: RateLimiterOverrides,
) {
  return within('RateLimiterModule', () => {
    refuseForeignRate(value, (rate) => `{ globalPolicy: ${rate} }`);
    const given = {
      ...readOptions(value, Object.keys(READERS)),
      ...readOptions(overrides, ['store', 'enabled']),
    };
    // Most often an environment variable that is not set, which must not mean "no limit".
    if ('globalPolicy' in given && given.globalPolicy == null) {
      throw new SettingError(
        `globalPolicy is ${String(given.globalPolicy)}. Give a policy, or [] for none.`,
      );
    }
    const options = readFields(given, READERS);
    const { trustedProxies, clientIpHeader } = options;
    if (clientIpHeader && !trustedProxies) {
      throw new SettingError(
        '"clientIpHeader" needs "trustedProxies", as any caller can send that header. Give the ' +
          'address ranges of the proxy that sets it, or 1 if nothing else can reach the app.',
      );
    }
    return {
      globalPolicy: options.globalPolicy ?? [],
      policies: options.policies ?? {},
      policyOverrides: new Map(Object.entries(policies)),
      rules: options.rules ?? [],
      policySource: options.policySource,
      store: options.store,
      rememberedKeys: options.rememberedKeys ?? 100_000,
      enabled: options.enabled ?? true,
      problemDetails: options.problemDetails ?? false,
      swagger: options.swagger !== false,
      trustedProxies,
      clientIpHeader,
      ipv6Prefix: options.ipv6Prefix ?? 56,
      isExempt: options.exempt,
      getUser: options.getUser,
      onDecision: options.onDecision,
      defaults: withDefaults({
        ...options,
        bodyType: isObject(options.swagger) ? options.swagger.type : undefined,
      }),
    };
  });
}

export function readPolicies(value: unknown): Record<string, unknown> {
  if (isObject(value) && !(value instanceof Map)) return value;
  throw expected("a plain object of policies by name, such as { api: '100/minute' }", value);
}

function refuseImports(): never {
  throw new SettingError("it comes too late in a factory's result. Put it beside useFactory.");
}

function readStore(value: unknown): RateLimitStore {
  if (
    isObject(value) &&
    value.clock &&
    STORE_METHODS.every((method) => typeof value[method] === 'function')
  ) {
    return value as unknown as RateLimitStore;
  }
  throw expected('a store, such as new RedisStore({ url })', value);
}
