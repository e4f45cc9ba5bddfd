import type { Ticket } from '../../engine/admission/ticket.js';
import { plainUserId } from '../../engine/policy/label.js';
import type { Scope } from '../../engine/store.js';
import { ownCopy } from '../../options/recent.js';
import type { Calls } from '../api/views.js';
import type { GivenLimits } from './definitions.js';
import { noCalls, OUTCOMES } from './reports.js';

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
  /** The calls with each outcome, less what making room has taken off. */
  readonly weights: Calls;
}

/**
 * Finds the keys with most calls with each outcome, in fixed memory, after Misra and Gries.
 * No count is too high, and none lacks more than a 256th of all the calls with its outcome.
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

  count(ticket: Ticket, outcome: keyof Calls, now: number): void {
    const { scope, key, definitions, applied, calendars } = ticket.demand;
    const sighting = this.byKind[scope.kind].get(key) ?? this.add(ticket);
    sighting.at = now;
    if (definitions !== undefined) {
      const limits = (sighting.limits ??= new Map<string, GivenLimits>());
      limits.set(applied.handler ?? '', { limits: ticket.baseLimits, calendars });
      if (limits.size > MAX_COUNTS) limits.delete(limits.keys().next().value!);
    }
    sighting[outcome]++;
    sighting.weights[outcome]++;
  }

  /** The key may have been pushed out since, and let in again without that call. */
  uncount({ demand: { scope, key } }: Ticket, outcome: keyof Calls): void {
    const sighting = this.byKind[scope.kind].get(key);
    if (sighting?.[outcome]) sighting[outcome]--;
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

  /** Frees a quarter of the room at least. A flood of calls with one outcome pushes out no key with another. */
  private makeRoom(): void {
    const { all } = this;
    for (const outcome of OUTCOMES) {
      const weights = new Float64Array(all.length);
      all.forEach((sighting, at) => (weights[at] = sighting.weights[outcome]));
      const cut = weights.sort().at(-CUT)!;
      if (cut === 0) continue;
      for (const { weights } of all) weights[outcome] = Math.max(0, weights[outcome] - cut);
    }
    for (const keys of Object.values(this.byKind)) keys.clear();
    for (const sighting of all) {
      const { admitted, rejected, shadowed } = sighting.weights;
      if (admitted + rejected + shadowed > 0) {
        this.byKind[sighting.kind].set(sighting.key, sighting);
      }
    }
  }
}
