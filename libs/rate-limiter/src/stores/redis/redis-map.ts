// A `RedisMap` is this process's copy of a map that all processes share through Redis. A change holds here
// at once, and waits in `unsent` until Redis has taken it. Of two changes to one id, the one that was made later
// wins. So a change can safely be sent twice, and travels beside the batches without their reply cache.
//
// A poll reads the map's head, and then only the entries whose serial is new. After a disconnect or an eviction,
// the whole map is read, and whatever Redis lacks or has in an older version is sent again. For example, an
// override is made at 12:00 and Redis restarts empty at 12:05: every process puts the override back, and one entry
// results. After a flush, which somebody meant, nothing is put back.
import {
  ReplicatedMap,
  type MapOptions,
  type WriteResult,
  type MapEntry,
} from '../../engine/replicated-map.js';
import { detached, type Clock } from '../../engine/clock.js';
import type { StoredEntry, MapKeys, Write } from './map-keys.js';

const PAGE = 100;
/** The least time for which Redis keeps a change or its tombstone, so that an older change which comes late loses. */
const KEPT_MS = 3_600_000;

/** A change that Redis has yet to take. */
interface Unsent extends Omit<Write, 'madeAt' | 'isAwaited'> {
  readonly changedAt: number;
  /** Set when the change is first sent. */
  madeAt?: number;
  isAwaited: boolean;
  result?: WriteResult;
}

/** This process's copy of a replicated map in Redis. */
export class RedisMap extends ReplicatedMap<unknown> {
  /** Redis's entries as last seen, tombstones included. */
  private readonly known = new Map<string, StoredEntry>();
  private readonly unsent = new Map<string, Unsent>();
  private lastMadeAt = 0;
  /** Names the map's data, and says how far this copy has read it. */
  private epoch: string | undefined;
  private serial = 0;
  /** The connection's losses when Redis was last known to have all of this copy. */
  private disconnects: number | undefined;
  private running = Promise.resolve();
  private next: { done: Promise<void>; reads: boolean } | undefined;

  constructor(
    clock: Clock,
    options: MapOptions,
    private readonly keys: MapKeys,
  ) {
    super(clock, options);
  }

  override refresh(): Promise<void> {
    return this.exchange(true);
  }

  /**
   * Sends what is left over, and reads if the map is followed. Any map is read after a disconnect, or a
   * process whose dashboard nobody has open would never put its traffic back into an empty Redis.
   */
  poll(): Promise<void> | undefined {
    const hasReconnected =
      this.disconnects !== undefined && this.disconnects !== this.keys.disconnects;
    return this.options.isFollowed || hasReconnected ? this.exchange(true) : this.flush();
  }

  flush(): Promise<void> | undefined {
    return this.unsent.size > 0 ? this.exchange(false) : undefined;
  }

  /** What Redis lacks at the next read is not to be put back, as after a flush. */
  acceptLoss(): void {
    this.disconnects = undefined;
  }

  protected override async publish(
    id: string,
    live: MapEntry<unknown> | undefined,
  ): Promise<WriteResult> {
    const { unsent, options } = this;
    const changedAt = this.clock.now();
    const replaced = [this.known.get(id), unsent.get(id)].map((each) => each?.keptUntil ?? 0);
    const keptUntil = Math.max(
      live?.endsAt ?? 0,
      changedAt + (options.isFollowed ? KEPT_MS : 1),
      ...replaced,
    );
    const change: Unsent = { id, live, changedAt, keptUntil, isAwaited: true };
    unsent.delete(id);
    unsent.set(id, change);
    if (unsent.size > 2 * options.max) dropOne(unsent, (each) => !this.get(each));
    await this.exchange(false);
    change.isAwaited = false;
    // A change that was replaced before it was sent shares its successor's result.
    return change.result ?? (unsent.has(id) ? 'unstored' : 'stored');
  }

  /** One exchange runs at a time, and all who ask meanwhile share the next. What fails waits for a poll. */
  private exchange(reads: boolean): Promise<void> {
    const run = async () => {
      const mustRead = this.next!.reads;
      this.next = undefined;
      const isSent = await succeeds(this.send());
      // A Redis that takes no writes can still be read.
      if (mustRead && (await succeeds(this.read())) && isSent) await succeeds(this.send());
    };
    this.next ??= { reads, done: (this.running = detached(() => this.running.then(run))) };
    this.next.reads ||= reads;
    return this.next.done;
  }

