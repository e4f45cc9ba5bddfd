import { isCheaper } from '../../limits/limit-set.js';
import type { Limit } from '../../limits/limit.js';
import type { Ticket } from '../admission/ticket.js';
import { SLICE } from './slices.js';
import type { Spot } from './waiter.js';

/** Asks that may prove wasted, for each millisecond since the last such asks. */
const GUESSES_PER_MS = 4;

/** Works out which of a line's waiters to ask for in one round trip: as many as may fit. */
export class RoundPlanner {
  /** What each limit had left, by the latest answer. */
  private room: number[] = [];
  private guesses = 0;

  constructor(private guessedAt: number) {}

  hear({ demand, readings }: Ticket): void {
    this.room = readings.map(({ used }, at) => demand.limits.all[at]!.capacity - used);
  }

  /** Something has come back, or is due to, which the latest answer doesn't show. */
  expectMore(now: number, waiters = 1): void {
    this.guesses = Math.min(
      SLICE,
      this.guesses + waiters + (now - this.guessedAt) * GUESSES_PER_MS,
    );
    this.guessedAt = now;
  }

  /** Those after `first` that are known to fit, and then as many more as are worth a guess. */
  followers(first: Spot, next: (spot: Spot) => Spot | undefined): Spot[] {
    const { guesses, room } = this;
    const limits = first.ticket.demand.limits.all;
    const total = [...amountsOf(first)];
    const followers: Spot[] = [];
    this.guesses = 0;
    let guessed = 0;
    let previous = first;
    for (let spot = next(first); spot && followers.length < SLICE; spot = next(spot)) {
      const amounts = amountsOf(spot);
      if (!mayAsk(previous) || !mayAsk(spot) || amounts.length !== total.length) break;
      amounts.forEach((amount, at) => (total[at]! += amount));
      if (total.some((sum, at) => !(sum <= room[at]!))) {
        // A cheaper call could pass where the one before it fails, and would have to be undone.
        if (isCheaper(amounts, amountsOf(previous))) break;
        if (exceeds(total, limits) || guessed++ >= guesses) break;
      }
      followers.push((previous = spot));
    }
    return followers;
  }
}

function amountsOf({ ticket: { demand } }: Spot): readonly number[] {
  return demand.amounts;
}

function exceeds(total: number[], limits: readonly Limit[]): boolean {
  return total.some((sum, at) => sum > limits[at]!.capacity);
}

export function mayAsk(spot: Spot): boolean {
  return spot.waiter.current === spot && !spot.isLookingUp;
}
