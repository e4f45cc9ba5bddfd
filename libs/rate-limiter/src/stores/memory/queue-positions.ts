import type { Claim, Stay } from '../../engine/store.js';

/** Where one app stands among those that wait for a key. */
interface Position {
  /** The app loses its position unless it sends another heartbeat by then. */
  expiresAt: number;
  readonly since: number;
  readonly graceMs: number;
  readonly priority: number;
}

/**
 * For each key of a scope, the apps that have waiters for that key. This matters only where several apps
 * share one `MemoryStore`, as in a test of a fleet. An app removes its own position when its last waiter goes.
 */
export class QueuePositions {
  private readonly byKey = new Map<string, Map<string, Position>>();

  stand({ key, place }: Claim, stay: Stay | undefined, now: number): void {
    const positions = this.byKey.get(key) ?? new Map<string, Position>();
    const { process, priority, waitedMs = 0 } = place!;
    if (stay) {
      const { forMs, graceMs } = stay;
      positions.set(process, { expiresAt: now + forMs, since: now - waitedMs, graceMs, priority });
    } else positions.delete(process);
    if (positions.size > 0) this.byKey.set(key, positions);
    else this.byKey.delete(key);
  }

  /**
   * How many apps are ahead of a claim. If the claim `fits`, they are leaving room unused, so each gets
   * only its `graceMs` to come and take that room.
   */
  ahead({ key, place }: Claim, fits: boolean, now: number): number {
    const { process, priority, waitedMs = -1 } = place!;
    let ahead = 0;
    for (const [other, position] of this.byKey.get(key) ?? []) {
      if (other === process || position.expiresAt <= now) continue;
      if ((position.priority - priority || now - waitedMs - position.since) <= 0) continue;
      ahead++;
      if (fits) position.expiresAt = Math.min(position.expiresAt, now + position.graceMs);
    }
    return ahead;
  }
}
