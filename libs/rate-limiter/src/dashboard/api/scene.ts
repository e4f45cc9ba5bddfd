import type { Listed } from '../../engine/overrides/overrides.js';
import { KnownKey, storedKey } from '../../engine/policy/identity.js';
import { isAlias, keyIdOf, shortNameOf } from '../../engine/policy/key-id.js';
import type { Policy } from '../../engine/policy/policy.js';
import type { AppState } from '../../nest/module/app-state.js';
import { MemoryStore } from '../../stores/memory/memory-store.js';
import type { LastHour } from '../traffic/last-hour.js';
import type { Recorder } from '../traffic/recorder.js';
import type { LoggedChange, OverrideView, PolicySummary, StatusView } from './views.js';

/** All that one answer to the page is made from. */
export class Scene {
  constructor(
    private readonly state: AppState,
    private readonly recorder: Recorder,
    readonly hour: LastHour,
    readonly log: LoggedChange[],
  ) {}

  get store(): StatusView['store'] {
    const { enabled, store } = this.state.settings;
    if (!enabled) return 'off';
    if (!store || store instanceof MemoryStore) return 'memory';
    return 'replicatedMap' in store ? 'redis' : 'custom';
  }

  overriddenKeys(policy: string): number {
    return this.state.overrides.of(policy).keyCount;
  }

  /** That of a key, or the one for all. */
  overrideOf(policy: string, id?: string): OverrideView | undefined {
    const listed = this.state.overrides.get(policy, id);
    return listed && this.viewOf(listed);
  }

  /** Whether the calls of a key, or of any key, are in shadow under the overrides in force. */
  shadowOf({ name, shadow }: Policy, id?: string): PolicySummary['shadow'] {
    const inShadow = this.overrideOf(name, id)?.shadow ?? this.overrideOf(name)?.shadow ?? shadow;
    return typeof inShadow === 'function' ? 'sometimes' : inShadow ? 'always' : 'never';
  }

  viewOf({ policy, keyId: id, fields, endsInMs }: Listed): OverrideView {
    const label = id && (this.labelOf(policy, id) ?? this.nameOf(id));
    return { ...fields, policy, id, label, endsInMs };
  }

  /** Those of the keys that are on a list, or have an override. */
  idsOf(policy: string): string[] {
    const overridden = this.state.overrides.list().filter((each) => each.policy === policy);
    return [...this.hour.keysOf(policy).keys(), ...overridden.flatMap(({ keyId }) => keyId ?? [])];
  }

  /** What any process has been given to show of a key. */
  labelOf(policy: string, id: string): string | undefined {
    const seen = this.hour.keysOf(policy).get(id);
    const label = seen?.label ?? this.state.overrides.get(policy, id)?.fields.label;
    const isNamed = (change: LoggedChange) =>
      change.policy === policy && change.id === id && change.label !== this.nameOf(id);
    return label ?? this.log.find(isNamed)?.label;
  }

  /** What is shown of a key with no label. An IPv6 key stands for its network, such as `2001:db8::/56`. */
  nameOf(id: string): string {
    const name = shortNameOf(id);
    return id.startsWith('ip:') && name.includes(':') ? name + this.prefix : name;
  }

  /** Such as `/56`. Empty if each IPv6 address counts alone. */
  get prefix(): string {
    const { ipv6Prefix } = this.state.settings;
    return ipv6Prefix < 128 ? `/${ipv6Prefix}` : '';
  }

  /** The key itself in place of its alias, if this process has it. */
  recognise(policy: string, id: string, key: KnownKey): KnownKey {
    if (!isAlias(key.key)) return key;
    // A user's id is its own label.
    const named = storedKey({ kind: key.kind, key: this.labelOf(policy, id) ?? '' });
    if (keyIdOf(key.kind, named) === id) return new KnownKey(key.kind, named);
    return this.recorder.recognise(id) ?? this.state.overrides.of(policy).recognise(key);
  }
}
