import { doubtQuiet } from './blocks.js';
import { must } from './choices.js';
import { amountOf, charge, isConcurrency, isLeaky, rateOf, refund } from './counters.js';
import { callerOf, countersOf, hasPermits, stageOf } from './world.js';

function isPendingUnder(world, call, { name, refundIf, reserves }) {
  const awaitsOutcome = refundIf && callerOf(world, call).do === 'request' && !call.isClosed;
  return awaitsOutcome || (reserves && !call.isDone && !call.settled?.includes(name)) || undefined;
}

function updatePending(world, call) {
  for (const claim of callerOf(world, call).stages.flat()) {
    if (isPendingUnder(world, call, claim.policy)) continue;
    for (const { counter } of countersOf(world, claim)) {
      for (const each of counter.charges) if (each.call === call.id) each.isPending = undefined;
    }
  }
}

export function chargeClaims(world, call, claims) {
  for (const claim of claims.filter(({ isPermitOnly }) => !isPermitOnly)) {
    const isPending = isPendingUnder(world, call, claim.policy);
    for (const { limit, counter, amount } of countersOf(world, claim)) {
      charge(limit, counter, { call: call.id, amount, isPending }, world.now);
    }
  }
}

export function takePermits(call, claims) {
  call.permits = [...call.permits, ...claims.filter(hasPermits).map(({ key }) => key)].sort();
}

/** Gives back what the call's stage charged it. */
export function giveBack(world, call) {
  for (const claim of stageOf(world, call)) {
    for (const { limit, counter } of countersOf(world, claim)) {
      refund(limit, counter, call.id, world.now);
    }
  }
}

/** Passes what a call was charged under one key to another call. */
export function passCharges(world, from, to, claim) {
  for (const { counter } of countersOf(world, claim)) {
    for (const each of counter.charges) if (each.call === from.id) each.call = to.id;
    counter.charges.sort((one, other) => one.call - other.call);
  }
  if (from.permits.includes(claim.key)) to.permits = [...to.permits, claim.key].sort();
  from.permits = from.permits.filter((key) => key !== claim.key);
}

function leakyBucketsOf(world, call) {
  const counters = stageOf(world, call).flatMap((claim) => countersOf(world, claim));
  return counters.filter(({ limit }) => isLeaky(limit));
}

const turnOf = (counter, call) => counter.charges.find((each) => each.call === call.id);

/** Holds the starts under a stage's only leaky bucket to its rate. */
export function checkSpacing(world, call) {
  const [bucket, another] = leakyBucketsOf(world, call);
  if (!bucket || another || !turnOf(bucket.counter, call)) return;
  const { limit, counter, amount } = bucket;
  must(!(world.now < counter.nextStart), `call ${call.id} starts too soon after the one before`);
  counter.nextStart = world.now + Math.floor((amount * limit.window) / rateOf(limit, counter));
}

/** A settlement by unit is for every policy of the call. */
export function settle(world, call, { policy: name, cost }) {
  const { byUnit } = world.facts.scenario.policies.find((policy) => policy.name === name);
  for (const claim of callerOf(world, call).stages.flat()) {
    const { policy } = claim;
    const isPriced = (limit) => limit.weighted && !isConcurrency(limit);
    const isNamed = byUnit ? policy.byUnit : policy.name === name;
    // One with nothing to estimate has nothing to wait for either.
    if (!isNamed && (!byUnit || policy.limits.some(isPriced))) continue;
    call.settled = [...(call.settled ?? []), policy.name];
    if (isNamed && cost !== claim.cost) correct(world, call, claim, cost);
  }
  updatePending(world, call);
}

function correct(world, call, claim, cost) {
  for (const { limit, counter, amount } of countersOf(world, claim)) {
    if (!limit.weighted) continue;
    const change = amountOf(limit, cost) - amount;
    if (change < 0) {
      refund(limit, counter, call.id, world.now, -change);
      counter.nextStart = undefined;
    } else {
      const isPending = isPendingUnder(world, call, claim.policy);
      charge(
        limit,
        counter,
        { call: call.id, amount: change, isExtra: true, isPending },
        world.now,
      );
      doubtQuiet(world, claim);
    }
    for (const each of counter.charges) if (each.call === call.id) each.isCorrected = true;
  }
}

/** Ends a call's reservations. If its handler never ran, the estimates go back. */
export function endWork(world, call, { hasRun }) {
  call.isDone = true;
  for (const claim of callerOf(world, call).stages.flat()) {
    if (hasRun || !claim.policy.reserves) continue;
    for (const { limit, counter } of countersOf(world, claim)) {
      if (!limit.weighted) continue;
      refund(limit, counter, call.id, world.now);
      counter.nextStart = undefined;
    }
  }
  updatePending(world, call);
}

/** Ends a request's pending charges. With no status, its client has left and they all stand. */
export function closeResponse(world, call, status) {
  call.isClosed = true;
  const outcome = status && (status === 200 ? 'ok' : 'failed');
  for (const claim of callerOf(world, call).stages.flat()) {
    for (const { limit, counter } of countersOf(world, claim)) {
      if (outcome && claim.policy.refundIf === outcome) {
        refund(limit, counter, call.id, world.now);
        counter.nextStart = undefined;
      }
    }
  }
  updatePending(world, call);
}
