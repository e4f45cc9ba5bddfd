import { andThen, type MaybePromise } from '../../engine/maybe-promise.js';
import { scopesOf } from '../../engine/policy/identity.js';
import type { RateLimitStore } from '../../engine/store.js';
import { compileLimits } from '../../limits/compile-limits.js';
import { checkAnswers } from './checked-answers.js';
import { claimOn } from './uses.js';

/** A store with no probe of its own has to answer a peek. */
export function probe(store: RateLimitStore): MaybePromise<unknown> {
  if (store.probe) return store.probe();
  const limits = compileLimits('1/second', 'probe').all;
  const claim = claimOn({ scope: scopesOf('probe').shared, key: '', limits }, -1, 0, 'none');
  return andThen(store.peek([claim]), (answers) => checkAnswers(answers, [claim], true));
}
