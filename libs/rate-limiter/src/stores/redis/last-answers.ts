import type { Clock } from '../../engine/clock.js';
import type { Connection } from './connection.js';
import { KEPT_MS, SERIAL_DIGITS } from './lua/replies.js';
import type { Change } from './markers.js';
import { readingScript } from './scripts.js';

/** An answer is heard some time after its batch ran, and not always equally soon. */
const SLOWEST_ANSWER_MS = 1000;

interface LastAnswer {
  readonly slot: number;
  readonly lane: string;
  readonly serial: string;
  /** When it ran by Redis's clock, and when it was heard by the store's. */
  readonly ranAt: number;
  readonly heardAt: number;
}

/**
 * The latest batch that each slot has answered. A server whose lane lacks it has gone back to older
 * data, as a replica that lagged or a restart from a snapshot has.
 */
export class LastAnswers {
  private readonly bySlot = new Map<number, LastAnswer>();

  constructor(
    private readonly connection: Connection,
    private readonly clock: Clock,
  ) {}

  note(slot: number, lane: string, serial: string, ranAt: number): void {
    this.bySlot.set(slot, { slot, lane, serial, ranAt, heardAt: this.clock.now() });
  }

  /** For data that is known to be gone. */
  forget(change: Change): void {
    for (const slot of this.bySlot.keys()) {
      if (change.kind === 'flushed' || change.has(slot)) this.bySlot.delete(slot);
    }
  }

  /** Reports each master that has gone back. One that has its latest batch has all before it. */
  async check(onChange: (change: Change) => void): Promise<void> {
    const { masters } = this.connection;
    const latest = new Map<string | undefined, LastAnswer>();
    for (const answer of this.bySlot.values()) {
      const isKept = this.clock.now() - answer.heardAt < KEPT_MS;
      const master = masters[answer.slot];
      if (isKept && answer.serial > (latest.get(master)?.serial ?? '')) latest.set(master, answer);
    }
    const checks = [...latest].map(async ([master, answer]) => {
      const since = await this.lostSince(answer);
      // A check that missed its deadline goes on, and may have found the same meanwhile.
      if (since === undefined || this.bySlot.get(answer.slot) !== answer) return;
      onChange({ kind: 'restarted', has: (slot) => masters[slot] === master, since });
    });
    await Promise.all(checks);
  }

  /** A time up to which the server has all that it answered, unless it has that batch too. */
  private async lostSince({ slot, lane, serial, ranAt, heardAt }: LastAnswer) {
    const kept = (await this.connection.run(readingScript, slot, [lane], [], true)) as Buffer;
    if (kept.toString('latin1', 0, SERIAL_DIGITS) >= serial) return undefined;
    if (kept.length <= SERIAL_DIGITS) return -Infinity;
    return heardAt - (ranAt - kept.readDoubleLE(SERIAL_DIGITS)) - SLOWEST_ANSWER_MS;
  }
}
