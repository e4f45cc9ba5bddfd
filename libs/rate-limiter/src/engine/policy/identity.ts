import { hash } from 'node:crypto';
import { escapeName } from '../../limits/limit-names.js';
import { isObject, SettingError } from '../../options/setting.js';
import type { Scope } from '../store.js';
import { normaliseAddress } from './address.js';
import { readKey } from './keys.js';

/** Who is counted: the kind of key, and the key as a policy's functions may see it. */
export interface Identity {
  readonly kind: Scope['kind'];
  readonly key: string | string[];
  /** Set if the key is what stores get already. */
  readonly isStored?: true;
}

/** A key as stores get it. A limiter takes one in place of the key that it was made from. */
export class KnownKey implements Identity {
  readonly isStored = true;

  constructor(
    readonly kind: Scope['kind'],
    readonly key: string,
  ) {}
}

export const EVERYONE: Identity = { kind: 'shared', key: '' };

export type Scopes = Record<Scope['kind'], Scope>;

export const KIND_CODES = { address: 'ip', identity: 'id', shared: 'all' };

/** Each kind of key has a scope of its own, so no identity can pass for an address. */
export function scopesOf(policy: string, route?: string): Scopes {
  const base = route ? `${escapeName(policy)}/${escapeName(route)}` : escapeName(policy);
  const scopeOf = (kind: Scope['kind']) => ({ id: `${base}:${KIND_CODES[kind]}`, kind });
  return { address: scopeOf('address'), identity: scopeOf('identity'), shared: scopeOf('shared') };
}

/**
 * Who a call with this key is. The address stands in for a missing key, or for the missing first
 * part of a list, which says who is counted. Undefined if there is neither.
 */
export function identify(value: unknown, caller: { ip: string | undefined }): Identity | undefined {
  const key = value === undefined ? undefined : readKey(value);
  const ip = key === undefined || (Array.isArray(key) && key[0] === '') ? caller.ip : undefined;
  if (ip === undefined) return key === undefined ? undefined : { kind: 'identity', key };
  return { kind: 'address', key: key === undefined ? ip : [ip, ...key.slice(1)] };
}

/** Splits a limiter's key, which may be or start with `{ ip }`, into that address and the rest. */
export function splitAddress(value: unknown): { address?: string; key: unknown } {
  const [first, ...rest]: unknown[] = Array.isArray(value) ? (value as unknown[]) : [value];
  if (!isObject(first) || !Object.hasOwn(first, 'ip')) return { key: value };
  const address = normaliseAddress(first.ip);
  if (address === undefined) throw new SettingError('the "ip" of the key is not an address.');
  return { address, key: [undefined, ...rest] };
}

export function keyText({ key }: Identity): string {
  return typeof key === 'string' ? key : key.join(':');
}

export const DIGEST_LENGTH = 44;

/** A key of bounded size. Only digests have their length, so no short key can equal one. */
export function storedKey(identity: Identity): string {
  const { key } = identity;
  if (typeof key === 'string' && (key.length < DIGEST_LENGTH || identity.isStored)) return key;
  return hash('sha256', JSON.stringify(key), 'base64');
}
