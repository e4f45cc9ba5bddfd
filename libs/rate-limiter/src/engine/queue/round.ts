import { isCheaper } from '../../limits/limit-set.js';
import type { Limit } from '../../limits/limit.js';
import type { Ticket } from '../admission/ticket.js';
import { SLICE } from './slices.js';
import type { QueueEntry } from './waiter.js';

/** Asks that may prove wasted, for each millisecond since the last such asks. */
const GUESSES_PER_MS = 4;

/** Works out which of a queue's waiters to ask for in one round trip: as many as may fit. */
export class RoundPlanner {
  /** What each limit had in use, by the latest answer. */
  private used: number[] = [];
  private guesses = 0;

  constructor(private guessedAt: number) {}

  noteAnswer({ readings }: Ticket): void {
    this.used = readings.map(({ used }) => used);
  }

  /** Something has come back, or is due to, which the latest answer doesn't show. */
  expectMore(now: number, waiters = 1): void {
    this.guesses = Math.min(
      SLICE,
      this.guesses + waiters + (now - this.guessedAt) * GUESSES_PER_MS,
    );
    this.guessedAt = now;
  }

  /** The first waiter, those behind it that are known to fit, and as many more as are worth a guess. */
  plan(waiters: Iterable<QueueEntry>, horizonMs: number): QueueEntry[] {
    const { used } = this;
    const round: QueueEntry[] = [];
    const totals: number[] = [];
    let { guesses } = this;
    this.guesses = 0;
    for (const entry of waiters) {
      const { limits, amounts } = entry.ticket.demand;
      const previous = round.at(-1)?.ticket.demand.amounts;
      if (round.length > SLICE || (previous && previous.length !== amounts.length)) break;
      amounts.forEach((amount, at) => (totals[at] = (totals[at] ?? 0) + amount));
      const exceeds = (limit: Limit, at: number) => totals[at]! > mostAtOnce(limit, horizonMs);
      const isKnownToFit = (limit: Limit, at: number) =>
        limit.paced || used[at]! + totals[at]! <= limit.capacity;
      if (previous && limits.all.some(exceeds)) break;
      if (previous && !limits.all.every(isKnownToFit)) {
        // A cheaper call could pass where the one before it fails, and would have to be undone.
        if (isCheaper(amounts, previous) || guesses-- <= 0) break;
      }
      round.push(entry);
    }
    return round;
  }
}

/** A leaky bucket gives out only the turns that come within the horizon. */
function mostAtOnce({ paced, capacity, count, window }: Limit, horizonMs: number): number {
  return paced ? Math.min(capacity, 1 + (horizonMs * count) / window) : capacity;
}
