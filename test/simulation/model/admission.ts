import { doubtQuiet, endQuiet } from './blocks.js';
import { chargeClaims, checkSpacing, giveBack, passCharges, takePermits } from './charges.js';
import { maybe, must, oneOf } from './choices.js';
import {
  giveUpPlaces,
  isPrompt,
  isRanked,
  joinTurns,
  mayBeAhead,
  mayKeepPlace,
  mayShareQueue,
  mustWait,
  needsTurn,
  overtakes,
  queueOf,
  sharesQueue,
  takeTurn,
  waitersOf,
} from './queues.js';
import { checkRejection, isOverCapacity, isWaitKnown, queuesFor } from './rejections.js';
import { claimsOf, longest, mayBook, measure, refuses, verdictOf } from './verdicts.js';
import { addTask, callerOf, claimOn, explain, isLeaving, nextEvent, stageOf } from './world.js';

/** A world is kept as JSON, which has no infinity. */
const NEVER = Number.MAX_SAFE_INTEGER;

/** The store answers a call that has just come or that waits, or a booked turn comes. */
export function decide(world, call) {
  const event = nextEvent(world, call);
  const isRejected = event?.is === 'rejected';
  if (call.phase === 'booked') {
    must(world.now >= call.wakeAt, event && `call ${call.id} starts before its turn`);
  }
  const verdicts = verdictsOf(world, call);
  if (call.phase === 'arriving') shareSizes(world, call, verdicts);
  if (!verdicts.some(refuses)) return grant(world, call, verdicts);
  if (mayBook(verdicts) && !maybe()) return grant(world, call, verdicts);

  if (call.phase === 'booked') addTask(world, { do: 'giveBack', call: call.id });
  if ((isRejected || isLeaving(world, call)) && !maybe()) {
    return reject(world, call, verdicts, isRejected ? event : undefined);
  }
  return wait(world, call, verdicts);
}

function verdictsOf(world, call) {
  const verdicts = claimsOf(world, call).map((claim) => {
    const verdict = verdictOf(world, call, claim);
    const isOwnQueue = call.queue === claim.key;
    // A waiter that relies on polls may reach its deadline before it hears of a permit.
    const mayMissIt = isOwnQueue && world.now >= call.deadline.earliest && !isPrompt(world);
    verdict.isBehind =
      mustWait(world, call, claim) ||
      ((mayMissIt || mayBeAhead(world, call, claim).length > 0) && maybe());
    return verdict;
  });
  // An earlier stage's permits are needed only once the wait is over, so they may not be asked for yet.
  const stage = verdicts.filter(({ isPermitOnly }) => !isPermitOnly);
  return stage.some(refuses) && stage.length < verdicts.length && maybe() ? stage : verdicts;
}

/** A call with new sizes makes its app's waiters look theirs up again. */
function shareSizes(world, call, verdicts) {
  if (isLeaving(world, call) || verdicts.some(({ isTooCostly }) => isTooCostly)) return;
  for (const { key, policy, isPermitOnly } of verdicts) {
    for (const other of isPermitOnly ? [] : mayShareQueue(world, call, key)) {
      // One that has become too costly may not hear of it before it is first in its queue.
      const level = world.tick.levels[policy.name];
      const isTooCostly = (claim) =>
        claim.key === key && measure(world, other, claim, level).isTooCostly;
      if (claimsOf(world, other).some(isTooCostly)) continue;
      if (other.queue === key && other.unsure.includes(policy.name)) other.resized = policy.name;
    }
  }
}

function grant(world, call, verdicts) {
  must(!verdicts.some((claim) => overtakes(world, call, claim)), `call ${call.id} jumps a queue`);
  const turnMs = Math.max(0, ...verdicts.map((verdict) => verdict.turnMs));
  const event = nextEvent(world, call);
  const hasPassed = event && event.is !== 'rejected';
  must(
    turnMs > 0 || hasPassed || isLeaving(world, call),
    event && `call ${call.id} fits, so it has no cause to be rejected`,
  );
  chargeClaims(world, call, verdicts);
  for (const claim of verdicts) {
    if (claim.isPermitOnly) doubtQuiet(world, claim);
    else endQuiet(world, claim);
  }
  takePermits(call, verdicts);
  if (turnMs > 0) return book(world, call, world.now + turnMs, stageOf(world, call));
  leaveQueue(world, call);
  call.deadline = undefined;
  checkSpacing(world, call);
  if (!hasPassed) return Object.assign(call, { phase: 'unheard' });
  explain(world, event);
  if (event.is === 'started') return Object.assign(call, { phase: 'running' });
  return Object.assign(call, { phase: 'arriving', stage: 1, arrived: world.index });
}

function leaveQueue(world, call) {
  noteProgress(world, call);
  takeTurn(world, call);
  giveUpPlaces(call);
}

/** `paid` are the claims that it has been charged for. */
function book(world, call, wakeAt, paid) {
  const { places } = call;
  leaveQueue(world, call);
  const keys = paid.map(({ key }) => key);
  Object.assign(call, { phase: 'booked', wakeAt, paid: keys, hasMoved: true });
  // Room may stay reserved for what it has yet to be charged.
  call.places = Object.fromEntries(Object.entries(places).filter(([key]) => !keys.includes(key)));
}

/** A call gives up its charges. Its app may give one key's to a waiter, along with the turn. */
export function abandon(world, call, wakeAt) {
  const heirs = stageOf(world, call)
    .filter(needsTurn)
    .flatMap((claim) => sharesQueue(world, call, claim.key).map((heir) => ({ heir, claim })));
  const { heir, claim } = oneOf([{}, ...heirs]);
  if (heir) {
    const { policy, cost, key } = claim;
    const isWeighted = policy.limits.some(({ weighted }) => weighted);
    must(!isWeighted || claimOn(world, heir, key).cost === cost);
    passCharges(world, call, heir, claim);
    book(world, heir, wakeAt, [claim]);
  }
  giveBack(world, call);
}

