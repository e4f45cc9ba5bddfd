import type { Clock } from '../../engine/clock.js';
import type { RateLimitStore, Restart } from '../../engine/store.js';
import type { Backlog } from './backlog.js';
import type { RememberedKey } from './remembered-key.js';
import type { RememberedKeys } from './remembered-keys.js';

/** Puts what this process remembers back into a store that has restarted without it. */
export class Restorer {
  /** Those that some key has yet to be put back after. */
  private restarts: Restart[] = [];

  constructor(
    private readonly shared: RateLimitStore,
    private readonly clock: Clock,
    private readonly memory: RememberedKeys,
    private readonly backlog: Backlog,
  ) {}

  get isDue(): boolean {
    return this.restarts.length > 0;
  }

  onRestart(restart: Restart): void {
    this.restarts = [...this.restarts, restart];
    this.memory.restarts++;
  }

  /** Queues what the store has lost of a key. */
  queue(known: RememberedKey | undefined): void {
    const missed = known ? this.memory.restarts - known.restarts : 0;
    if (!known || missed === 0) return;
    known.restarts += missed;
    const { blockedUntil, quietUntil, isPaused, seenAt } = known;
    const now = this.clock.now();
    const losses = this.restarts
      .slice(-missed)
      .filter(({ covers, since = -Infinity }) => seenAt >= since && covers(known));
    if (known.lapsesAt <= now || losses.length === 0) return;
    const isPartlyKept = losses.every(({ since }) => since !== undefined);
    // The next answers will show less, so this is the memory as it is now.
    const uses = known.usesAt(now);
    const lapsesAt = uses.reduce((last, use) => Math.max(last, use.lapsesAt), blockedUntil);
    const make = () => {
      const time = this.clock.now();
      const left = uses
        .filter((use) => use.lapsesAt > time)
        .map(({ lapsesAt, ...use }) => ({ ...use, lapsesInMs: lapsesAt - time }));
      const [blockedMs, quietMs] = [blockedUntil, quietUntil].map((end) => Math.max(0, end - time));
      return this.shared.restore?.(known, {
        blockedMs: blockedMs!,
        quietMs: quietMs!,
        isPaused,
        uses: left,
        ageMs: isPartlyKept ? time - seenAt : undefined,
      });
    };
    this.backlog.add(known, { kind: 'restore', lapsesAt, make });
  }

  /** Queues and sends one key after another, and gives the calls that are under way for each. */
  *sendAll(): Generator<Promise<unknown>[]> {
    const { restarts } = this;
    if (!this.isDue) return;
    for (const known of this.memory.all()) {
      this.queue(known);
      this.backlog.send(known);
      yield this.backlog.sending(known);
    }
    if (this.restarts === restarts) this.restarts = [];
  }
}
