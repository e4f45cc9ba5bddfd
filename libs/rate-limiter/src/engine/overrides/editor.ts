import { SettingError, within } from '../../options/setting.js';
import type { Clock } from '../clock.js';
import type { AppliedPolicy } from '../policy/applied-policy.js';
import { KnownKey, storedKey, type Identity } from '../policy/identity.js';
import { keyIdOf, shortNameOf } from '../policy/key-id.js';
import type { Key } from '../policy/keys.js';
import { plainUserId } from '../policy/label.js';
import { isKeyedBy, type Policy } from '../policy/policy.js';
import { readOverride, type Override, type OverrideOptions } from './override.js';
import { OVERRIDES_MAP, type Overrides } from './overrides.js';

export type Shown = Pick<Override, 'label' | 'by'>;

/** The id of the key of each override that has been listed. */
const listedKeys = new WeakMap<object, string | undefined>();

/** A limiter's `override`, `overrides` and `clearOverride`. */
export class OverrideEditor {
  private readonly policy: Policy;

  constructor(
    private readonly overrides: Overrides,
    private readonly uses: readonly AppliedPolicy[],
    private readonly identify: (key: Key) => Identity,
    private readonly clock: Clock,
  ) {
    this.policy = uses[0]!.policy;
  }

  async put(options: OverrideOptions, shown?: Shown) {
    const { policy, overrides } = this;
    const place = `${policy.place}: override`;
    const { fields, forMs } = within(place, () => readOverride(options, this.limitNames()));
    const identity = this.identityOf(options.key);
    const key = identity && new KnownKey(identity.kind, storedKey(identity));
    const label = identity && overrides.showsUserIds ? plainUserId(policy, identity) : undefined;
    const posted = await overrides.put(policy.name, key, { ...fields, label, ...shown }, forMs);
    if (posted !== 'full') return { stored: posted === 'stored' };
    throw new SettingError(
      `${place}: the store has ${OVERRIDES_MAP.max.toLocaleString('en-US')} overrides already. ` +
        'End some, or give lasting limits by a "limits" function.',
    );
  }

  async list(): Promise<Override[]> {
    await this.overrides.refresh();
    const own = this.overrides.list().filter(({ policy }) => policy === this.policy.name);
    return own.map(({ keyId, fields, endsInMs }) => {
      const label = keyId && (fields.label ?? shortNameOf(keyId));
      // A copy, with no member that is undefined, as it would come from any store.
      const override = JSON.parse(JSON.stringify({ ...fields, label })) as Override;
      override.expiresAt = new Date(this.clock.wallTime() + endsInMs);
      listedKeys.set(override, keyId);
      return override;
    });
  }

  async clear(key: Key) {
    const identity = listedKeys.has(key as object) ? undefined : this.identityOf(key);
    const id = identity
      ? keyIdOf(identity.kind, storedKey(identity))
      : listedKeys.get(key as object);
    return { stored: (await this.overrides.clear(this.policy.name, id)) === 'stored' };
  }

  /** Undefined for all keys. */
  private identityOf(key: Key): Identity | undefined {
    return key === undefined || isKeyedBy(this.policy, 'shared') ? undefined : this.identify(key);
  }

  /** Undefined if a function makes any of the limits. */
  private limitNames(): string[] | undefined {
    const names = new Set<string>();
    for (const { limits } of this.uses) {
      if (typeof limits === 'function') return undefined;
      for (const { name } of limits.all) names.add(name);
    }
    return [...names];
  }
}
