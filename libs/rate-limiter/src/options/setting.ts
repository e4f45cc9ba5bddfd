/** A setting that can't be used. Its message says where it is, what is wrong and how to fix it. */
export class SettingError extends Error {
  override readonly name = 'RateLimiterSettingError';
}

/** The largest count of any limit. The arithmetic is exact up to here. */
export const MAX_COUNT = 1e12;

/** Runs `read`, and puts `place` in front of any complaint about a setting. */
export function within<T>(place: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    if (error instanceof SettingError) throw new SettingError(`${place}: ${error.message}`);
    throw error;
  }
}

/** A value as a message may quote it: short, and on one line. */
export function show(value: unknown): string {
  if (typeof value === 'string') {
    return JSON.stringify(value.length > 120 ? `${value.slice(0, 120)}…` : value);
  }
  if (typeof value === 'function') return 'a function';
  if (Array.isArray(value)) return value.length === 0 ? 'an empty list' : 'a list';
  return isObject(value) ? 'an object' : String(value);
}

export function expected(what: string, value: unknown): SettingError {
  return new SettingError(`expected ${what}, but got ${show(value)}.`);
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Also one from another realm, as in a test runner. */
export function isDate(value: unknown): value is Date {
  return typeof value === 'object' && Object.prototype.toString.call(value) === '[object Date]';
}

/** Whether a value is absent, as a database row or an env file says so. */
export function isBlank(value: unknown): boolean {
  return value == null || (typeof value === 'string' && value.trim() === '');
}

/** Reads a field that may be absent, or null as in a database row. */
export function optional<T>(
  source: Record<string, unknown>,
  field: string,
  read: (value: unknown) => T,
): T | undefined {
  return source[field] == null ? undefined : required(source, field, read);
}

export function required<T>(
  source: Record<string, unknown>,
  field: string,
  read: (value: unknown) => T,
): T {
  return within(field, () => read(source[field]));
}

/** Reads an options object, and refuses fields that nothing would read. */
export function readOptions(value: unknown, known: readonly string[]): Record<string, unknown> {
  if (!isObject(value)) throw expected(`an object with some of ${known.join(', ')}`, value);
  for (const field in value) {
    if (!known.includes(field) && value[field] !== null) {
      throw new SettingError(`unknown option ${show(field)}. The options are ${known.join(', ')}.`);
    }
  }
  return value;
}

/** A reader for each option of the type `T`, and for nothing else. */
export type Readers<T> = { [Field in keyof Required<T>]: (value: unknown) => unknown };

type Read<Table extends Readers<Table>> = { [Field in keyof Table]: ReturnType<Table[Field]> };

/** Reads an options object by a table of readers. All but the `needed` options may be absent. */
export function readFields<Table extends Readers<Table>, Needed extends keyof Table = never>(
  value: unknown,
  readers: Table,
  ...needed: Needed[]
): Partial<Read<Table>> & Pick<Read<Table>, Needed> {
  const source = readOptions(value, Object.keys(readers));
  const fields: Record<string, unknown> = {};
  for (const [field, read] of Object.entries<(value: unknown) => unknown>(readers)) {
    if (source[field] != null || needed.includes(field as Needed)) {
      fields[field] = required(source, field, read);
    }
  }
  return fields as Read<Table>;
}

/** The reader of an option that is checked elsewhere. */
export function asGiven(value: unknown): unknown {
  return value;
}

const DIGITS = /^(\d{1,16}|\d{1,3}([,_ ]\d{3}){1,5})$/;

/** Reads a whole number, also as the environment or a database gives it: as text, or a `bigint`. */
export function readCount(value: unknown, min = 0, max = MAX_COUNT): number {
  const isDigits = typeof value === 'string' && DIGITS.test(value.trim());
  const given = typeof value === 'bigint' ? Number(value) : value;
  const count = isDigits ? Number(value.replace(/\D/g, '')) : given;
  if (typeof count === 'number' && Number.isInteger(count) && count >= min && count <= max) {
    return count;
  }
  throw expected(`a whole number from ${min} to ${max.toLocaleString('en-US')}`, value);
}

export function readFlag(value: unknown): boolean {
  const text = (typeof value === 'string' ? value : show(value)).trim().toLowerCase();
  if (['true', '1', 'yes', 'on'].includes(text)) return true;
  if (['false', '0', 'no', 'off'].includes(text)) return false;
  throw expected('true or false', value);
}

/** A reader for one of `choices`, whatever the case and the spaces, dashes or underscores. */
export function oneOf<const T extends string>(...choices: T[]): (value: unknown) => T {
  const simplify = (text: string) => text.replace(/[\s_-]/g, '').toLowerCase();
  const bySimpleName = new Map(choices.map((choice) => [simplify(choice), choice]));
  return (value) => {
    const choice = typeof value === 'string' ? bySimpleName.get(simplify(value)) : undefined;
    if (choice === undefined) throw expected(`one of ${choices.map(show).join(', ')}`, value);
    return choice;
  };
}

export function readFunction<F>(value: unknown): F {
  if (typeof value !== 'function') throw expected('a function', value);
  return value as F;
}

export function readName(value: unknown): string {
  if (typeof value === 'string' && value.trim() !== '' && value.length <= 100) return value;
  throw expected('a name of 1 to 100 characters', value);
}
