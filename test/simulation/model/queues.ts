import { must } from './choices.js';
import { amountOf, isLeaky } from './counters.js';
import { callerOf, callsOf, claimOn, isLeaving, nextEvent } from './world.js';

// A waiter stands in one queue, `call.queue`. `call.places` has the tick at which it joined that
// one and each that may keep room for it. An app hears late of what the store has done, so the
// places given up in this tick, `call.formerPlaces`, may still count.

/** The queue of a leaky bucket whose policy states none. */
const OF_BUCKET = { limit: Infinity, order: 'oldestFirst', maxWait: Infinity };

const placeOf = (call, key) => call.places[key] ?? call.formerPlaces[key];
const inOneApp = (world, one, other) => callerOf(world, one).app === callerOf(world, other).app;

export const needsTurn = ({ policy, isPermitOnly }) => !isPermitOnly && policy.limits.some(isLeaky);
export const queueOf = (claim) => claim.policy.queue ?? (needsTurn(claim) ? OF_BUCKET : undefined);
export const isRanked = ({ policy: { queue } }) => queue?.priority || queue?.fairBy;
export const waitersOf = (world) => callsOf(world).filter(({ queue }) => queue);

export function priorityOf(world, call, { policy }) {
  return (policy.queue?.priority && callerOf(world, call).priority) || 0;
}

export function groupOf(world, call, { policy }) {
  return policy.queue?.fairBy ? callerOf(world, call).tenant : '';
}

export function giveUpPlaces(call) {
  Object.assign(call.formerPlaces, call.places);
  call.places = {};
  call.queue = call.dueSince = call.waitingSince = call.latestDue = call.turn = undefined;
}

/** Nobody holds up a shared queue while waiting in one of their own. */
export function mayKeepPlace({ facts }, kept, current) {
  return facts.policies[kept].key !== 'shared' || facts.policies[current].key === 'shared';
}

/** The others that may take up room in the queue of this call's app. */
export function mayShareQueue(world, call, key) {
  return callsOf(world).filter(
    (other) => other !== call && placeOf(other, key) >= 0 && inOneApp(world, call, other),
  );
}

/** The others that wait in it for certain. */
export function sharesQueue(world, call, key) {
  return mayShareQueue(world, call, key).filter(({ queue }) => queue === key);
}

/** What some calls ask of one limit of a key. */
export function totalOf(world, calls, key, limit) {
  return calls.reduce((total, call) => total + amountOf(limit, claimOn(world, call, key).cost), 0);
}

/** Those that the library may put ahead of this call. */
export function mayBeAhead(world, call, claim) {
  const { key } = claim;
  if (!queueOf(claim)) return [];
  const isOldestFirst = queueOf(claim).order === 'oldestFirst';
  const joined = call.queue === key ? call.places[key] : Infinity;
  return callsOf(world).filter((other) => {
    if (other === call || !(placeOf(other, key) >= 0)) return false;
    if (!isOldestFirst && !isRanked(claim) && !inOneApp(world, call, other)) return false;
    const lead = priorityOf(world, other, claim) - priorityOf(world, call, claim);
    if (lead !== 0) return lead > 0;
    if (other.queue !== key) return true;
    if (isRanked(claim) && (claim.policy.queue.fairBy || !inOneApp(world, call, other))) {
      return true;
    }
    if (isOldestFirst) return other.born <= joined;
    return call.phase !== 'arriving' ? placeOf(other, key) >= call.born : other.born === call.born;
  });
}

/** Whether somebody waits whom this call must not pass. */
export function mustWait(world, call, claim) {
  const { key, policy } = claim;
  if (!queueOf(claim) || (call.queue !== key && key in call.places)) return false;
  const isOldestFirst = queueOf(claim).order === 'oldestFirst';
  return waitersOf(world).some((other) => {
    if (other === call || other.queue !== key || other.places[key] === world.index) return false;
    // It may have left the queue with its grant still on the way.
    if (other.wasTakenBack && isLeaving(world, other)) return false;
    const isLocal = inOneApp(world, call, other);
    const lead = priorityOf(world, other, claim) - priorityOf(world, call, claim);
    // The store knows only of each app's first waiter, and hears late of the next.
    if (lead !== 0) return lead > 0 && (isLocal || isSettled(world, other, key));
    if (isRanked(claim) && !isLocal) return !call.queue && isSettled(world, other, key);
    if (groupOf(world, other, claim) !== groupOf(world, call, claim)) return call.queue !== key;
    if (!isOldestFirst) return isLocal && call.queue === key && other.arrived > call.places[key];
    if (other.places[key] >= (claim.isPermitOnly ? call.born : call.arrived)) return false;
    return isLocal || (!policy.queue?.fairBy && !hasTheTurn(world, call, key, other));
  });
}

