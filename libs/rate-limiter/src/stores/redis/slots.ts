import slotOf from 'cluster-key-slot';
import { EPOCH_KEY, ownKey, startOfKeys } from './key-names.js';

/** Stands for every slot, on a server that lets a script span them. */
export const ANY_SLOT = -1;

/** Places keys in the hash slots of a Cluster. */
export class Slots {
  /** For each slot, a short hash tag that leads to it. They are found as they are needed. */
  private readonly tags = new Map<number, number>();
  private tried = 0;
  private lastKey = '';
  private lastSlot = 0;
  /** A hash tag that begins in the prefixes takes the place of ours, or takes it in. */
  private readonly lead: string;

  constructor(
    private readonly keyPrefix: string,
    private readonly prefix: string,
  ) {
    this.lead = /\{.*/s.exec(keyPrefix + startOfKeys(prefix))?.[0] ?? '';
  }

  /** The slot of all keys, if the prefixes have a hash tag of their own. */
  get only(): number | undefined {
    return this.lead.includes('}') ? slotOf(this.lead) : undefined;
  }

  /** Two keys in different slots, unless there is `only` one. */
  get twoApart(): string[] {
    return ['0', '1'].map((tag) => ownKey(this.prefix, tag, EPOCH_KEY));
  }

  of(key: string): number {
    if (key !== this.lastKey) this.lastSlot = slotOf(this.keyPrefix + (this.lastKey = key));
    return this.lastSlot;
  }

  /** A key of the store's own, in a slot that keys can have. */
  keyIn(slot: number, name: string): string {
    while (slot !== ANY_SLOT && !this.tags.has(slot)) {
      const found = slotOf(`${this.lead}{${this.tried}}`);
      if (!this.tags.has(found)) this.tags.set(found, this.tried);
      this.tried++;
    }
    return ownKey(this.prefix, String(this.tags.get(slot) ?? 0), name);
  }
}
