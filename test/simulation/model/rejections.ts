import { blockIfDue } from './blocks.js';
import { must, oneOf } from './choices.js';
import { isLeaky, rateOf, used } from './counters.js';
import {
  isPrompt,
  isRanked,
  mayBeAhead,
  mayBeEvicted,
  mayShareQueue,
  needsTurn,
  queueOf,
  totalOf,
} from './queues.js';
import { knownWaits, longest, refuses } from './verdicts.js';
import { callerOf, callsOf, countersOf } from './world.js';

const LONGEST_PENDING_WAIT = 60_000;

const isHidden = ({ ms, isPending }) => isPending && ms > LONGEST_PENDING_WAIT;
const waitsOf = (verdicts) => verdicts.flatMap(({ waits }) => waits);
const withTurn = (it) => (it.turn ? { ...it, waits: [...it.waits, it.turn] } : it);

/** A leaky bucket with no `queue` waits for its turn and for a pause, but not for a window. */
function canQueue(world, call, verdict) {
  if (callerOf(world, call).do === 'tryAcquire' || !queueOf(verdict)) return false;
  if (verdict.isTooCostly || (verdict.blockedMs && !verdict.isPaused)) return false;
  return Boolean(verdict.policy.queue) || verdict.waits.length === 0;
}

/** The queues in which a refused call may wait, and whether a policy rejects it all the same. */
export function queuesFor(world, call, refusing) {
  const queues = refusing.filter((verdict) => canQueue(world, call, verdict));
  // Until its turn has come, a call needs no permit.
  const awaitsTurn = queues.some((it) => needsTurn(it) && refuses({ ...it, lacksPermit: false }));
  const rejects = (verdict) =>
    queues.includes(verdict)
      ? verdict.lacksPermit && !verdict.policy.queue && !awaitsTurn
      : !awaitsTurn || refuses({ ...verdict, lacksPermit: false });
  return { queues, isFinal: refusing.some(rejects) };
}

/** Whether a leaky bucket has no room for this call's turns behind those of some waiters. */
export function isOverCapacity(world, call, verdict, waiters) {
  const isOver = ({ limit, counter }) =>
    isLeaky(limit) &&
    used(limit, counter, world.now) + totalOf(world, [call, ...waiters], verdict.key, limit) >
      limit.sizes[verdict.level];
  return needsTurn(verdict) && countersOf(world, verdict).some(isOver);
}

/** Whether time alone is known to be enough. */
export function isWaitKnown(verdicts) {
  const isOpenEnded = ({ isTooCostly, lacksPermit }) => isTooCostly || lacksPermit;
  return !verdicts.some(isOpenEnded) && !waitsOf(verdicts).some(isHidden);
}

