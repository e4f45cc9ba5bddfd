// Turns limits as a user wrote them into the `Limit`s that stores get: `'100/minute'` becomes a sliding window
// with the id `s60000x6`. Each algorithm reads its own options, and this file fills in the rest.
//
// A limit's id names its count in the store. The id has the algorithm, the window and the unit, but no size.
// So a customer who moves from 100 to 500 a minute keeps their usage, while one who moves to an hourly
// limit starts a new count.
import {
  expected,
  isObject,
  MAX_COUNT,
  oneOf,
  required,
  SettingError,
  within,
} from '../options/setting.js';
import { alertLevelsOf } from './alerts.js';
import type { LimitTerms } from './algorithm.js';
import { algorithms } from './algorithms/index.js';
import { readCalendar, type Calendars } from './calendar.js';
import { MAX_WAIT } from './exact-math.js';
import { refuseForeignRate } from './foreign-rates.js';
import { escapeName, nameLimits } from './limit-names.js';
import { LimitSet } from './limit-set.js';
import type { AlgorithmName, Limit } from './limit.js';
import { splitRates } from './rate.js';

const MAX_LIMITS = 32;
/** What a soft limit has room for. The stores' arithmetic is exact up to twice as much. */
const OUT_OF_REACH = 2 ** 52;

/** Where `adaptive` puts, on a limit's definition, the fraction to which the limit is scaled down. */
export const SCALE = Symbol.for('nestjs-sluice:scale');

/** What a call takes from the limits of a unit, or from those of none. */
export type AmountOf = (unit: string | undefined) => number;

type Definition = Record<string, unknown> & { [SCALE]?: number };

const readAlgorithm = oneOf(...(Object.keys(algorithms) as AlgorithmName[]));

/**
 * Checks limits as a user wrote them. A scaled limit becomes two: the full one, which the fleet
 * shares, and a smaller one on the calls of this `process` alone, which keeps room for one call.
 * `ofCall` is given for limits that a function or a call brings, which the next call may not.
 */
export function compileLimits(
  limits: unknown,
  policy: string,
  ofCall?: { amountOf: AmountOf; process: string },
): LimitSet {
  const definitions = toDefinitions(limits);
  if (definitions.length > MAX_LIMITS) {
    throw new SettingError(`a policy takes at most ${MAX_LIMITS} limits.`);
  }
  const { amountOf = () => 1, process = '' } = ofCall ?? {};
  const terms = definitions.map((each) => ({
    ...readTerms(each),
    mayChange: ofCall !== undefined,
  }));
  const full = nameLimits(terms.map(toLimit), policy);
  const shown = full.map((limit, at) => {
    const scale = definitions[at]![SCALE];
    if (scale === undefined || limit.soft) return limit;
    const smaller = toLimit(
      scaleDown(terms[at]!, scale, limit.weighted ? amountOf(limit.unit) : 1),
    );
    return { ...smaller, id: `@${process}.${limit.id}`, name: limit.name, alerts: [] };
  });
  const all = [...shown, ...full.filter((limit, at) => limit !== shown[at])];
  return new LimitSet(all, shown, calendarsOf(all, definitions));
}

/** Reads the anchors and zones of some limits from their definitions, unless none has any. */
export function calendarsOf(all: readonly Limit[], limits: unknown): Calendars | undefined {
  if (!all.some(({ hasCalendar }) => hasCalendar)) return undefined;
  const definitions = toDefinitions(limits);
  return all.map((limit) => {
    if (!limit.hasCalendar) return undefined;
    const definition = definitions[all.findIndex(({ name }) => name === limit.name)]!;
    return within(limit.algorithm, () => readCalendar(limit, definition));
  });
}

/** Spells out bare rates and lists. */
export function toDefinitions(limits: unknown): Definition[] {
  if (Array.isArray(limits)) return Array.from(limits).flatMap(toDefinitions);
  if (typeof limits === 'string') {
    return splitRates(limits).map((rate) => ({ algorithm: 'slidingWindow', rate }));
  }
  if (!isObject(limits)) {
    throw expected('a rate such as "100/minute", a limit or a list of them', limits);
  }
  refuseForeignRate(limits);
  return 'limit' in limits && !('algorithm' in limits)
    ? [{ algorithm: 'slidingWindow', rate: limits }]
    : [limits];
}

type Terms = LimitTerms & { algorithm: AlgorithmName; mayChange?: boolean };

function readTerms(definition: Definition): Terms {
  const algorithm = required(definition, 'algorithm', readAlgorithm);
  return within(algorithm, () => {
    const terms = algorithms[algorithm].read(definition);
    const { count, window, room = count } = terms;
    if (terms.unit !== undefined && terms.weighted === false) {
      throw new SettingError('a limit with a "unit" is charged the cost. Remove weighted: false.');
    }
    if (terms.soft && (algorithms[algorithm].paced || (terms.room !== undefined && count === 0))) {
      throw new SettingError(
        'a bucket that delays calls, or never refills, cannot be "soft". Use a window.',
      );
    }
    if (count > 0 && (room / count) * window.ms > MAX_WAIT) {
      throw new SettingError(
        'at this rate the bucket would take over 100 years to drain. Make it smaller.',
      );
    }
    return { ...terms, algorithm };
  });
}

function scaleDown(terms: Terms, scale: number, amount: number): Terms {
  const scaled = (size: number, least: number) =>
    Math.min(size, Math.max(least, Math.ceil(size * scale)));
  return terms.room === undefined
    ? { ...terms, count: scaled(terms.count, amount) }
    : { ...terms, count: scaled(terms.count, 1), room: scaled(terms.room, amount) };
}

/** All of a limit that follows from its count, and from its room if it is a bucket. */
export function sizesOf(
  count: number,
  room: number,
  { paced, soft }: Pick<Limit, 'paced' | 'soft'>,
) {
  const closed = count === 0 || (room === 0 && !paced);
  // A leaky bucket holds the turn that is running as well as those booked.
  const allowance = closed ? 0 : room + (paced ? 1 : 0);
  return {
    count,
    capacity: soft ? OUT_OF_REACH : allowance,
    allowance,
    maxCharge: soft ? MAX_COUNT : closed ? -1 : Math.max(1, room),
  };
}

function toLimit(terms: Terms): Limit {
  const { algorithm, count, window, room = count, name = '', segments = 0 } = terms;
  const { code, held = false, paced = false } = algorithms[algorithm];
  const { unit, weighted = !held || unit !== undefined, soft = false, alertAt = [] } = terms;
  const { calendar = false, hasCalendar = false, stepped = false } = terms;
  const months = calendar ? window.months : 0;
  const shape = [
    code,
    months ? `${months}mo` : window.ms,
    segments ? `x${segments}` : '',
    calendar ? 'a' : '',
    weighted ? '' : 'u',
    unit === undefined ? '' : `+${escapeName(unit)}`,
  ].join('');
  return {
    algorithm,
    id: name ? `${shape}:${escapeName(name)}` : shape,
    name,
    ...sizesOf(count, room, { paced, soft }),
    window: window.ms,
    soft,
    weighted,
    unit,
    alerts: alertLevelsOf(alertAt, count),
    held,
    paced,
    segments,
    stepped,
    calendar,
    hasCalendar,
    shortestPeriod: calendar && (hasCalendar || terms.mayChange) ? Math.ceil(window.ms / 2) : 0,
    months,
  };
}
