import type { Answered, Stage, Step } from '../admission/stage.js';
import type { Ticket } from '../admission/ticket.js';
import { andThen, type MaybePromise } from '../maybe-promise.js';
import type { SafeStore } from '../safe-store.js';
import type { Precedence } from './precedence.js';

/** What is to be done with a stage, once its step is known. */
export type Next<T> = (stage: Stage, step: Step) => MaybePromise<T>;

export interface Ask {
  /** How far ahead a leaky bucket may book the call's turn. */
  readonly horizonMs: number;
  /** The ticket in whose queue the call is waiting, if it is. */
  readonly current?: Ticket;
  /** Set on the ask that follows a peek, while the tickets' readings are fresh. */
  readonly hasPeeked?: boolean;
  /** Set once a call that can't wait has had its second try. */
  readonly hasRetried?: boolean;
}

/**
 * Asks the store for what a stage lacks, without letting it pass a waiter of this process. `next` runs
 * as soon as the answer is read, so that a call joins its queue before any later answer can pass it.
 */
export function askInOrder<T>(
  store: SafeStore,
  precedence: Precedence,
  stage: Stage,
  ask: Ask,
  next: (stage: Stage, step: Answered) => MaybePromise<T>,
): MaybePromise<T> {
  stage.updateLimits();
  // A call behind a waiter is only read, as another of its policies may reject it at once.
  const isPeek = precedence.holdsBack(stage, ask.hasPeeked ?? false);
  const claims = stage.claims(precedence, ask.horizonMs);
  return andThen(isPeek ? store.peek(claims) : store.acquire(claims), (answers) => {
    const again = (changes: Partial<Ask>) =>
      askInOrder(store, precedence, stage, { ...ask, ...changes }, next);
    stage.applyResults(claims, answers, isPeek);
    const fits = !stage.refused;
    // The waiters that held the call back have gone while the peek was on its way.
    if (fits && isPeek && !precedence.holdsBack(stage, true)) return again({ hasPeeked: true });
    precedence.refuseIfBehind(stage, claims, fits && !isPeek);
    if (fits && !isPeek && stage.refused) {
      // The call was charged, but a waiter has joined ahead of it meanwhile. If that waiter is only
      // asking anew, as after a change of limits, a call that can't wait for it tries once more.
      const mayRetry =
        !stage.mode.mayWait && !ask.hasRetried && !precedence.holdsBack(stage, false);
      stage.undo();
      if (mayRetry) return again({ hasPeeked: false, hasRetried: true });
    }
    return next(stage, stage.stepAfter(answers, ask.current));
  });
}
