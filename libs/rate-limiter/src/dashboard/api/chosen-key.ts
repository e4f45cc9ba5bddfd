import type { Limiter } from '../../engine/admission/limiter.js';
import { normaliseAddress } from '../../engine/policy/address.js';
import { DIGEST_LENGTH, storedKey } from '../../engine/policy/identity.js';
import { isAlias, keyIdOf, keyWithId, shortNameOf } from '../../engine/policy/key-id.js';
import type { Key } from '../../engine/policy/keys.js';
import { plainUserId } from '../../engine/policy/label.js';
import { isKeyedBy } from '../../engine/policy/policy.js';
import { isObject, SettingError, show } from '../../options/setting.js';
import type { Scene } from './scene.js';

/** A key that an operator has picked or typed. */
export interface ChosenKey {
  /** As a limiter takes it. */
  readonly key: Key;
  readonly id: string;
  /** Undefined if it has none but its address or digest. What was typed may be a secret. */
  readonly label: string | undefined;
  readonly name: string;
  /** Whether the policy's functions can't be told the key, as it was picked and is long or not known here. */
  readonly isDigest: boolean;
  /** Whether this process has only the key's digest. In an outage, a change by digest affects no caller. */
  readonly isAlias: boolean;
  /** Whether the store can find its counts. Only Redis can by a digest. */
  readonly isFindable: boolean;
}

const MAX_PARTS = 16;
const SHORT_DIGEST = /^#[\w-]{8}$/;

export const NOT_FINDABLE =
  'This key is no longer on a list, so only its digest is known. Type the key.';

export function namesKey(choice: Record<string, unknown>): boolean {
  return ['id', 'key', 'ip'].some((field) => field in choice);
}

export function chooseKey(limiter: Limiter, choice: unknown, scene: Scene): ChosenKey {
  const { policy } = limiter;
  const key = readChoice(limiter, isObject(choice) ? choice : {}, scene);
  const { identity } = limiter.toolCallFor(key);
  const stored = storedKey(identity);
  const id = keyIdOf(identity.kind, stored);
  const label = scene.labelOf(policy.name, id) ?? plainUserId(policy, identity);
  const isDigest = identity.isStored === true && stored.length === DIGEST_LENGTH;
  const isFindable = !isAlias(stored) || scene.store === 'redis';
  return {
    key,
    id,
    label,
    name: label ?? scene.nameOf(id),
    isDigest,
    isAlias: isAlias(stored),
    isFindable,
  };
}

function readChoice(limiter: Limiter, choice: Record<string, unknown>, scene: Scene): Key {
  const { policy } = limiter;
  const { id, key, ip } = choice;
  if (isKeyedBy(policy, 'shared')) return undefined;
  if ([id, key, ip].filter((given) => given !== undefined).length !== 1) {
    throw new SettingError('say which key is meant, by one of "id", "key" and "ip".');
  }
  // An IPv6 key may be pasted as the page shows it.
  const withoutPrefix = (text: string) => {
    const bare = text.slice(0, -scene.prefix.length);
    return text.endsWith(scene.prefix) && bare.includes(':') && normaliseAddress(bare)
      ? bare
      : text;
  };
  if (ip !== undefined) {
    const address = typeof ip === 'string' && normaliseAddress(withoutPrefix(ip));
    if (address) return { ip: address };
    throw new SettingError(`${show(ip)} is not an IP address.`);
  }
  const isText = (part: unknown) => typeof part === 'string' || typeof part === 'number';
  const parts: unknown[] = [key].flat();
  if (key !== undefined && !(parts.every(isText) && parts.join('').trim())) {
    throw new SettingError('Type a key, or a list of its parts such as ["ada", "192.0.2.1"].');
  }
  if (typeof key === 'string' && SHORT_DIGEST.test(key)) {
    const listed = scene.idsOf(policy.name).find((each) => shortNameOf(each) === key);
    if (listed) return readChoice(limiter, { id: listed }, scene);
    throw new SettingError(
      'No key with that digest is on a list. Follow its link in the log, or type the key.',
    );
  }
  if (typeof key === 'string' && isKeyedBy(policy, 'address')) return withoutPrefix(key);
  if (typeof key === 'string' && typeof policy.key === 'function') {
    return asListed(key, limiter, scene);
  }
  if (key !== undefined) return key;
  const known = typeof id === 'string' ? keyWithId(id) : undefined;
  if (!known || known.kind === 'shared') throw new SettingError('This link names no key.');
  return scene.recognise(policy.name, id as string, known);
}

/** A log line has a list key as `ada:192.0.2.1`. If the parts make a key that is on a list, that one is meant. */
function asListed(text: string, limiter: Limiter, scene: Scene): Key {
  const parts = text.split(':', MAX_PARTS);
  const pairs = parts.slice(1).map((_, at) => {
    const first = parts.slice(0, at + 1).join(':');
    return [first, text.slice(first.length + 1)];
  });
  const listed = scene.idsOf(limiter.policy.name);
  const isListed = (key: string | string[]) =>
    listed.includes(keyIdOf('identity', storedKey({ kind: 'identity', key })));
  return [text, ...pairs, parts].find(isListed) ?? text;
}
