import { compileLimits } from '../../limits/compile-limits.js';
import { parseDuration } from '../../options/duration.js';
import { refuseForeignRate } from '../../limits/foreign-rates.js';
import {
  asGiven,
  expected,
  isObject,
  oneOf,
  optional,
  readCount,
  readFields,
  readFlag,
  readFunction,
  readOptions,
  required,
  SettingError,
  within,
} from '../../options/setting.js';
import { CHECK } from './adaptive.js';
import { isByUnit, readAmount } from './cost.js';
import { byIp, byUser, shared, type KeyRule } from './keys.js';
import {
  MAX_WAITERS,
  placeOf,
  type ContextFunction,
  type HeaderStyle,
  type OwnHeaders,
  type Policy,
  type PolicyDefaults,
  type Price,
  type Queue,
  type StageName,
} from './policy.js';

/** The options that the module sets for all policies, and a policy for itself. */
export const DEFAULT_READERS = {
  onStoreFailure: oneOf('local', 'allow', 'reject'),
  statusCode: (value: unknown) => readCount(value, 400, 599),
  headers: readHeaders,
  onRejected: readFunction<Policy['onRejected']>,
};

/** The options that a policy sets for all its calls, and a decorator for its own. */
export const PRICE_READERS = { cost: readCostSetting, reserve: readCostSetting };

/** What a decorator may give a policy for one handler alone. */
export const HANDLER_READERS = { limits: asGiven, blockFor: orFunction(parseDuration) };

export const POLICY_READERS = {
  ...HANDLER_READERS,
  key: readKeyRule,
  stage: oneOf('beforeAuth', 'afterAuth'),
  ...PRICE_READERS,
  label: readFunction<ContextFunction>,
  skip: readFunction<ContextFunction>,
  queue: readQueue,
  refundIf: readFunction<Policy['refundIf']>,
  onAlert: readFunction<Policy['onAlert']>,
  perRoute: readFlag,
  shadow: orFunction(readFlag),
  description: readDescription,
  swagger: readBodyType,
  ...DEFAULT_READERS,
};
const FIELDS = Object.keys(POLICY_READERS);

const BUILT_IN_DEFAULTS: PolicyDefaults = {
  onStoreFailure: 'local',
  statusCode: 429,
  headers: ['draft-12'],
  ownHeaders: undefined,
  bodyType: undefined,
  onRejected: undefined,
};

export function isClass(value: unknown): value is new (...args: never[]) => object {
  return typeof value === 'function' && /^class\b/.test(Function.prototype.toString.call(value));
}

/** Checks a policy as a user wrote it: limits, an options object, or an instance of a class. */
export function compilePolicy(
  name: string,
  definition: unknown,
  defaults: PolicyDefaults & { perRoute?: boolean },
  override?: unknown,
): Policy {
  return within(placeOf(name), () => {
    const given = {
      ...toOptions(definition),
      ...(override === undefined ? {} : toOptions(override)),
    };
    const limits = required(given, 'limits', (value) => readLimits(value, name));
    const options = readFields(given, POLICY_READERS);
    const { key = byIp(), queue } = options;
    checkLimits(limits, options);
    return {
      name,
      place: placeOf(name),
      limits,
      key,
      stage: stageFor(key, options.stage),
      price: priceOf(options) ?? { cost: 1, isEstimate: false },
      hasPendingCharges: false,
      onAlert: options.onAlert,
      label: options.label,
      skip: options.skip,
      queue,
      blockMs: options.blockFor ?? 0,
      refundIf: options.refundIf,
      perRoute: options.perRoute ?? defaults.perRoute ?? false,
      shadow: options.shadow ?? false,
      description: options.description,
      ...withDefaults({ ...options, bodyType: options.swagger }, defaults),
      statistics: { acquired: 0, rejected: 0, held: 0, queued: 0 },
    };
  });
}

/** Refuses limits that don't go with a policy's other options. */
export function checkLimits(
  limits: Policy['limits'],
  { queue, onAlert }: Partial<Pick<Policy, 'queue' | 'onAlert'>>,
): void {
  if (queue?.limit === Infinity && (typeof limits === 'function' || !limits.isPaced)) {
    throw new SettingError(
      'queue: limit: expected a whole number of calls that may wait. Only a leakyBucket can do ' +
        'without, as it has a "capacity".',
    );
  }
  if (typeof limits === 'function') return;
  if (limits.hasAlerts && !onAlert) {
    throw new SettingError('a limit has "alertAt", but nobody would be told. Add "onAlert".');
  }
}

/** Fills in the options that the module and a policy share. */
export function withDefaults(
  own: Partial<Omit<PolicyDefaults, 'headers'>> & { headers?: HeaderSettings },
  inherited = BUILT_IN_DEFAULTS,
): PolicyDefaults {
  return {
    onStoreFailure: own.onStoreFailure ?? inherited.onStoreFailure,
    statusCode: own.statusCode ?? inherited.statusCode,
    headers: (own.headers ?? inherited).headers,
    ownHeaders: (own.headers ?? inherited).ownHeaders,
    bodyType: own.bodyType ?? inherited.bodyType,
    onRejected: own.onRejected ?? inherited.onRejected,
  };
}

