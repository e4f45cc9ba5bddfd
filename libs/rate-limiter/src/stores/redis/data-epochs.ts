import type { Connection } from './connection.js';
import { EPOCH_KEY } from './key-names.js';
import { ANY_SLOT, type Slots } from './slots.js';

/** Somebody has `flushed` a running server, or a new server has come back `emptied`. */
export type EpochChange = 'flushed' | 'emptied';

/**
 * Tells when a server has lost its data. A key on each master holds a data epoch, which is the time at which
 * that key was made. Every check writes the key again with the same value, or makes it anew if it is gone. So an
 * epoch that is newer than the one we know means that the data is gone. `lua/data-epoch.ts` tells how.
 */
export class DataEpochs {
  private readonly known = new Map<number, string>();

  constructor(
    private readonly connection: Connection,
    private readonly slots: Slots,
    private readonly onChange: (change: EpochChange) => void,
  ) {}

  /** Whether a Cluster's slots have moved, so that a master lacks its epoch keys. */
  get areMisplaced(): boolean {
    return this.edgeSlots().some((slot) => !this.known.has(slot));
  }

  /** Writes on every master, which proves that each works. Only a new connection can lead to a new server. */
  async check(isNewConnection: boolean): Promise<void> {
    const { connection, known } = this;
    const edges = this.edgeSlots();
    const slots = [...new Set([...known.keys(), ...edges])];
    const epochs = await Promise.all(
      slots.map((slot) => connection.renewEpoch(this.slots.keyIn(slot, EPOCH_KEY))),
    );
    // An older epoch comes with older data, as from a backup. That data is the truth from now on.
    const changed = epochs.filter(
      (epoch, at) => timeOf(epoch) > timeOf(known.get(slots[at]!) ?? epoch),
    );
    known.clear();
    for (const slot of edges) known.set(slot, epochs[slots.indexOf(slot)]!);
    if (changed.length === 0) return;
    const isNewServer = isNewConnection && changed.some((epoch) => epoch.startsWith('cold'));
    this.onChange(isNewServer ? 'emptied' : 'flushed');
  }

  /** Each master's first slot and its last, as a reshard may take either away unnoticed. */
  edgeSlots(): number[] {
    const { masters } = this.connection;
    const { only } = this.slots;
    if (!masters) return [ANY_SLOT];
    if (only !== undefined) return [only];
    const names = [...new Set(masters)].filter(Boolean);
    return names.flatMap((name) => [masters.indexOf(name), masters.lastIndexOf(name)]);
  }
}

/** When an epoch such as `cold:1800000000.25` was made. Its second number is of microseconds. */
function timeOf(epoch: string): number {
  const [, seconds, micros] = epoch.split(/[:.]/).map(Number);
  return seconds! * 1e6 + micros!;
}
