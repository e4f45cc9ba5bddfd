import type { Connection } from './connection.js';
import { ANY_SLOT, type Slots } from './slots.js';

/** What has become of the data that a marker stood for. `has` tells the slots that it was in. */
export type Change = { kind: 'flushed' } | { kind: 'restarted'; has: (slot: number) => boolean };

/** A key on each master names its data. When it has changed, the counts are gone as well. */
export class Markers {
  private readonly known = new Map<number, string>();

  constructor(
    private readonly connection: Connection,
    private readonly slots: Slots,
    private readonly onChange: (change: Change) => void,
  ) {}

  /** Writes on every master, and so proves them. Without a cut connection there was no restart. */
  async check(wasCut: boolean): Promise<void> {
    const { masters } = this.connection;
    const checks = this.slotsToMark(masters).map(async (slot) => {
      const marker = await this.connection.mark(this.slots.keyIn(slot, 'marker'));
      const before = this.known.get(slot) ?? marker;
      this.known.set(slot, marker);
      if (marker === before) return;
      const has = (other: number) => masters[other] === masters[slot];
      const isRestart = wasCut && marker.startsWith('cold');
      this.onChange(isRestart ? { kind: 'restarted', has } : { kind: 'flushed' });
    });
    await Promise.all(checks);
  }

  /** Whether a script's keys must share a slot. Some hosts hide a Cluster behind one address. */
  async enforcesSlots(): Promise<boolean> {
    if (this.connection.isCluster) return true;
    return this.connection.refusesToSpan(this.slots.twoApart);
  }

  private slotsToMark(masters: readonly (string | undefined)[]): number[] {
    if (!this.connection.isCluster) return [ANY_SLOT];
    const { only } = this.slots;
    if (only !== undefined) return [only];
    const firsts = [...new Set(masters)].filter(Boolean).map((name) => masters.indexOf(name));
    return [...new Set([...this.known.keys(), ...firsts])];
  }
}
