import type { Refusal } from '../admission/refusal.js';

const FASTEST_POLL_MS = 2;
const BASE_POLL_MS = 100;
/** The others have to wait for two of these polls before they know that a process is dead. */
const SLOW_POLL_MS = 500;

/** Nothing tells a queue of what another process frees, so the queue polls the store. This class says how soon. */
export class Polling {
  /** How many processes were ahead of this one, by the latest answer. */
  ahead = 0;
  /** Whether permits have come from this process alone, which wakes the queue by itself. */
  isFedLocally: boolean | undefined;

  constructor(
    private readonly room: { readonly queueCount: number },
    /** When a waiter was last served, here or in a process ahead, or a known wait ended. */
    public movedAt: number,
  ) {}

  /** All queues together poll about 1,000 times a second at most, and ten times that while they move. */
  get baseMs(): number {
    return Math.max(BASE_POLL_MS, this.room.queueCount);
  }

  noteAnswer(refusal: Refusal | undefined, now: number): void {
    const ahead = refusal?.ahead ?? 0;
    if (!refusal || ahead !== this.ahead) this.movedAt = now;
    this.ahead = ahead;
    if (ahead > 0) this.isFedLocally = false;
  }

  /** `waitMs` is how long the first waiter is known to have to wait, or 0. */
  nextMs(waitMs: number, now: number): number {
    const { baseMs } = this;
    if (waitMs > 0) {
      return Math.ceil(Math.max(baseMs, Math.min(SLOW_POLL_MS, waitMs / 64), waitMs / 1024));
    }
    if (this.isFedLocally) return baseMs;
    // A permit that is kept for this process lies idle until it asks. Polling at an eighth of the
    // time since the queue last moved keeps that loss to about a sixteenth.
    const share = Math.ceil(((now - this.movedAt) * Math.max(1, this.ahead)) / 8);
    const fastestMs = Math.max(FASTEST_POLL_MS, Math.ceil(this.room.queueCount / 10));
    return Math.min(baseMs, Math.max(fastestMs, share));
  }
}
