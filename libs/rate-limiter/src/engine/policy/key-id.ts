import { hash } from 'node:crypto';
import { isIP } from 'node:net';
import type { Scope } from '../store.js';
import { DIGEST_LENGTH, KIND_CODES, KnownKey } from './identity.js';

// A key's id names it to other processes and to operators, and gives no secret away. It is a kind
// and then an address, or else a digest and a hint: `ip:192.0.2.1`, `id:ClBQCyo0Nf50cod-si1I1H.221360`.

const SECRET_ID = /^[\w-]{22}\.[\da-f]{6}$/;
/** Pads a secret key's id to the length of a stored digest, in which it never occurs. */
const PAD = '#';

/** Whether a key, as stores get it, may be kept and shown as it is. */
export function isPublic(kind: Scope['kind'], key: string): boolean {
  return kind === 'shared' || (kind === 'address' && isIP(key) !== 0);
}

/** Whether this text stands for a secret key of which this process has only the id. */
export function isAlias(key: string): boolean {
  return key.length === DIGEST_LENGTH && key.startsWith(PAD);
}

/** What Redis gets of a secret key. */
export function digestOf(key: string): string {
  if (isAlias(key)) return key.slice(-29, -7);
  // As JSON, lone surrogates stay distinct; as UTF-8 they would not.
  return hash('sha256', JSON.stringify(key), 'base64url').slice(0, 22);
}

/** 24 bits of FNV-1a. They tell nearly any two keys apart, for a twentieth of a digest's time. */
export function hintOf(key: string): number {
  if (isAlias(key)) return parseInt(key.slice(-6), 16);
  let hint = 0x811c9dc5;
  for (let at = 0; at < key.length; at++) hint = Math.imul(hint ^ key.charCodeAt(at), 0x01000193);
  return (hint ^ (hint >>> 24)) & 0xffffff;
}

export function keyIdOf(kind: Scope['kind'], key: string): string {
  if (isPublic(kind, key)) return `${KIND_CODES[kind]}:${key}`;
  return `${KIND_CODES[kind]}:${digestOf(key)}.${hintOf(key).toString(16).padStart(6, '0')}`;
}

/** The key that an id names, or an alias for it. Undefined if it is no id. */
export function keyWithId(id: string): KnownKey | undefined {
  const kinds = Object.keys(KIND_CODES) as Scope['kind'][];
  const kind = kinds.find((each) => id.startsWith(`${KIND_CODES[each]}:`));
  const rest = id.slice(id.indexOf(':') + 1);
  if (!kind || (kind === 'shared' && rest !== '')) return undefined;
  if (isPublic(kind, rest)) return new KnownKey(kind, rest);
  return SECRET_ID.test(rest) ? new KnownKey(kind, rest.padStart(DIGEST_LENGTH, PAD)) : undefined;
}

/** What is shown of a key that has no label: its address, or the start of its digest. */
export function shortNameOf(id: string): string {
  const rest = id.slice(id.indexOf(':') + 1);
  return SECRET_ID.test(rest) ? `#${rest.slice(0, 8)}` : rest || 'everyone';
}
