import type { Connection } from './connection.js';
import { ANY_SLOT, type Slots } from './slots.js';

/** What has become of the data that a marker stood for. `has` tells the slots that it was in. */
export type Change =
  { kind: 'flushed' } | { kind: 'restarted'; has: (slot: number) => boolean; since?: number };

/** A key on each master names its data. When that has changed, the counts are gone as well. */
export class Markers {
  private readonly known = new Map<number, string>();

  constructor(
    private readonly connection: Connection,
    private readonly slots: Slots,
    private readonly onChange: (change: Change) => void,
  ) {}

  /** Whether slots have moved, so that a master lacks its markers. */
  get areMisplaced(): boolean {
    return this.ends().some((slot) => !this.known.has(slot));
  }

  /** Writes on every master, and so proves them. Without a cut connection there was no restart. */
  async check(wasCut: boolean): Promise<void> {
    const { connection, known } = this;
    const slots = [...new Set([...known.keys(), ...this.ends()])];
    const markers = await Promise.all(
      slots.map((slot) => connection.mark(this.slots.keyIn(slot, 'marker'))),
    );
    const changed = slots.filter((slot, at) => (known.get(slot) ?? markers[at]) !== markers[at]);
    const restarted = changed.filter(
      (slot) => wasCut && markers[slots.indexOf(slot)]!.startsWith('cold'),
    );
    if (restarted.length > 0) await connection.refreshMasters();
    // A check that missed its deadline goes on, and may have found the same meanwhile.
    const isNews = changed.some((slot) => known.get(slot) !== markers[slots.indexOf(slot)]);
    slots.forEach((slot, at) => known.set(slot, markers[at]!));
    const ends = this.ends();
    for (const slot of slots) if (!ends.includes(slot)) known.delete(slot);
    if (!isNews) return;
    const { masters } = connection;
    const emptied = new Set(restarted.map((slot) => masters[slot]));
    const has = (slot: number) => emptied.has(masters[slot]);
    this.onChange(restarted.length > 0 ? { kind: 'restarted', has } : { kind: 'flushed' });
  }

  /** Throws if any master refuses a command that ledgers need. Each has its own rights. */
  async drill(): Promise<void> {
    const keys = this.ends().map((slot) => this.slots.keyIn(slot, 'drill'));
    await Promise.all(keys.map((key) => this.connection.drill(key)));
  }

  /** Whether a script's keys must share a slot. Some hosts hide a Cluster behind one address. */
  async enforcesSlots(): Promise<boolean> {
    if (this.connection.isCluster) return true;
    return this.connection.refusesToSpan(this.slots.twoApart);
  }

  /** Each master's first slot and its last, as a reshard may take either away unnoticed. */
  private ends(): number[] {
    const { isCluster, masters } = this.connection;
    const { only } = this.slots;
    if (!isCluster) return [ANY_SLOT];
    if (only !== undefined) return [only];
    const names = [...new Set(masters)].filter(Boolean);
    return names.flatMap((name) => [masters.indexOf(name), masters.lastIndexOf(name)]);
  }
}
