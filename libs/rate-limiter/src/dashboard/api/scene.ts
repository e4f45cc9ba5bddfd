import type { Listed } from '../../engine/overrides/overrides.js';
import type { KnownKey } from '../../engine/policy/identity.js';
import { isAlias, shortNameOf } from '../../engine/policy/key-id.js';
import type { AppState } from '../../nest/module/app-state.js';
import { MemoryStore } from '../../stores/memory/memory-store.js';
import type { LastHour } from '../traffic/last-hour.js';
import type { Recorder } from '../traffic/recorder.js';
import type { OverrideView, StatusView } from './views.js';

/** All that one answer to the page is made from. */
export class Scene {
  constructor(
    private readonly state: AppState,
    private readonly recorder: Recorder,
    readonly hour: LastHour,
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

  viewOf({ policy, keyId: id, fields, endsInMs }: Listed): OverrideView {
    const label = id && (this.labelOf(policy, id) ?? shortNameOf(id));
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
    return seen?.label ?? this.state.overrides.get(policy, id)?.fields.label;
  }

  /** The key itself in place of its alias, if this process has it. */
  recognise(policy: string, id: string, key: KnownKey): KnownKey {
    if (!isAlias(key.key)) return key;
    return this.recorder.recognise(id) ?? this.state.overrides.of(policy).recognise(key);
  }
}
