import type { LimitSet } from '../../limits/limit-set.js';
import { andThen, isPromise, orElse } from '../maybe-promise.js';
import type { Demand } from '../policy/applied-policy.js';
import { SAMPLE_MS } from '../policy/latency-controller.js';
import type { QueueEntry } from './waiter.js';

/** A look-up that hangs holds a queue up for this long. */
const LOOK_UP_MS = 1000;

/**
 * Runs `limits` again for one queue's waiters, before they are asked for. A look-up is due when a new call
 * for the key has other limits, as after a change of plan, and all the time under `adaptive`.
 */
export class PlanChanges {
  /** The limits of the latest call for the key. */
  latest: LimitSet | undefined;

  /** `onNews` is called for a waiter that has new limits, or no longer has to wait for them. */
  constructor(private readonly onNews: (entry: QueueEntry) => void) {}

  lookUpIfDue(entry: QueueEntry, now: number): void {
    const { latest } = this;
    const { ticket, comparedWith } = entry;
    const { isScaled } = ticket.baseLimits;
    const isDue = isScaled
      ? now - entry.lookedUpAt >= SAMPLE_MS
      : latest && !ticket.baseLimits.isLike(latest) && !comparedWith?.isLike(latest);
    if (!isDue || now < entry.lookUpDeadline) return;
    entry.comparedWith = latest ?? ticket.baseLimits;
    entry.lookedUpAt = now;
    // A `limits` function that throws now leaves the waiter the limits that it has.
    const lookedUp = orElse<Demand | undefined>(
      () => ticket.demand.applied.withLimitsAgain(ticket.demand, ticket.holder),
      () => undefined,
    );
    // Only its first look-up holds a waiter, or plans that keep changing could do so for ever.
    if (isPromise(lookedUp) && !comparedWith) entry.lookUpDeadline = now + LOOK_UP_MS;
    void andThen(lookedUp, (demand) => {
      const limits = demand && (demand.base ?? demand).limits;
      // A slow look-up may give a plan that a still later call has outdated.
      const isNew = isScaled ? !limits?.isLike(ticket.baseLimits) : limits?.isLike(this.latest!);
      if (isNew) ticket.nextDemand = demand;
      if (!isNew && entry.lookUpDeadline === 0) return;
      entry.lookUpDeadline = 0;
      this.onNews(entry);
    });
  }
}