/** Whether an app's place with the store stands for its waiters in the queue, and no others. */
function isSettled(world, waiter, key) {
  return mayShareQueue(world, waiter, key).every(({ queue }) => queue === key);
}

/** The app whose first waiter has waited longest serves all of its waiters that fit. */
function hasTheTurn(world, call, key, rival) {
  const joinedAt = world.facts.ticks[rival.places[key]].now;
  const own = [call, ...mayShareQueue(world, call, key)];
  return call.queue && own.some(({ born }) => world.facts.ticks[born].now <= joinedAt);
}

/** Calls of one tick have an order only if they were made one after another on one limiter. */
export function overtakes(world, call, claim) {
  if (queueOf(claim)?.order !== 'oldestFirst' || isRanked(claim)) return false;
  if (callerOf(world, call).do === 'request') return false;
  return callsOf(world).some((other) => {
    if (other.id >= call.id || other.born !== call.born || !inOneApp(world, call, other)) {
      return false;
    }
    const { do: method, stages } = callerOf(world, other);
    if (method !== 'acquire' || stages[0][0]?.key !== claim.key) return false;
    if (isLeaving(world, other) || nextEvent(world, other)?.is === 'rejected') return false;
    return other.phase === 'arriving' || other.queue === claim.key;
  });
}

const turnCostOf = ({ policy, cost }) =>
  policy.byUnit ? Math.max(...policy.limits.map((limit) => amountOf(limit, cost))) : cost;

/** A waiter's `turn` has how much other groups may be served before its own, and how much each has been. */
export function joinTurns(world, call, claim) {
  const mate = rivalsOf(world, call, claim).find((other) => isInGroup(world, call, other, claim));
  const credit = Math.max(turnCostOf(claim), mate?.turn.credit ?? 0);
  call.turn = claim.policy.queue?.fairBy ? { credit, served: {} } : undefined;
}

/** A waiter is served. Its group must not have had more than its turn beside any that still waits. */
export function takeTurn(world, call) {
  const claim = call.turn && claimOn(world, call, call.queue);
  const group = claim && groupOf(world, call, claim);
  for (const other of claim ? rivalsOf(world, call, claim) : []) {
    if (isInGroup(world, call, other, claim)) {
      other.turn = { credit: turnCostOf(claim), served: {} };
    } else if (other.places[claim.key] < world.index) {
      const served = other.turn.served[group] ?? 0;
      must(served <= other.turn.credit, `call ${call.id} takes the turn of call ${other.id}`);
      other.turn.served[group] = served + turnCostOf(claim);
    }
  }
}

/** The other waiters of its priority in its app's queue. */
function rivalsOf(world, call, claim) {
  return sharesQueue(world, call, claim.key).filter(
    (other) => other.turn && priorityOf(world, other, claim) === priorityOf(world, call, claim),
  );
}

function isInGroup(world, call, other, claim) {
  return groupOf(world, call, claim) === groupOf(world, other, claim);
}

/** Whether a full queue may choose this call: no waiter has a lower priority, or a longer group in it. */
export function mayBeEvicted(world, call, claim) {
  const others = sharesQueue(world, call, claim.key);
  const lead = (other) => priorityOf(world, other, claim) - priorityOf(world, call, claim);
  const lengthOf = (member) =>
    [call, ...others].filter((it) => lead(it) === 0 && isInGroup(world, member, it, claim)).length;
  return others.every((it) => lead(it) > 0 || (lead(it) === 0 && lengthOf(it) <= lengthOf(call)));
}

/** Whether no waiter depends on a poll: there is one app, and each waits for one policy. */
export function isPrompt(world) {
  const hasOnePolicy = (call) => callerOf(world, call).stages.flat().length === 1;
  const waited = callsOf(world).filter(
    ({ queue, formerPlaces }) => queue || Object.keys(formerPlaces).length > 0,
  );
  return world.facts.scenario.apps === 1 && waited.every(hasOnePolicy);
}
