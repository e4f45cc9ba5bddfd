import { doubtQuiet } from './blocks.js';
import { between, must } from './choices.js';
import { age, amountOf, charge, isConcurrency, isLeaky, refund } from './counters.js';
import { callerOf, callsOf, countersOf, hasPermits, stageOf } from './world.js';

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

/** Gives back what the call's stage charged it. `isOrderly` if it is a sleeper that leaves. */
export function giveBack(world, call, isOrderly) {
  for (const claim of stageOf(world, call)) {
    for (const each of countersOf(world, claim)) {
      if (isLeaky(each.limit)) abandonTurn(world, call, each, isOrderly);
      else refund(each.limit, each.counter, call.id, world.now);
    }
  }
}

export function leakyBucketsOf(world, call) {
  const counters = stageOf(world, call).flatMap((claim) => countersOf(world, claim));
  return counters.filter(({ limit }) => isLeaky(limit));
}

const turnOf = (counter, call) => counter.charges.find((each) => each.call === call.id);

function sleepersOn(world, counter) {
  const sleepers = callsOf(world).filter(({ phase }) => phase === 'sleeping');
  return sleepers.filter((call) => leakyBucketsOf(world, call).some((b) => b.counter === counter));
}

function abandonTurn(world, call, { limit, counter, cost, amount }, isOrderly) {
  const turn = turnOf(counter, call);
  const others = sleepersOn(world, counter).filter(
    (other) => other !== call && callerOf(world, other).app === callerOf(world, call).app,
  );
  const heirs = others.filter((other) => !(turnOf(counter, other)?.end < turn?.end));
  // A sleeper has no turn in the bucket if it booked before a reset.
  const isPlain = (sleeper) =>
    turnOf(counter, sleeper) &&
    leakyBucketsOf(world, sleeper).every(
      (each) => each.counter === counter && each.cost === cost,
    ) &&
    !sleeper.mayWakeEarly &&
    sleeper.sleptAt < world.index;
  const isExact = isOrderly && !counter.abandoned && [call, ...heirs].every(isPlain);
  // Each heir moves up, which leaves the last of their turns free.
  for (const heir of isExact ? heirs.sort((one, other) => one.wakeAt - other.wakeAt) : []) {
    const next = turnOf(counter, heir);
    [turn.end, next.end] = [next.end, turn.end];
    [call.wakeAt, heir.wakeAt] = [heir.wakeAt, call.wakeAt];
  }
  if (!isExact) for (const other of others) other.mayWakeEarly = true;
  if (!turn && heirs.length === 0) return;
  if (![call, ...heirs].every((each) => turnOf(counter, each))) {
    for (const other of others) other.mayBeOffBeat = true;
  }
  if (!counter.end) return;

  counter.abandoned = (counter.abandoned ?? 0) + amount;
  counter.charges = counter.charges.filter((each) => each !== turn);
  const isLast = isExact && heirs.length === 0 && turn.end === counter.end;
  returnTurns(world, { limit, counter }, isLast);
}

/** Abandoned turns go back to the bucket as they come to be its last. */
function returnTurns(world, { limit, counter }, isCertain) {
  const returned = isCertain ? counter.abandoned : between(counter.abandoned, 0);
  counter.end -= returned * limit.window;
  counter.abandoned = counter.abandoned - returned || undefined;
  age(limit, counter, world.now);
}

/** A sleeper may swap its turn for an abandoned one, as it books or as it wakes. */
export function swapTurns(world, call) {
  for (const bucket of leakyBucketsOf(world, call)) {
    if (bucket.counter.abandoned) returnTurns(world, bucket, false);
  }
}

/** A call that has slept in vain takes its app's next turn, and the other sleepers move back. */
export function goFirst(world, call) {
  const { app } = callerOf(world, call);
  const sleepers = leakyBucketsOf(world, call)
    .flatMap(({ counter }) => sleepersOn(world, counter))
    .filter((each) => callerOf(world, each).app === app);
  if (sleepers.every((each) => each === call)) return;
  const wakeAt = Math.max(...sleepers.map((each) => each.wakeAt));
  for (const each of sleepers) Object.assign(each, { wakeAt, mayWakeEarly: true });
}

/** Turns from before a reset still come, and an app hands all of its turns out in order of arrival. */
export function mixWithOldTurns(world, call) {
  for (const claim of stageOf(world, call)) {
    const state = world.keys[claim.key];
    const buckets = countersOf(world, claim).filter(({ limit }) => isLeaky(limit));
    if (buckets.length === 0) continue;
    if (state.oldTurnsUntil >= world.now) {
      call.wakeAt = Math.max(call.wakeAt, state.oldTurnsUntil);
      for (const { counter, amount } of buckets) {
        counter.abandoned = (counter.abandoned ?? 0) + amount;
        for (const each of sleepersOn(world, counter)) each.mayWakeEarly = each.mayBeOffBeat = true;
      }
    }
    state.lastTurnAt = Math.max(state.lastTurnAt ?? 0, call.wakeAt);
  }
}

/** Holds the starts under a stage's only leaky bucket to its rate. */
export function checkSpacing(world, call) {
  const [bucket, another] = leakyBucketsOf(world, call);
  if (!bucket || another || call.mayBeOffBeat || !turnOf(bucket.counter, call)) return;
  const { limit, counter, amount } = bucket;
  must(!(world.now < counter.nextStart), `call ${call.id} starts too soon after the one before`);
  counter.nextStart = world.now + Math.floor((amount * limit.window) / limit.count);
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