/** Holds a rejection to the verdicts, and starts its blocks. A caller that left sees no `event`. */
export function checkRejection(world, call, verdicts, event) {
  const refusing = verdicts.filter(refuses);
  const { queues, isFinal } = queuesFor(world, call, refusing);
  const turnedAwayBy = oneOf(isFinal ? [undefined, ...queues] : queues);
  if (event) checkReason(world, call, { refusing, turnedAwayBy }, event);

  const stageWaitMs = Math.max(
    longest(waitsOf(verdicts.map(withTurn))),
    ...verdicts.map((v) => v.blockedMs),
  );
  const blocks = verdicts.map((verdict) => {
    const isTried = callerOf(world, call).do === 'tryAcquire';
    const isTurnedAway = verdict === turnedAwayBy;
    const mayStart = isTurnedAway || !verdict.policy.queue || isTried;
    const isByQueue = isTurnedAway || (needsTurn(verdict) && !isTried);
    const judged = isTurnedAway ? withTurn(verdict) : verdict;
    return Math.max(
      verdict.blockedMs,
      blockIfDue(world, judged, { stageWaitMs, mayStart, isByQueue }),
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
      limit:
        !named.blockedMs &&
        (named.lacksPermit ||
          named.isBehind ||
          named.waits.length ||
          (named.turnMs && named.policy.queue)),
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

function isCrowdedOut(world, call, verdict) {
  const { key } = verdict;
  const { limit, order } = queueOf(verdict);
  const others = mayShareQueue(world, call, key);
  const booked = callsOf(world).filter((it) => it.phase === 'booked' && it.paid.includes(key));
  const isFull = others.length + booked.length >= limit;
  if (!isFull && !isOverCapacity(world, call, verdict, others)) return false;
  if (isRanked(verdict)) return mayBeEvicted(world, call, verdict);
  // A call that comes from another queue may be older than some who wait.
  const hasComeBack = others.some((it) => it.hasMoved && it.places[key] === world.index);
  if (order === 'oldestFirst') {
    return call.queue !== key || call.born === world.index || hasComeBack;
  }
  const isOlder = (other) => other.queue === key && other.places[key] < call.born;
  return !others.some(isOlder);
}

function isTooLate(world, call, verdict, refusing) {
  const { now, facts } = world;
  const own = facts.ticks[call.born].now + queueOf(verdict).maxWait;
  const deadline = Math.min(own, call.deadline?.earliest ?? own);
  const others = [...mayBeAhead(world, call, verdict), ...mayShareQueue(world, call, verdict.key)];
  const dueTimes = others
    .filter(({ queue }) => queue)
    .flatMap((other) => [other.latestDue, ...knownWaits(world, other).map((ms) => now + ms)]);
  const waitMs = Math.max(
    longest(waitsOf(refusing.map(withTurn))),
    ...refusing.map((each) => each.blockedMs),
  );
  return now >= deadline || Math.max(now + waitMs, ...dueTimes) > deadline;
}

function checkRetryTime(world, call, { verdicts, turnedAwayBy, blocks }, event) {
  const waits = waitsOf(verdicts);
  const time = Math.max(longest(waits), ...blocks);
  // Waiters for a leaky bucket alone hide no window's time, as they can't wait for that window.
  const isContested = (it) => it.isBehind && (it.policy.queue || it.waits.length === 0);
  const isBehind = verdicts.some(isContested);
  const isBlocked = blocks.some(Boolean);
  const latest =
    world.now + Math.max(time, event.retryAfterMs ?? 0, ...verdicts.map((it) => it.turnMs));
  if (verdicts.some(({ policy }) => world.tick.overrideEnds[policy.name] <= latest)) return;
  const allowed = [];
  if (isWaitKnown(verdicts) && (!isBehind || isBlocked)) allowed.push(time);
  // A retry that would only have to queue for another policy is not rejected by it.
  const rejecting = verdicts.filter(
    (verdict) =>
      verdict.policy.name === event.policy || !canQueue(world, call, { ...verdict, blockedMs: 0 }),
  );
  if (!turnedAwayBy && isWaitKnown(rejecting) && !rejecting.some(isContested)) {
    allowed.push(time, Math.max(longest(waitsOf(verdicts).filter((w) => !isHidden(w))), ...blocks));
  }
  // Whatever the order of a queue, its waiters may take the permit that a retry would need.
  const hasRivals = verdicts.some(
    ({ key }, at) => !blocks[at] && mayShareQueue(world, call, key).length > 0,
  );
  if (!isWaitKnown(verdicts) || verdicts.some((it) => it.isBehind) || call.queue || hasRivals) {
    allowed.push(undefined);
  }

  // A pending wait hides nothing if a final one is as long.
  const final = verdicts.map((each) => ({
    ...each,
    waits: each.waits.filter((w) => !w.isPending),
  }));
  const finalTime = Math.max(longest(waitsOf(final)), ...blocks);
  if (isWaitKnown(final) && !isBehind && finalTime === time) allowed.push(time);

  // A turn that is waited for counts toward the time, unless it has to wait for a window anyway.
  const turns = verdicts.map(({ turnMs }) => turnMs);
  const mayCountTurn = turnedAwayBy || verdicts.some((it) => it.turnMs && it.policy.queue);
  for (const ms of mayCountTurn ? allowed.filter((each) => each !== undefined) : []) {
    allowed.push(...turns.map((turnMs) => Math.max(ms, turnMs)));
  }

  if (event.reason === 'queueFull' && turnedAwayBy && !isBlocked) {
    // A full queue may tell when its first waiter is due, which its app knows as of its last poll.
    if (!isPrompt(world) || world.tick.actions.length > 1) return;
    const waiters = mayShareQueue(world, call, turnedAwayBy.key).filter(({ queue }) => queue);
    const roomTimes = waiters.flatMap((waiter) => knownWaits(world, waiter));
    roomTimes.push(...timesToRoom(world, call, turnedAwayBy, waiters));
    if (needsTurn(turnedAwayBy) && call.queue) return;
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

/** When a leaky bucket will have room for a call behind its waiters. Rounding may add a millisecond. */
function timesToRoom(world, call, verdict, waiters) {
  if (!verdict.turn) return [];
  const { limit, counter } = verdict.turn;
  const turns = totalOf(world, [call, ...waiters], verdict.key, limit) - limit.sizes[verdict.level];
  const ms = Math.max(
    1,
    Math.ceil((counter.end + turns * limit.window) / rateOf(limit, counter)) - world.now,
  );
  return [ms, ms + 1];
}
