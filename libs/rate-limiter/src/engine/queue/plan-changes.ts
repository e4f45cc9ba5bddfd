import type { LimitSet } from '../../limits/limit-set.js';
import { andThen, isPromise } from '../maybe-promise.js';
import type { QueueEntry } from './waiter.js';

/**
 * Lets one queue's waiters follow a change of plan. If a new call for the key has other limits than
 * a waiter, `limits` runs again for that waiter before it is next asked for.
 */
export class PlanChanges {
  /** The limits of the latest call for the key. */
  latest: LimitSet | undefined;

  /** `onNews` hears of a waiter that has new limits, or no longer has to wait for them. */
  constructor(private readonly onNews: (entry: QueueEntry) => void) {}

  /** Starts a look-up if one is due. False if the waiter has to wait for it. */
  isReady(entry: QueueEntry): boolean {
    const { latest } = this;
    const { ticket, comparedWith } = entry;
    if (latest && !ticket.usualLimits.isLike(latest) && !comparedWith?.isLike(latest)) {
      entry.comparedWith = latest;
      const lookedUp = ticket.lookUpAgain();
      if (isPromise(lookedUp) && !comparedWith) entry.isLookingUp = true;
      void andThen(lookedUp, (demand) => {
        // A slow look-up may give a plan that a still later call has outdated.
        const isNew = demand && (demand.usual ?? demand).limits.isLike(this.latest!);
        if (isNew) ticket.nextDemand = demand;
        if (!isNew && !entry.isLookingUp) return;
        entry.isLookingUp = false;
        this.onNews(entry);
      });
    }
    return !entry.isLookingUp;
  }
}
