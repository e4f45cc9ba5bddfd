import type { Claim, Stay } from '../../engine/store.js';

interface Position {
  expiresAt: number;
  readonly since: number;
  readonly graceMs: number;
  readonly priority: number;
}

/** For each key of a scope, the apps that have waiters for it. An app says when it has none left. */
export class QueuePositions {
  private readonly byKey = new Map<string, Map<string, Position>>();

  stand({ key, place }: Claim, stay: Stay | undefined, now: number): void {
    const line = this.byKey.get(key) ?? new Map<string, Position>();
    const { process, priority, waitedMs = 0 } = place!;
    if (stay) {
      const { forMs, graceMs } = stay;
      line.set(process, { expiresAt: now + forMs, since: now - waitedMs, graceMs, priority });
    } else line.delete(process);
    if (line.size > 0) this.byKey.set(key, line);
    else this.byKey.delete(key);
  }

  /** How many apps are ahead of a claim. Those that hold back one that `fits` have to show up soon. */
  ahead({ key, place }: Claim, fits: boolean, now: number): number {
    const line = this.byKey.get(key);
    if (!line) return 0;
    const { process, priority, waitedMs = -1 } = place!;
    let ahead = 0;
    for (const [other, position] of line) {
      if (other === process || position.expiresAt <= now) continue;
      if ((position.priority - priority || now - waitedMs - position.since) <= 0) continue;
      ahead++;
      if (fits) position.expiresAt = Math.min(position.expiresAt, now + position.graceMs);
    }
    return ahead;
  }
}