export function priceOf({
  cost,
  reserve,
}: Partial<Record<keyof typeof PRICE_READERS, Price['cost']>>): Price | undefined {
  if (reserve === undefined) return cost === undefined ? undefined : { cost, isEstimate: false };
  if (cost === undefined) return { cost: reserve, isEstimate: true };
  throw new SettingError('"reserve" takes the place of "cost". Keep one.');
}

/** A cost may pass any limit's maximum: it is then `tooCostly`, not a mistake. */
function readCostSetting(value: unknown): Price['cost'] {
  if (typeof value === 'function') return value;
  if (!isByUnit(value)) return readAmount(value);
  for (const unit in value) optional(value, unit, readAmount);
  return { ...value };
}

function toOptions(definition: unknown): Record<string, unknown> {
  if (isClass(definition)) {
    throw new SettingError(
      `Nest has to build ${definition.name}. List it under "policies" of forRoot, forFeature or ` +
        'forRootAsync (beside useFactory, not in its result), and use its name here.',
    );
  }
  if (!isObject(definition) || !('limits' in definition)) refuseForeignRate(definition);
  const isLimit =
    !isObject(definition) ||
    (!('limits' in definition) && ('algorithm' in definition || 'window' in definition));
  if (isLimit) return { limits: definition };

  // An instance of a class has other members too, such as its injected services.
  const prototype = Object.getPrototypeOf(definition) as object | null;
  if (!prototype || !Object.getPrototypeOf(prototype)) readOptions(definition, FIELDS);
  return Object.fromEntries(
    FIELDS.filter((field) => field in definition).map((field) => {
      const member = definition[field];
      if (typeof member !== 'function' || isKeyFactory(member)) return [field, member];
      return [field, Object.assign(member.bind(definition) as object, member)];
    }),
  );
}

function isKeyFactory(value: unknown): boolean {
  return value === byIp || value === byUser || value === shared;
}

export function readLimits(value: unknown, policy: string): Policy['limits'] {
  if (typeof value !== 'function') return compileLimits(value, policy);
  (value as { [CHECK]?: (policy: string) => void })[CHECK]?.(policy);
  return value as ContextFunction;
}

function readKeyRule(value: unknown): Policy['key'] {
  if (typeof value === 'function') {
    if (isKeyFactory(value)) throw new SettingError(`call it: write ${value.name}().`);
    return value as ContextFunction;
  }
  if (!isObject(value) || !['address', 'user', 'shared'].includes(value.by as string)) {
    throw expected('byIp(), byUser(), shared() or a function', value);
  }
  optional(value, 'getId', readFunction);
  return value as KeyRule;
}

function stageFor(key: Policy['key'], stage: StageName | undefined): StageName {
  if (typeof key === 'function') {
    if (stage) return stage;
    throw new SettingError(
      'a policy with a key function must state its "stage": \'afterAuth\' if the key needs the ' +
        "signed-in user, else 'beforeAuth'.",
    );
  }
  if (key.by === 'user' && stage === 'beforeAuth') {
    throw new SettingError(
      "byUser() needs the auth guards to have run. Remove stage: 'beforeAuth'.",
    );
  }
  return stage ?? (key.by === 'address' ? 'beforeAuth' : 'afterAuth');
}

const QUEUE_READERS = {
  limit: (value: unknown) => readCount(value, 0, MAX_WAITERS),
  order: oneOf('oldestFirst', 'newestFirst'),
  maxWait: parseDuration,
  priority: readFunction<ContextFunction>,
  fairBy: readGrouping,
};

function readQueue(value: unknown): Queue | undefined {
  const options = readFields(value, QUEUE_READERS);
  const { limit = Infinity, order = 'oldestFirst', maxWait = 30_000, priority, fairBy } = options;
  return limit > 0 ? { limit, order, maxWaitMs: maxWait, priority, fairBy } : undefined;
}

function readGrouping(value: unknown): ContextFunction {
  if (typeof value === 'function' && !isKeyFactory(value)) return value as ContextFunction;
  throw expected('a function such as ({ user }) => user.tenant', value);
}

type HeaderSettings = Pick<PolicyDefaults, 'headers' | 'ownHeaders'>;

function readHeaders(value: unknown): HeaderSettings {
  const isNone = value === false || (typeof value === 'string' && /^\s*false\s*$/i.test(value));
  const listed: unknown[] = isNone
    ? []
    : typeof value === 'string'
      ? value.split(',')
      : [value].flat();
  const ownHeaders = listed.find((each): each is OwnHeaders => typeof each === 'function');
  const named = listed.filter((each) => !ownHeaders || each !== ownHeaders);
  const styles = new Set<HeaderStyle>(named.map(oneOf('draft-12', 'draft-8', 'x-ratelimit')));
  if (styles.has('draft-12') && styles.has('draft-8')) {
    throw new SettingError('"draft-12" and "draft-8" both write the RateLimit header. Keep one.');
  }
  return { headers: [...styles], ownHeaders };
}

function orFunction<T>(read: (value: unknown) => T): (value: unknown) => T | ContextFunction {
  return (value) => (typeof value === 'function' ? (value as ContextFunction) : read(value));
}

function readDescription(value: unknown): string {
  if (typeof value === 'string' && value.trim() !== '' && value.length <= 2000) return value;
  throw expected('text of 1 to 2,000 characters', value);
}

/** Reads `swagger: { type }`. */
export function readBodyType(value: unknown): unknown {
  return readFields(value, { type: readFunction }, 'type').type;
}
