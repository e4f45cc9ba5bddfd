import { isOwnCount } from '../../limits/limit.js';
import type { SafeStore } from '../safe-store.js';
import type { Claim } from '../store.js';
import type { QueueEntry } from './waiter.js';

/** How late a process may be with its next ask before it counts as dead. */
const GRACE_MS = 1000;
const REFRESH_MS = 250;

/** Tells the store that this process waits for a key, so that the others let it have its turn. */
export class FleetPosition {
  private told: { claim: Claim; since: number; at: number; until: number } | undefined;

  constructor(
    private readonly store: SafeStore,
    private readonly process: string,
  ) {}

  /** The position lasts through a known wait, and a little past the next ask. */
  keep({ ticket, priority }: QueueEntry, since: number, waitMs: number, nextAskMs: number): void {
    // What this process's own count refuses, as under `adaptive`, others may have meanwhile.
    const { demand, readings } = ticket;
    const isOwn = demand.limits.all.some(({ id }, at) => readings[at]?.waitMs && isOwnCount(id));
    if (isOwn) return this.giveUp();
    const { store, told, process } = this;
    const now = store.clock.now();
    const graceMs = GRACE_MS + 2 * nextAskMs;
    const until = now + waitMs + graceMs;
    const isSame = told?.since === since && told.claim.place!.priority === priority;
    if (isSame && now < told.at + REFRESH_MS && until < told.until + REFRESH_MS) return;
    const claim = { ...ticket.claimToRead(), place: { process, priority, waitedMs: now - since } };
    this.told = { claim, since, at: now, until };
    void store.stand(claim, { forMs: waitMs + graceMs, graceMs });
  }

  giveUp(): void {
    if (this.told) void this.store.stand(this.told.claim);
    this.told = undefined;
  }
}
