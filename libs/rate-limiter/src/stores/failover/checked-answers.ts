import { andThen, type MaybePromise } from '../../engine/maybe-promise.js';
import { scopesOf } from '../../engine/policy/identity.js';
import type { Claim, RateLimitStore } from '../../engine/store.js';
import { compileLimits } from '../../limits/compile-limits.js';
import { isObject } from '../../options/setting.js';
import { claimOn } from './snapshot.js';

/** A store with no probe of its own has to answer a peek. */
export function probe(store: RateLimitStore): MaybePromise<unknown> {
  if (store.probe) return store.probe();
  const limits = compileLimits('1/second', 'probe').all;
  const claim = claimOn({ scope: scopesOf('probe').shared, key: '', limits }, -1, 0, 'none');
  return andThen(store.peek([claim]), (answers) => checkAnswers(answers, [claim], true));
}

/** Throws unless a store's answers keep the contract, so that a bug in a custom store can't admit a call. */
export function checkAnswers(answers: unknown, claims: readonly Claim[], isPeek: boolean): void {
  if (!Array.isArray(answers) || answers.length !== claims.length) {
    throw fault('one answer for each claim');
  }
  const statuses = claims.map((claim, at) => statusOf(answers[at], claim));
  const isRefused = statuses.some((status, at) => status === 'refused' && !claims[at]!.shadow);
  const wrong = isPeek || isRefused ? 'charged' : 'fits';
  if (statuses.includes(wrong)) throw fault('all claims charged, or none');
}

/** Checks one answer, and gives its status. */
function statusOf(answer: unknown, { limits }: Claim): unknown {
  if (!isObject(answer) || !['charged', 'fits', 'refused'].includes(answer.status as string)) {
    throw fault("a status of 'charged', 'fits' or 'refused'");
  }
  const { status, readings, delayMs, blockedMs } = answer;
  if (!Array.isArray(readings) || readings.length !== limits.length || !readings.every(isReading)) {
    throw fault('a reading for each limit');
  }
  if (status !== 'fits' && !isAmount(status === 'charged' ? delayMs : blockedMs)) {
    throw fault(status === 'charged' ? 'a delayMs' : 'a blockedMs');
  }
  return status;
}

function isReading(reading: unknown): boolean {
  if (!isObject(reading)) return false;
  const { used, resetMs, waitMs } = reading;
  return isAmount(used) && isAmount(resetMs) && (isAmount(waitMs) || waitMs === Infinity);
}

function isAmount(value: unknown): boolean {
  return typeof value === 'number' && value >= 0 && value < Infinity;
}

function fault(missing: string): TypeError {
  return new TypeError(
    `its answer breaks the contract of RateLimitStore, which asks for ${missing}`,
  );
}