function reject(world, call, verdicts, event) {
  checkRejection(world, call, verdicts, event);
  explain(world, event);
  finish(world, call, event && 429);
}

/** Ends a call. Its permits and its pending charges reach the store in their own time. */
export function finish(world, call, status) {
  noteProgress(world, call);
  giveUpPlaces(call);
  const hasRun = call.phase === 'running';
  call.phase = 'over';
  dropPermits(world, call);
  const { do: method, stages } = callerOf(world, call);
  if (stages.flat().some(({ policy }) => policy.reserves)) {
    addTask(world, { do: 'endWork', call: call.id, hasRun });
  }
  if (method === 'request' && !call.isClosed && stages.flat().some((c) => c.policy.refundIf)) {
    addTask(world, { do: 'closeResponse', call: call.id, status });
  }
}

function wait(world, call, verdicts) {
  const { now, index } = world;
  const refusing = verdicts.filter(refuses);
  const { queues, isFinal } = queuesFor(world, call, refusing);
  const event = nextEvent(world, call);
  const names = refusing.map(({ policy, isBehind }) => policy.name + (isBehind ? "'s queue" : ''));
  const why = event?.is !== 'rejected' && `call ${call.id} is refused by ${names.join(' and ')}`;
  must(queues.length > 0 && !isFinal, (event || !call.queue) && why);
  const chosen = oneOf(queues);
  const { key, policy } = chosen;
  must(key !== call.queue, event && why);

  const { limit, order, maxWait } = queueOf(chosen);
  const waiters = sharesQueue(world, call, key);
  const isFull = waiters.length >= limit || isOverCapacity(world, call, chosen, waiters);
  const mayEvict = order === 'newestFirst' || isRanked(chosen) || call.phase !== 'arriving';
  const hasRoom = !isFull || mayEvict || waiters.some(({ born }) => born === index);
  must(hasRoom, `the queue of ${policy.name} has no room for call ${call.id}`);
  const waits = verdicts.flatMap((verdict) => verdict.waits);
  // A pending charge may come back at any time.
  const isCertain =
    isWaitKnown(verdicts) &&
    !verdicts.some(({ isBehind }) => isBehind) &&
    !verdicts.some(({ policy }) => world.tick.overrideEnds[policy.name]) &&
    !waits.some(({ isPending }) => isPending);
  const isInVain = !call.deadline && isCertain && longest(waits) > maxWait;
  must(!isInVain, `call ${call.id} would wait past maxWait`);

  if (call.queue && !mayKeepPlace(world, call.queue, key)) noteProgress(world, call);
  call.hasMoved = call.phase !== 'arriving';
  call.waitingSince ??= now;
  // A call that meets several queues may go by the `maxWait` of any of them.
  const { earliest = Infinity, latest = Infinity } = call.deadline ?? {};
  const limits = [latest, now + maxWait].filter(Number.isFinite);
  call.deadline = {
    earliest: Math.min(earliest, world.facts.ticks[call.born].now + maxWait, NEVER),
    latest: limits.length > 0 ? Math.max(...limits) : undefined,
  };
  call.latestDue = Math.max(call.latestDue ?? 0, now + longest(waits), now + chosen.turnMs);
  Object.assign(call, { phase: 'waiting', queue: key });
  for (const claim of claimsOf(world, call).filter(queueOf)) {
    if (mayKeepPlace(world, claim.key, key)) call.places[claim.key] ??= index;
  }
  call.places[key] = index;
  joinTurns(world, call, chosen);
  dropPermits(world, call);
}

function dropPermits(world, call) {
  if (call.permits.length > 0) addTask(world, { do: 'release', call: call.id });
}

/** Each hand-over takes a poll, so the others' time to be served starts again. */
function noteProgress(world, call) {
  if (call.queue) for (const waiter of waitersOf(world)) waiter.dueSince = undefined;
}

/** Whether the store may grant a call that its app then can't let through. */
export function mayBeTakenBack(world, call) {
  if (call.phase === 'booked' || call.wasTakenBack) return false;
  const claims = claimsOf(world, call);
  if (isLeaving(world, call) || claims.some(({ isPermitOnly }) => isPermitOnly)) return true;
  if (!world.facts.hasRoundTrips) return false;
  if (call.queue && nextEvent(world, call)?.is === 'rejected') return true;
  const isNew = (other, key) => (other.places[key] ?? other.formerPlaces[key]) === world.index;
  return claims.some(({ key }) => mayShareQueue(world, call, key).some((o) => isNew(o, key)));
}

/** Until it is taken back, such a grant counts against the other calls of its tick. */
export function grantInVain(world, call) {
  const claims = claimsOf(world, call).filter(({ isPermitOnly }) => !isPermitOnly || maybe());
  const verdicts = claims.map((claim) => verdictOf(world, call, claim));
  must(mayBook(verdicts));
  const wakeAt = world.now + Math.max(0, ...verdicts.map(({ turnMs }) => turnMs));
  addTask(world, { do: 'takeBack', call: call.id, permits: call.permits, wakeAt });
  chargeClaims(world, call, claims);
  takePermits(call, claims);
  for (const claim of claims) doubtQuiet(world, claim);
  call.wasTakenBack = true;
}

export function takeBack(world, call, { permits, wakeAt }) {
  abandon(world, call, wakeAt);
  call.permits = permits;
}
