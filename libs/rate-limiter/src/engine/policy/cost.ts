import { roundUp } from '../../limits/exact-math.js';
import type { LimitSet } from '../../limits/limit-set.js';
import type { Limit } from '../../limits/limit.js';
import {
  expected,
  isObject,
  readCount,
  SettingError,
  show,
  within,
} from '../../options/setting.js';

/** What a call costs: one amount for every weighted limit, or one for each `unit`. */
export type Cost = number | Units;

/** An amount for each unit, such as `{ input: 10, output: 200 }`. Members that no limit has are ignored. */
export type Units = object;

interface Adviser {
  advise(message: string): void;
}

/**
 * The cost with the largest amount, with each of its units raised to the other cost's if that is higher.
 * So `{ input: 90, output: 0 }` and `{ input: 1, output: 40 }` come to 90 and 40.
 */
export function higherCost(one: Cost, other: Cost): Cost {
  const largest = (cost: Cost) => {
    const amounts: unknown[] = typeof cost === 'number' ? [cost] : Object.values(cost);
    return Math.max(...amounts.map((amount) => Number(amount) || 0));
  };
  const [higher, lower] = largest(other) > largest(one) ? [other, one] : [one, other];
  if (typeof higher === 'number') return higher;
  return Object.entries(higher).reduce((raised, [unit, amount]) => {
    const rival: unknown = typeof lower === 'number' ? lower : Reflect.get(lower, unit);
    return Number(rival) > Number(amount) ? { ...raised, [unit]: rival } : raised;
  }, higher);
}

/** An object that stands for a number, as a decimal from a database does, is none. */
export function isByUnit(cost: unknown): cost is Record<string, unknown> {
  if (!isObject(cost)) return false;
  const toText: unknown = Reflect.get(cost, 'toString');
  return typeof toText !== 'function' || toText.call(cost) === '[object Object]';
}

/** Whether a limit is charged such a cost, or else 1. */
export function isPriced({ weighted, unit }: Limit, cost: Cost): boolean {
  return typeof cost === 'number' ? weighted : unit !== undefined;
}

/** Reads costs as users give them, for one setting of one policy. */
export class CostReader {
  constructor(
    private readonly place: string,
    private readonly reporter?: Adviser,
    private readonly max = Number.MAX_SAFE_INTEGER,
  ) {}

  /** The members of a cost by unit are read when a limit asks for them. */
  read(cost: unknown): Cost {
    return isByUnit(cost) ? cost : this.permits(cost, this.place);
  }

  /** What a call of this cost takes from each limit. */
  amountsOf(limits: LimitSet, cost: Cost): readonly number[] {
    if (typeof cost === 'number') return limits.amountsFor(cost);
    return limits.all.map(({ unit }) => this.amountOf(cost, unit));
  }

  /** What it takes from a weighted limit. */
  amountOf(cost: Cost, unit: string | undefined): number {
    if (typeof cost === 'number') return cost;
    if (unit === undefined) return 1;
    const amount = this.member(cost, unit);
    if (amount !== undefined) return amount;
    throw new SettingError(
      `${this.place}: a limit counts the unit ${show(unit)}, which this cost lacks. Add it, even if it is 0.`,
    );
  }

  member(cost: Units, unit: string): number | undefined {
    const amount: unknown = Reflect.get(cost, unit);
    if (amount == null) return undefined;
    return this.isWhole(amount) ? amount : this.permits(amount, `${this.place}: ${show(unit)}`);
  }

  private isWhole(amount: unknown): amount is number {
    return Number.isInteger(amount) && (amount as number) >= 0 && (amount as number) <= this.max;
  }

  /** Permits are whole, so an amount is rounded up. `place` names it if that distorts it badly. */
  private permits(given: unknown, place: string): number {
    if (this.isWhole(given)) return given;
    const amount = within(place, () => readAmount(given, this.max));
    if (amount > 0 && amount < 1) {
      this.reporter?.advise(
        `${place}: an amount below 1 is charged as 1, so the unit is too large. Count in a ` +
          'smaller one, such as cents for dollars.',
      );
    }
    return Number.isInteger(amount) ? amount : roundUp(amount);
  }
}

/** Checks an amount as a user gave it. It may have a fraction, as a price or an estimate has. */
export function readAmount(value: unknown, max = Number.MAX_SAFE_INTEGER): number {
  const isNumeric =
    typeof value === 'bigint' || (typeof value === 'string' && /^\s*\d*\.\d+\s*$/.test(value));
  const amount = isNumeric ? Number(value) : value;
  if (typeof amount === 'string') return readCount(amount, 0, max);
  if (typeof amount === 'number' && amount >= 0 && amount <= max) return amount;
  throw expected(`a number from 0 to ${max.toLocaleString('en-US')}`, value);
}
