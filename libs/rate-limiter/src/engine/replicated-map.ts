import type { Clock } from './clock.js';
import { Channel } from './report/events.js';

const SWEEP_MS = 60_000;

/** What tells one map from another. */
export interface MapOptions {
  /** Part of its keys in Redis. */
  readonly name: string;
  readonly max: number;
  readonly whenFull: 'refuse' | 'dropOldest';
  /** Whether every process keeps its copy up to date. Other maps are read by `refresh`. */
  readonly isFollowed?: boolean;
}

export interface MapEntry<T> {
  readonly value: T;
  /** On the store's clock. */
  readonly endsAt: number;
}

/** `unstored` while only this process has a change. */
export type WriteResult = 'stored' | 'unstored' | 'full';

/**
 * A bounded map of JSON values that expire, which the apps on one store share: overrides, and what
 * the dashboard shows. Reading costs no round trip. This class keeps the map in memory, and `RedisMap` extends it.
 */
export class ReplicatedMap<T> {
  /** The id of each entry that is made, replaced or deleted. An entry that expires emits nothing. */
  readonly changes = new Channel<string>();
  private readonly byId = new Map<string, MapEntry<T>>();
  private sweptAt = 0;

  constructor(
    protected readonly clock: Clock,
    protected readonly options: MapOptions,
    /** False beside a store that has no maps. */
    private readonly isOfStore = true,
  ) {}

  get(id: string): MapEntry<T> | undefined {
    const entry = this.byId.get(id);
    return entry && entry.endsAt > this.clock.now() ? entry : undefined;
  }

  /** The latest change comes last. */
  entries(): [string, MapEntry<T>][] {
    this.sweep();
    return [...this.byId];
  }

  values(): T[] {
    return this.entries().map(([, { value }]) => value);
  }

  /** Keeps a value for so long, or deletes the entry if there is no value. The change holds here at once. */
  put(id: string, value: T | undefined, forMs = 0): Promise<WriteResult> {
    const { max, whenFull } = this.options;
    const needsRoom = value !== undefined && whenFull === 'refuse' && !this.byId.has(id);
    if (needsRoom && this.byId.size >= max) {
      this.sweep();
      if (this.byId.size >= max) return Promise.resolve('full');
    }
    const entry = value === undefined ? undefined : { value, endsAt: this.clock.now() + forMs };
    this.apply(id, entry);
    return this.publish(id, entry);
  }

  /** Learns what other processes have written, if the store can be reached. */
  refresh(): Promise<void> {
    return Promise.resolve();
  }

  clear(): void {
    for (const id of this.byId.keys()) this.apply(id, undefined);
  }

  // eslint-disable-next-line @typescript-eslint/no-unused-vars -- a shared map sends them
  protected publish(_id: string, _entry: MapEntry<T> | undefined): Promise<WriteResult> {
    return Promise.resolve(this.isOfStore ? 'stored' : 'unstored');
  }

  protected apply(id: string, entry: MapEntry<T> | undefined): void {
    const { byId, options } = this;
    const wasThere = byId.delete(id);
    if (entry) byId.set(id, entry);
    if (entry || wasThere) this.changes.emit(id);
    if (this.clock.now() >= this.sweptAt + SWEEP_MS) this.sweep();
    if (byId.size > options.max && options.whenFull === 'dropOldest') {
      byId.delete(byId.keys().next().value!);
    }
  }

  protected sweep(): void {
    const now = this.clock.now();
    this.sweptAt = now;
    for (const [id, { endsAt }] of this.byId) if (endsAt <= now) this.byId.delete(id);
  }
}

/** A store's maps, each made when it is first asked for. */
export class ReplicatedMaps<B extends ReplicatedMap<unknown>> {
  private readonly byName = new Map<string, B>();

  constructor(private readonly make: (options: MapOptions) => B) {}

  get all(): B[] {
    return [...this.byName.values()];
  }

  get<T>(options: MapOptions): ReplicatedMap<T> {
    if (!this.byName.has(options.name)) this.byName.set(options.name, this.make(options));
    return this.byName.get(options.name) as ReplicatedMap<T>;
  }
}
