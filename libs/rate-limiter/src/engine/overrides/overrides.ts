import { escapeName } from '../../limits/limit-names.js';
import { readFields } from '../../options/setting.js';
import type { ReplicatedMap, MapOptions, WriteResult } from '../replicated-map.js';
import type { Clock } from '../clock.js';
import type { KnownKey } from '../policy/identity.js';
import { keyIdOf, keyWithId } from '../policy/key-id.js';
import { Channel } from '../report/events.js';
import { CHANGE_READERS, type Override, type StoredOverride } from './override.js';
import { PolicyOverrides } from './policy-overrides.js';

export const OVERRIDES_MAP: MapOptions = {
  name: 'overrides',
  max: 20_000,
  whenFull: 'refuse',
  isFollowed: true,
};

/** An override with what it is for. */
export interface Listed {
  readonly policy: string;
  readonly keyId: string | undefined;
  readonly fields: Omit<Override, 'expiresAt'>;
  readonly endsInMs: number;
}

/** An app's overrides: follows the store's replicated map, and hands each entry to its `PolicyOverrides`. */
export class Overrides {
  /** Emits once for all the overrides that come or go in one turn of the event loop. */
  readonly changes = new Channel<void>();
  /** Set by the dashboard, whose import is the consent to keep plain user ids in the store. */
  showsUserIds = false;
  private readonly byPolicy = new Map<string, PolicyOverrides>();
  /** For each override in force, what takes it out again. */
  private readonly inForce = new Map<string, Record<'remove' | 'cancelTimer', () => void>>();
  private readonly stopListening: () => void;
  private isTelling = false;

  constructor(
    private readonly map: ReplicatedMap<StoredOverride>,
    private readonly clock: Clock,
  ) {
    for (const [id] of map.entries()) this.update(id);
    this.stopListening = map.changes.listen((id) => this.update(id));
  }

  of(policy: string): PolicyOverrides {
    let overrides = this.byPolicy.get(policy);
    if (!overrides) this.byPolicy.set(policy, (overrides = new PolicyOverrides(this.clock)));
    return overrides;
  }

  /** Replaces any override of that key, or of the whole policy. */
  put(
    policy: string,
    key: KnownKey | undefined,
    fields: Omit<Override, 'expiresAt'>,
    forMs: number,
  ): Promise<WriteResult> {
    const keyId = key && keyIdOf(key.kind, key.key);
    const written = this.map.put(idOf(policy, keyId), { policy, key: keyId, ...fields }, forMs);
    // The map has only the key's id, from which this process could not get back to the key.
    if (key) this.of(policy).recognise(key);
    return written;
  }

  clear(policy: string, keyId: string | undefined): Promise<WriteResult> {
    return this.map.put(idOf(policy, keyId), undefined);
  }

  /** Fetches the latest, if the store can be reached. */
  async refresh(): Promise<void> {
    await this.map.refresh();
  }

  get(policy: string, keyId: string | undefined): Listed | undefined {
    return this.listed(idOf(policy, keyId));
  }

  /** How many of a policy's overrides are in force: those of keys, and the one for all. */
  countOf(policy: string): number {
    return this.of(policy).keyCount + Number(this.inForce.has(idOf(policy, undefined)));
  }

  get size(): number {
    return this.inForce.size;
  }

  /** The latest, oldest first. */
  list(most = Infinity): Listed[] {
    return [...this.inForce.keys()].slice(-most).flatMap((id) => this.listed(id) ?? []);
  }

  close(): void {
    this.stopListening();
    for (const { cancelTimer } of this.inForce.values()) cancelTimer();
  }

  private listed(id: string): Listed | undefined {
    const entry = this.map.get(id);
    if (!entry || !this.inForce.has(id)) return undefined;
    const { policy, key: keyId, ...fields } = entry.value;
    return { policy, keyId, fields, endsInMs: entry.endsAt - this.clock.now() };
  }

  private update(id: string): void {
    const before = this.inForce.get(id);
    const entry = this.map.get(id);
    const override = entry && understand(entry.value);
    before?.cancelTimer();
    this.inForce.delete(id);
    if (override) {
      const { policy, key, change } = override;
      const { endsAt } = entry;
      this.of(policy).set(key, { ...change, endsAt });
      this.inForce.set(id, {
        remove: () => this.of(policy).set(key, undefined),
        cancelTimer: this.clock.schedule(endsAt - this.clock.now(), () => this.update(id)),
      });
    } else before?.remove();
    if (this.isTelling) return;
    this.isTelling = true;
    setImmediate(() => {
      this.isTelling = false;
      this.changes.emit();
    });
  }
}

function idOf(policy: string, keyId: string | undefined): string {
  return `${escapeName(policy)}:${keyId ?? '*'}`;
}

/** An entry that something else has put in the store must harm no call. */
function understand(stored: StoredOverride) {
  try {
    const { policy, key: keyId, counts, scale, shadow } = stored;
    const key = keyId === undefined ? undefined : keyWithId(keyId);
    if (keyId !== undefined && !key) return undefined;
    return { policy, key, change: readFields({ counts, scale, shadow }, CHANGE_READERS) };
  } catch {
    return undefined;
  }
}
