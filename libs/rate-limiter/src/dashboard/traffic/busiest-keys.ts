import type { Ticket } from '../../engine/admission/ticket.js';
import { plainUserId } from '../../engine/policy/label.js';
import type { Scope } from '../../engine/store.js';
import type { LimitSet } from '../../limits/limit-set.js';
import { ownCopy } from '../../options/recent.js';
import type { Calls } from '../api/views.js';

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
  limits: Map<string, LimitSet> | undefined;
  admittedWeight: number;
  rejectedWeight: number;
}

/**
 * Finds the keys with most admitted and most rejected calls, in fixed memory, after Misra and Gries.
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

  count(ticket: Ticket, isRejected: boolean, now: number): void {
    const { scope, key, definitions, applied, shadow } = ticket.demand;
    const sighting = this.byKind[scope.kind].get(key) ?? this.add(ticket);
    sighting.at = now;
    if (definitions !== undefined) {
      const limits = (sighting.limits ??= new Map<string, LimitSet>());
      limits.set(applied.handler ?? '', ticket.baseLimits);
      if (limits.size > MAX_COUNTS) limits.delete(limits.keys().next().value!);
    }
    countCall(sighting, isRejected, shadow);
    if (isRejected) sighting.rejectedWeight++;
    else sighting.admittedWeight++;
  }

  /** The key may have been pushed out since, and let in again without that call. */
  uncount({ demand: { scope, key, shadow } }: Ticket, isRejected: boolean): void {
    const sighting = this.byKind[scope.kind].get(key);
    if (sighting?.[isRejected ? 'shadowed' : 'admitted']) {
      countCall(sighting, isRejected, shadow, -1);
    }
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
      admittedWeight: 0,
      rejectedWeight: 0,
    };
    this.byKind[scope.kind].set(sighting.key, sighting);
    return sighting;
  }

  /** Frees half of the room at least. A flood of one sort of call pushes out no key of the other. */
  private makeRoom(): void {
    const { all } = this;
    const admitted = new Float64Array(all.length);
    const rejected = new Float64Array(all.length);
    all.forEach((sighting, at) => {
      admitted[at] = sighting.admittedWeight;
      rejected[at] = sighting.rejectedWeight;
    });
    const admittedCut = admitted.sort().at(-CUT)!;
    const rejectedCut = rejected.sort().at(-CUT)!;
    for (const keys of Object.values(this.byKind)) keys.clear();
    for (const sighting of all) {
      sighting.admittedWeight = Math.max(0, sighting.admittedWeight - admittedCut);
      sighting.rejectedWeight = Math.max(0, sighting.rejectedWeight - rejectedCut);
      if (sighting.admittedWeight + sighting.rejectedWeight === 0) continue;
      this.byKind[sighting.kind].set(sighting.key, sighting);
    }
  }
}

/** A `step` of -1 takes the call back. */
export function countCall(calls: Calls, isRejected: boolean, isShadow: boolean, step = 1): void {
  if (!isRejected) calls.admitted += step;
  else calls.rejected += step;
  if (isRejected && isShadow) calls.shadowed += step;
}