  private async send(): Promise<void> {
    // A change that is made meanwhile has the next exchange.
    for (let left = this.unsent.size; left > 0 && this.unsent.size > 0; left -= PAGE) {
      const lead = await this.keys.lead();
      const page: Unsent[] = [];
      for (const change of this.unsent.values()) if (page.push(change) === PAGE) break;
      const { epoch, entries } = await this.keys.write(
        page.map((change) => this.writeOf(change, lead)),
      );
      this.epoch ??= epoch;
      this.disconnects ??= this.keys.disconnects;
      page.forEach((change, at) => {
        const { id } = change;
        const entry = entries[at];
        change.result = entry ? 'stored' : 'full';
        if (entry) this.remember(entry);
        if (this.unsent.get(id) !== change) return;
        this.unsent.delete(id);
        this.apply(id, entry?.live);
      });
    }
  }

  private writeOf(change: Unsent, lead: number): Write {
    const { id, live, changedAt, keptUntil, isAwaited } = change;
    if (change.madeAt === undefined) {
      this.lastMadeAt = Math.max(1000 * (changedAt + lead), this.lastMadeAt + 1);
      change.madeAt = Math.max(this.lastMadeAt, (this.known.get(id)?.madeAt ?? 0) + 1);
    }
    const isOver = live !== undefined && live.endsAt <= this.clock.now();
    return {
      id,
      live: isOver ? undefined : live,
      madeAt: change.madeAt,
      keptUntil,
      isAwaited,
    };
  }

  /** Reads what is new. After a lost connection, an eviction or a flush, it reads all and looks for what is missing. */
  private async read(): Promise<void> {
    const { disconnects } = this.keys;
    const head = await this.keys.head();
    const isEvicted = head.epoch !== '' && this.known.size > 0 && !(await this.keys.hasEntries());
    const putsBack = isEvicted || disconnects !== (this.disconnects ?? disconnects);
    const isWhole =
      putsBack ||
      disconnects !== this.disconnects ||
      head.epoch !== this.epoch ||
      head.serial < this.serial;
    if (!isWhole && head.serial === this.serial) return;

    const missing = new Map(isWhole ? this.known : []);
    let page = { serial: isWhole ? 0 : this.serial, isLast: head.epoch === '' };
    while (!page.isLast) {
      const { epoch, entries } = (page = await this.keys.read(page.serial, PAGE));
      if (epoch !== head.epoch || this.keys.disconnects !== disconnects) return;
      for (const entry of entries) {
        const knownAt = this.known.get(entry.id)?.madeAt ?? 0;
        if (putsBack && entry.madeAt < knownAt) continue;
        missing.delete(entry.id);
        if (entry.madeAt === knownAt) continue;
        this.remember(entry);
        // A change of this process's that is on its way stays in force.
        if (!this.unsent.has(entry.id)) this.apply(entry.id, entry.live);
      }
    }
    for (const entry of missing.values()) this.miss(entry, putsBack);
    [this.epoch, this.serial, this.disconnects] = [head.epoch, page.serial, disconnects];
  }

  private miss(entry: StoredEntry, putsBack: boolean): void {
    const now = this.clock.now();
    if (this.unsent.has(entry.id)) return;
    if (putsBack && entry.keptUntil > now) {
      this.unsent.set(entry.id, { ...entry, changedAt: now, isAwaited: false });
    } else {
      this.known.delete(entry.id);
      this.apply(entry.id, undefined);
    }
  }

  private remember(entry: StoredEntry): void {
    const { known } = this;
    known.delete(entry.id);
    known.set(entry.id, entry);
    if (known.size > 2 * this.options.max) dropOne(known, (id) => !this.get(id));
  }

  protected override sweep(): void {
    super.sweep();
    const now = this.clock.now();
    for (const [id, { keptUntil }] of this.known) if (keptUntil <= now) this.known.delete(id);
  }
}

/** Drops the oldest entry that may go. */
function dropOne(entries: Map<string, unknown>, mayGo: (id: string) => boolean): void {
  for (const id of entries.keys()) if (mayGo(id)) return void entries.delete(id);
}

function succeeds(work: Promise<void>): Promise<boolean> {
  return work.then(
    () => true,
    () => false,
  );
}
