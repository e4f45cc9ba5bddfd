import { maybe, oneOf } from './choices.js';
import { amountOf, isConcurrency, isLeaky, pendingUsage, used, waitUntil } from './counters.js';
import { callerOf, countersOf, hasPermits, permitsInUse, stageOf } from './world.js';

/** How far ahead a turn may be booked, when round trips take no time. */
const BOOKING_MS = 40;

/** What a call needs in order to go on: its stage, and any permits that it gave up to wait. */
export function claimsOf(world, call) {
  const permitsOf = (claims) =>
    claims
      .filter((claim) => hasPermits(claim) && !call.permits.includes(claim.key))
      .map((claim) => ({ ...claim, isPermitOnly: true }));
  const stage = stageOf(world, call);
  const earlier = callerOf(world, call).stages.slice(0, call.stage).flat();
  const lacking =
    call.phase === 'booked' ? stage.filter(({ key }) => !call.paid.includes(key)) : stage;
  return [...lacking, ...permitsOf(earlier)];
}

/** After a resize, a call that was already under way may have the old sizes or the new. */
export function levelsOf(world, call, { name }) {
  return call.unsure.includes(name) ? [0, 1] : [world.tick.levels[name]];
}

/** A leaky bucket's size includes the turn that is under way, which no cost can count on. */
function exceeds(limit, level, cost) {
  if (limit.soft) return false;
  return amountOf(limit, cost) > Math.max(1, limit.sizes[level] - (isLeaky(limit) ? 1 : 0));
}

/** What a policy's limits say to a claim, whoever may be waiting. */
export function measure(world, call, claim, level) {
  const { now } = world;
  const { key, policy, cost } = claim;
  const permit = policy.limits.find(isConcurrency);
  const verdict = {
    ...claim,
    blockedMs: Math.max(0, (world.keys[key].blockedUntil ?? 0) - now),
    isPaused: world.keys[key].pausedUntil > now,
    isTooCostly: policy.limits.some((limit) => exceeds(limit, level, cost)),
    lacksPermit:
      permit &&
      !permit.soft &&
      permitsInUse(world, key, permit) + amountOf(permit, cost) > permit.sizes[level],
    level,
    turnMs: 0,
    hasRoomToBook: true,
    waits: [],
  };
  if (claim.isPermitOnly) return { ...verdict, isTooCostly: exceeds(permit, level, cost) };
  for (const { limit, counter, amount } of countersOf(world, claim)) {
    if (limit.soft || exceeds(limit, level, cost)) continue;
    const most = isLeaky(limit) ? 0 : limit.sizes[level] - amount;
    const ms = waitUntil(limit, counter, most, now);
    const wait = { ms, limit, counter, excess: used(limit, counter, now) - most };
    if (ms > 0 && isLeaky(limit) && callerOf(world, call).do !== 'tryAcquire') {
      const hasRoomToBook = wait.excess + amount <= limit.sizes[level];
      Object.assign(verdict, { turnMs: ms, turn: wait, hasRoomToBook });
    } else if (ms > 0) verdict.waits.push(wait);
  }
  return verdict;
}

/** As `measure`, with each doubt decided one way or the other. */
export function verdictOf(world, call, claim) {
  const verdict = measure(world, call, claim, oneOf(levelsOf(world, call, claim.policy)));
  // A block need not stop a call that its policy has already let through.
  if (claim.isPermitOnly && verdict.blockedMs && maybe()) verdict.blockedMs = 0;
  for (const wait of [...verdict.waits, verdict.turn ?? []].flat()) {
    const [least, most] = pendingUsage(wait.limit, wait.counter, world.now);
    wait.isPending = wait.excess <= least || (wait.excess <= most && maybe());
  }
  return verdict;
}

export function refuses({ blockedMs, isTooCostly, lacksPermit, waits, isBehind, turnMs }) {
  return Boolean(blockedMs || isTooCostly || lacksPermit || waits.length || isBehind || turnMs);
}

/** Whether a call fits, but for leaky buckets' turns that are near enough to book. */
export function mayBook(verdicts) {
  const isNear = ({ turnMs, hasRoomToBook }) => turnMs <= BOOKING_MS && hasRoomToBook;
  return verdicts.every((verdict) => isNear(verdict) && !refuses({ ...verdict, turnMs: 0 }));
}

export const longest = (waits) => Math.max(0, ...waits.map(({ ms }) => ms));

/** Each time that a waiter may have been told to wait, by a policy of its stage. */
export function knownWaits(world, call) {
  return claimsOf(world, call).flatMap((claim) =>
    levelsOf(world, call, claim.policy).flatMap((level) => {
      const { waits, isPaused, blockedMs, turnMs } = measure(world, call, claim, level);
      const waitMs = Math.max(longest(waits), isPaused ? blockedMs : 0);
      return [waitMs, Math.max(waitMs, turnMs)];
    }),
  );
}
