import type { Limit } from '../../limits/limit.js';
import { Part } from './part.js';

/** How long the permits that others were seen to hold are taken to be held still. */
const TRUSTED_MS = 30_000;

/** What the store last said of one concurrency limit for one key. */
export class PermitTrace extends Part {
  private held = 0;
  private heldByOthers = 0;

  constructor(readonly id: string) {
    super();
  }

  get lapsesAt(): number {
    return this.seenAt + TRUSTED_MS;
  }

  learn(held: number, own: number, now: number): void {
    this.held = held;
    this.heldByOthers = Math.max(0, held - own);
    this.weigh(own, this.heldByOthers, now);
  }

  /**
   * The permits that are left to other processes, for a call that wants `amount`. At first this one
   * keeps what it had and its part of those that were free, and later its part of all.
   */
  leftToOthers({ capacity, soft }: Limit, amount: number, now: number): number {
    if (soft) return this.heldByOthers;
    const isTrusted = now < this.lapsesAt;
    const free = isTrusted ? Math.max(0, capacity - this.held) : capacity;
    const mine = Math.max(amount, Math.ceil(this.partFor(amount) * free));
    return (isTrusted ? this.heldByOthers : 0) + Math.max(0, free - mine);
  }
}
