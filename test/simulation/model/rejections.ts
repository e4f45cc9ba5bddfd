import { blockIfDue } from './blocks.js';
import { must, oneOf } from './choices.js';
import { isLeaky } from './counters.js';
import { isPrompt, mayBeAhead, mayShareQueue } from './queues.js';
import { knownWaits, longest, refuses } from './verdicts.js';
import { callerOf } from './world.js';

const LONGEST_PENDING_WAIT = 60_000;

const isFullBucket = ({ waits }) => waits.some(({ limit }) => isLeaky(limit));
const isHidden = ({ ms, isPending }) => isPending && ms > LONGEST_PENDING_WAIT;
const waitsOf = (verdicts) => verdicts.flatMap(({ waits }) => waits);

export function canQueue(world, call, verdict) {
  const mayWait = callerOf(world, call).do !== 'tryAcquire' && verdict.policy.queue;
  return Boolean(mayWait) && !verdict.isTooCostly && (!verdict.blockedMs || verdict.isPaused);
}

/** Whether time alone is known to be enough. */
export function isWaitKnown(verdicts) {
  const isOpenEnded = ({ isTooCostly, lacksPermit }) => isTooCostly || lacksPermit;
  return !verdicts.some(isOpenEnded) && !waitsOf(verdicts).some(isHidden);
}

/** Holds a rejection to the verdicts, and starts its blocks. A caller that left sees no `event`. */
export function checkRejection(world, call, verdicts, event) {
  const refusing = verdicts.filter(refuses);
  const queues = refusing.filter((verdict) => canQueue(world, call, verdict));
  const isFinal = queues.length < refusing.length || refusing.some(isFullBucket);
  const turnedAwayBy = oneOf(isFinal ? [undefined, ...queues] : queues);
  if (event) checkReason(world, call, { refusing, turnedAwayBy }, event);

  const stageWaitMs = Math.max(longest(waitsOf(verdicts)), ...verdicts.map((v) => v.blockedMs));
  const blocks = verdicts.map((verdict) => {
    const isByQueue = verdict === turnedAwayBy;
    const mayStart =
      isByQueue || !verdict.policy.queue || callerOf(world, call).do === 'tryAcquire';
    return Math.max(
      verdict.blockedMs,
      blockIfDue(world, verdict, { stageWaitMs, mayStart, isByQueue }),
    );
  });
  if (event) checkRetryTime(world, call, { verdicts, turnedAwayBy, blocks }, event);
}

function checkReason(world, call, { refusing, turnedAwayBy }, { policy, reason }) {
  const why = `call ${call.id} has no cause to be rejected by ${policy} as ${reason}`;
  const named = refusing.find((verdict) => verdict.policy.name === policy);
  must(named, why);
  if (!turnedAwayBy) {
    const causes = {
      blocked: named.blockedMs,
      tooCostly: named.isTooCostly,
      queueFull: isFullBucket(named),
      limit: !named.blockedMs && (named.lacksPermit || named.isBehind || named.waits.length),
    };
    return must(causes[reason], why);
  }
  must(named === turnedAwayBy, why);
  if (named.blockedMs) {
    const cannotWait = isCrowdedOut(world, call, named) || isTooLate(world, call, named, refusing);
    return must(reason === 'blocked' && cannotWait, why);
  }
  if (reason === 'queueFull') return must(isCrowdedOut(world, call, named), why);
  return must(reason === 'queueTimeout' && isTooLate(world, call, named, refusing), why);
}

function isCrowdedOut(world, call, { key, policy }) {
  const others = mayShareQueue(world, call, key);
  if (others.length < policy.queue.limit) return false;
  if (policy.queue.order === 'oldestFirst') return call.queue !== key || call.born === world.index;
  const isOlder = (other) => other.queue === key && other.places[key] < call.born;
  return call.queue !== undefined && !others.some(isOlder);
}

function isTooLate(world, call, verdict, refusing) {
  const { now, facts } = world;
  const own = facts.ticks[call.born].now + verdict.policy.queue.maxWait;
  const deadline = Math.min(own, call.deadline?.earliest ?? own);
  const others = [...mayBeAhead(world, call, verdict), ...mayShareQueue(world, call, verdict.key)];
  const dueTimes = others
    .filter(({ queue }) => queue)
    .flatMap((other) => [other.latestDue, ...knownWaits(world, other).map((ms) => now + ms)]);
  const waitMs = Math.max(longest(waitsOf(refusing)), ...refusing.map((each) => each.blockedMs));
  return now >= deadline || Math.max(now + waitMs, ...dueTimes) > deadline;
}

function checkRetryTime(world, call, { verdicts, turnedAwayBy, blocks }, event) {
  const waits = waitsOf(verdicts);
  const time = Math.max(longest(waits), ...blocks);
  const isBehind = verdicts.some((verdict) => verdict.isBehind);
  const isBlocked = blocks.some(Boolean);
  const allowed = [];
  if (isWaitKnown(verdicts) && (!isBehind || isBlocked)) allowed.push(time);
  // A retry that would only have to queue for another policy is not rejected by it.
  const rejecting = verdicts.filter(
    (verdict) =>
      verdict.policy.name === event.policy || !canQueue(world, call, { ...verdict, blockedMs: 0 }),
  );
  if (!turnedAwayBy && isWaitKnown(rejecting) && !rejecting.some((each) => each.isBehind)) {
    allowed.push(time, Math.max(longest(waitsOf(verdicts).filter((w) => !isHidden(w))), ...blocks));
  }
  // Whatever the order of a queue, its waiters may take the permit that a retry would need.
  const hasRivals = verdicts.some(
    ({ key }, at) => !blocks[at] && mayShareQueue(world, call, key).length > 0,
  );
  if (!isWaitKnown(verdicts) || isBehind || call.queue || hasRivals) {
    allowed.push(undefined);
  }

  // A pending wait hides nothing if a final one is as long.
  const final = verdicts.map((each) => ({
    ...each,
    waits: each.waits.filter((w) => !w.isPending),
  }));
  const finalTime = Math.max(longest(waitsOf(final)), ...blocks);
  if (isWaitKnown(final) && !isBehind && finalTime === time) allowed.push(time);

  if (event.reason === 'queueFull' && turnedAwayBy && !isBlocked) {
    // A full queue may tell when its first waiter is due, which its app knows as of its last poll.
    if (!isPrompt(world) || world.tick.actions.length > 1) return;
    const waiters = mayShareQueue(world, call, turnedAwayBy.key).filter(({ queue }) => queue);
    const roomTimes = waiters.flatMap((waiter) => knownWaits(world, waiter));
    allowed.push(...roomTimes, ...roomTimes.map((ms) => Math.max(ms, time)));
  }
  const expected = [...new Set(allowed)].map((ms) => ms ?? 'none').join(' or ');
  const causes = Object.entries({
    'no permit': verdicts.some(({ lacksPermit }) => lacksPermit),
    'others ahead': isBehind,
    'pending charges': waits.some(({ isPending }) => isPending),
    'a block': isBlocked,
  }).flatMap(([cause, applies]) => (applies ? [`, with ${cause}`] : []));
  must(
    allowed.includes(event.retryAfterMs),
    `the retry time of call ${call.id} should be ${expected}${causes.join('')}`,
  );
}
