import { ownCopy } from '../../options/recent.js';
import { expected } from '../../options/setting.js';
import { isPromise } from '../maybe-promise.js';
import type { Identity } from './identity.js';
import type { Policy } from './policy.js';

const MAX_LABEL = 100;

/** Text for an operator, cut to size. Undefined if there is none. */
export function readLabel(value: unknown): string | undefined {
  if (value == null || value === '') return undefined;
  if (typeof value === 'number' || typeof value === 'bigint') return String(value);
  if (typeof value === 'string') {
    return ownCopy(value.length > MAX_LABEL ? `${value.slice(0, MAX_LABEL - 1)}…` : value);
  }
  // Nobody awaits this promise, and an unhandled rejection would end the process.
  if (isPromise(value)) value.then(undefined, () => {});
  throw expected('text, and not a promise', value);
}

/** The key, if it is an id that `byUser()` finds by itself, and the policy has no `label` to show instead. */
export function plainUserId({ key: rule, label }: Policy, identity: Identity): string | undefined {
  const isFound = typeof rule !== 'function' && rule.by === 'user' && !rule.getId && !label;
  const { kind, key, isStored } = identity;
  return isFound && kind === 'identity' && !isStored && !Array.isArray(key)
    ? readLabel(key)
    : undefined;
}
