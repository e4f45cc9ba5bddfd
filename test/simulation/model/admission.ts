import { doubtQuiet, endQuiet } from './blocks.js';
import {
  chargeClaims,
  checkSpacing,
  giveBack,
  goFirst,
  leakyBucketsOf,
  mixWithOldTurns,
  swapTurns,
  takePermits,
} from './charges.js';
import { maybe, must, oneOf } from './choices.js';
import { isConcurrency, isLeaky } from './counters.js';
import {
  giveUpPlaces,
  isPrompt,
  mayBeAhead,
  mayKeepPlace,
  mayShareQueue,
  mustWait,
  overtakes,
  waitersOf,
} from './queues.js';
import { canQueue, checkRejection, isWaitKnown } from './rejections.js';
import { claimsOf, longest, measure, refuses, verdictOf } from './verdicts.js';
import { addTask, callerOf, explain, hasPermits, isLeaving, nextEvent } from './world.js';

/** The store answers a call that has just come, that waits, or whose sleep ends. */
export function decide(world, call) {
  if (call.phase === 'sleeping') {
    must(
      world.now >= call.wakeAt || call.mayWakeEarly,
      nextEvent(world, call) && `call ${call.id} wakes before its turn`,
    );
    swapTurns(world, call);
  }
  const verdicts = verdictsOf(world, call);
  if (call.phase === 'arriving') shareSizes(world, call, verdicts);
  if (!verdicts.some(refuses)) return grant(world, call, verdicts);

  if (call.phase === 'sleeping') addTask(world, { do: 'giveBack', call: call.id });
  const event = nextEvent(world, call);
  const isRejected = event?.is === 'rejected';
  if ((isRejected || isLeaving(world, call)) && !maybe()) {
    return reject(world, call, verdicts, isRejected ? event : undefined);
  }
  return wait(world, call, verdicts);
}

const hasTurns = ({ policy }) => policy.limits.some(isLeaky);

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
  // Permits are needed only once the wait is over, so a call that must wait, or that books a turn,
  // may not ask for them yet.
  const stage = verdicts.filter(({ isPermitOnly }) => !isPermitOnly);
  const mayBook = callerOf(world, call).do !== 'tryAcquire' && stage.some(hasTurns);
  const mayPutOff = mayBook
    ? verdicts.some(hasPermits)
    : stage.some(refuses) && stage.length < verdicts.length;
  if (!mayPutOff || !maybe()) return verdicts;
  if (!mayBook) return stage;
  return stage.map((verdict) => {
    const isBehind = verdict.isBehind && !verdict.policy.limits.every(isConcurrency);
    return { ...verdict, isBehind, lacksPermit: false, skipsPermit: true };
  });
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
  const sleepMs = Math.max(0, ...verdicts.map((verdict) => verdict.sleepMs));
  const skipsPermits = verdicts.some(({ skipsPermit }) => skipsPermit);
  const sleeps = sleepMs > 0 || skipsPermits;
  const event = nextEvent(world, call);
  const hasPassed = event && event.is !== 'rejected';
  must(
    sleeps || hasPassed || isLeaving(world, call),
    event && `call ${call.id} fits, so it has no cause to be rejected`,
  );
  chargeClaims(world, call, verdicts);
  for (const claim of verdicts) {
    if (claim.isPermitOnly) doubtQuiet(world, claim);
    else endQuiet(world, claim);
  }
  noteProgress(world, call);
  const mayKeepPermits = call.queue && call.hasSleptAfterQueue;
  if (sleeps && call.queue) call.hasSleptAfterQueue = true;
  giveUpPlaces(call);

  if (sleeps) {
    const hasSlept = call.sleptAt !== undefined;
    Object.assign(call, { phase: 'sleeping', wakeAt: world.now + sleepMs, sleptAt: world.index });
    mixWithOldTurns(world, call);
    call.mayWakeEarly = leakyBucketsOf(world, call).some(({ counter }) => counter.abandoned);
    if (call.mayWakeEarly) addTask(world, { do: 'swapTurns', call: call.id });
    if (hasSlept) goFirst(world, call);
    // The store may have granted permits along with the turn, which then go straight back.
    if (!skipsPermits) takePermits(call, verdicts);
    // One that has lost its permits to others before may keep them, or it might never run.
    return mayKeepPermits && maybe() ? undefined : dropPermits(world, call);
  }
  takePermits(call, verdicts);
  checkSpacing(world, call);
  if (!hasPassed) return Object.assign(call, { phase: 'unheard' });
  explain(world, event);
  if (event.is === 'started') return Object.assign(call, { phase: 'running' });
  return Object.assign(call, { phase: 'arriving', stage: 1, arrived: world.index });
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
  const queues = refusing.filter((verdict) => canQueue(world, call, verdict));
  const lacksOnlyPermit = (verdict) => !refuses({ ...verdict, lacksPermit: false });
  const mayWait = (verdict) => queues.includes(verdict) || lacksOnlyPermit(verdict);
  const event = nextEvent(world, call);
  const names = refusing.map(({ policy, isBehind }) => policy.name + (isBehind ? "'s queue" : ''));
  const why = event?.is !== 'rejected' && `call ${call.id} is refused by ${names.join(' and ')}`;
  must(queues.length > 0 && refusing.every(mayWait), (event || !call.queue) && why);
  const { key, policy } = oneOf(queues);
  must(key !== call.queue, event && why);

  const { limit, order, maxWait } = policy.queue;
  const waiters = mayShareQueue(world, call, key).filter(({ queue }) => queue === key);
  const hasRoom = waiters.length < limit || order === 'newestFirst' || key in call.places;
  must(hasRoom, `the queue of ${policy.name} has no room for call ${call.id}`);
  const waits = verdicts.flatMap((verdict) => verdict.waits);
  // A pending charge may come back at any time.
  const isCertain =
    isWaitKnown(verdicts) &&
    !verdicts.some(({ isBehind }) => isBehind) &&
    !waits.some(({ isPending }) => isPending);
  const isInVain = !call.queue && isCertain && longest(waits) > maxWait;
  must(!isInVain, `call ${call.id} would wait past maxWait`);

  if (call.queue && !mayKeepPlace(world, call.queue, key)) noteProgress(world, call);
  call.hasMoved = call.queue !== undefined || call.phase === 'sleeping';
  call.waitingSince ??= now;
  // A call that meets several queues may go by the `maxWait` of any of them.
  const { earliest = Infinity, latest = 0 } = call.deadline ?? {};
  call.deadline = {
    earliest: Math.min(earliest, world.facts.ticks[call.born].now + maxWait),
    latest: Math.max(latest, call.waitingSince + maxWait),
  };
  call.latestDue = Math.max(call.latestDue ?? 0, now + longest(waits));
  Object.assign(call, { phase: 'waiting', queue: key });
  call.places[key] = index;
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
  if (call.phase === 'sleeping' || call.wasTakenBack) return false;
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
  must(!claims.some((claim) => refuses(verdictOf(world, call, claim))));
  addTask(world, { do: 'takeBack', call: call.id, permits: call.permits });
  chargeClaims(world, call, claims);
  takePermits(call, claims);
  for (const claim of claims) doubtQuiet(world, claim);
  call.wasTakenBack = true;
}

export function takeBack(world, call, { permits }) {
  call.permits = permits;
  giveBack(world, call);
}
