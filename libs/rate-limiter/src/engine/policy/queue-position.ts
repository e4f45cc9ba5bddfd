import { expected, SettingError } from '../../options/setting.js';
import { identify, storedKey } from './identity.js';

/** Reads what `queue.priority` has returned. A database or a header may give a number as text. */
export function readPriority(value: unknown): number {
  const isNumeric = typeof value === 'bigint' || (typeof value === 'string' && value.trim() !== '');
  const priority = isNumeric ? Number(value) : value;
  if (typeof priority === 'number' && Number.isFinite(priority)) return priority;
  throw expected('a finite number, such as user.paid ? 1 : 0', value);
}

/** Reads what `queue.fairBy` has returned. As with a key, the address stands in for a missing one. */
export function readGroup(value: unknown, caller: { ip: string | undefined }): string {
  const identity = identify(value, caller);
  if (identity) return `${identity.kind}:${storedKey(identity)}`;
  throw new SettingError(
    "it gave no key for a call that has no address. Give such calls one: user?.tenant ?? 'jobs'.",
  );
}
