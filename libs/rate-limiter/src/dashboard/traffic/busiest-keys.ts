import type { Ticket } from '../../engine/admission/ticket.js';
import { plainUserId } from '../../engine/policy/label.js';
import type { Scope } from '../../engine/store.js';
import { ownCopy } from '../../options/recent.js';
import type { Calls } from '../api/views.js';
import type { GivenLimits } from './definitions.js';
import { noCalls, SORTS } from './reports.js';

const MAX_KEYS = 1024;
/** The rank whose weight is taken from all keys to make room. */
const CUT = 256;
/** The most counts of one key whose limits are kept. */
const MAX_COUNTS = 8;

/** A key, with its calls since it was last let in. */
export interface Sighting extends Calls {
  readonly kind: Scope['kind'];
  readonly key: string;
  readonly label: string | undefined;
  /** Worked out when it is first reported. */
  id: string | undefined;
  at: number;
  /** The latest limits that depended on a call, by the handler that has that count, or else by ''. */
  limits: Map<string, GivenLimits> | undefined;
  /** The calls of each sort, less what making room has taken off. */
  readonly weights: Calls;
}

/**
 * Finds the keys with most calls of each sort, in fixed memory, after Misra and Gries.
 * No count is too high, and none lacks more than a 256th of all the calls of its sort.
 */
export class BusiestKeys {
  private readonly byKind = {
    address: new Map<string, Sighting>(),
    identity: new Map<string, Sighting>(),
    shared: new Map<string, Sighting>(),
  };

  private get size(): number {
    const { address, identity, shared } = this.byKind;
    return address.size + identity.size + shared.size;
  }

  get all(): Sighting[] {
    const { address, identity, shared } = this.byKind;
    return [...address.values(), ...identity.values(), ...shared.values()];
  }

  count(ticket: Ticket, sort: keyof Calls, now: number): void {
    const { scope, key, definitions, applied, calendars } = ticket.demand;
    const sighting = this.byKind[scope.kind].get(key) ?? this.add(ticket);
    sighting.at = now;
    if (definitions !== undefined) {
      const limits = (sighting.limits ??= new Map<string, GivenLimits>());
      limits.set(applied.handler ?? '', { limits: ticket.baseLimits, calendars });
      if (limits.size > MAX_COUNTS) limits.delete(limits.keys().next().value!);
    }
    sighting[sort]++;
    sighting.weights[sort]++;
  }

  /** The key may have been pushed out since, and let in again without that call. */
  uncount({ demand: { scope, key } }: Ticket, sort: keyof Calls): void {
    const sighting = this.byKind[scope.kind].get(key);
    if (sighting?.[sort]) sighting[sort]--;
  }

  private add(ticket: Ticket): Sighting {
    if (this.size >= MAX_KEYS) this.makeRoom();
    const { scope, key, identity, policy } = ticket.demand;
    const sighting: Sighting = {
      kind: scope.kind,
      key: ownCopy(key),
      // A label names one caller, and a shared key stands for all.
      label: scope.kind === 'shared' ? undefined : (ticket.label ?? plainUserId(policy, identity)),
      id: undefined,
      at: 0,
      limits: undefined,
      admitted: 0,
      rejected: 0,
      shadowed: 0,
      weights: noCalls(),
    };
    this.byKind[scope.kind].set(sighting.key, sighting);
    return sighting;
  }

  /** Frees a quarter of the room at least. A flood of one sort of call pushes out no key of another. */
  private makeRoom(): void {
    const { all } = this;
    for (const sort of SORTS) {
      const weights = new Float64Array(all.length);
      all.forEach((sighting, at) => (weights[at] = sighting.weights[sort]));
      const cut = weights.sort().at(-CUT)!;
      if (cut === 0) continue;
      for (const { weights } of all) weights[sort] = Math.max(0, weights[sort] - cut);
    }
    for (const keys of Object.values(this.byKind)) keys.clear();
    for (const sighting of all) {
      const { admitted, rejected, shadowed } = sighting.weights;
      if (admitted + rejected + shadowed > 0)
        this.byKind[sighting.kind].set(sighting.key, sighting);
    }
  }
}
