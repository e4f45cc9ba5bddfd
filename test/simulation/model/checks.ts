import { checkAlerts } from './alerts.js';
import { must } from './choices.js';
import { isConcurrency, isLeaky, sum, used } from './counters.js';
import {
  isPrompt,
  mayBeAhead,
  mayKeepPlace,
  needsTurn,
  queueOf,
  totalOf,
  waitersOf,
} from './queues.js';
import { claimsOf, knownWaits, levelsOf, measure, refuses } from './verdicts.js';
import { callerOf, callsOf, permitsInUse } from './world.js';

const POLL_MS = 150;
/** A waiter that was told to wait longer than this polls less often. */
const LONG_WAIT_MS = 6000;

/** Holds a world that has come to rest to what the limiters showed. */
export function checkTick(world) {
  checkRemaining(world);
  checkAlerts(world);
  for (let app = 0; app < world.facts.scenario.apps; app++) checkStatistics(world, app);
  checkNobodyIsOverdue(world);
}

function checkRemaining(world) {
  const { now, tick } = world;
  for (const [key, policy] of Object.entries(world.facts.policies)) {
    const { counters, blockedUntil } = world.keys[key];
    // The app that was asked counts the turns of its own waiters too.
    const waiters = waitersOf(world).filter(
      (call) =>
        call.queue === key && callerOf(world, call).app === world.index % world.facts.scenario.apps,
    );
    const left = policy.limits.map((limit, n) => {
      if (blockedUntil > now) return 0;
      const inUse = isConcurrency(limit)
        ? permitsInUse(world, key, limit)
        : used(limit, counters[n], now);
      const waiting = isLeaky(limit) ? totalOf(world, waiters, key, limit) : 0;
      return Math.max(0, limit.sizes[tick.levels[policy.name]] - inUse - waiting);
    });
    if (left.some((amount, n) => amount !== tick.remaining[key][n])) {
      const state = blockedUntil > now ? 'is blocked and ' : '';
      must(false, `${key} ${state}should have ${left} left, not ${tick.remaining[key]}`);
    }
  }
}

function checkStatistics(world, app) {
  const calls = callsOf(world).filter((call) => callerOf(world, call).app === app);
  const idle = calls.filter(({ phase }) => phase !== 'running');
  const { policies } = world.facts;
  const counts = [];
  for (const policy of new Set(Object.values(policies))) {
    const { held, queued } = world.tick.statistics[policy.name][app];
    const where = `${policy.name} in app ${app}`;
    const isOwn = (key) => policies[key] === policy;
    const holders = calls.filter(
      ({ permits, phase }) => phase !== 'booked' && permits.some(isOwn),
    ).length;
    must(held === holders, `${where} should have ${holders} held, not ${held}`);

    // A call that has booked a turn may count under any policy of its call.
    const least = idle.filter(({ queue }) => isOwn(queue)).length;
    const most = idle.filter((call) =>
      callerOf(world, call).stages.some((claims) => claims.some(({ key }) => isOwn(key))),
    ).length;
    must(least <= queued && queued <= most, `${where} should have ${least} queued, not ${queued}`);
    counts.push(queued);
  }
  must(sum(counts) >= idle.length, `app ${app} should have ${idle.length} queued in all`);
  for (const { queue } of idle.filter((call) => call.queue)) {
    const { length } = idle.filter((call) => call.queue === queue);
    must(!(length > policies[queue].queue?.limit), `the queue of ${queue} is over its limit`);
  }
}

export function checkNobodyIsOverdue(world) {
  const { now } = world;
  for (const { id, phase, wakeAt } of callsOf(world)) {
    must(phase !== 'booked' || now < wakeAt, `call ${id} misses its turn`);
  }
  const waiters = waitersOf(world);
  for (const call of waiters) {
    must(!(now >= call.deadline.latest), `call ${call.id} waits past its deadline`);
    call.latestDue = Math.max(call.latestDue, ...knownWaits(world, call).map((ms) => now + ms));
  }
  const isSlow = waiters.some((call) => call.latestDue - call.waitingSince > LONG_WAIT_MS);
  const patience = isPrompt(world) ? 0 : isSlow ? Infinity : POLL_MS;
  const excused = withCauseToWait(world, waiters);
  for (const call of waiters) {
    call.dueSince = excused.has(call) ? undefined : (call.dueSince ?? now);
    must(!(now - call.dueSince >= patience), `call ${call.id} is left waiting without cause`);
  }
}

/** Those whom a policy with a queue refuses, and those behind them. A deadlock is no cause. */
function withCauseToWait(world, waiters) {
  const excused = new Set();
  const isRefusedBy = (call, claim) => {
    const verdicts = levelsOf(world, call, claim.policy).map((level) =>
      measure(world, call, claim, level),
    );
    if (verdicts[0].blockedMs && !verdicts[0].isPaused && !claim.isPermitOnly) return false;
    return (
      verdicts.some((verdict) => refuses(verdict) && !verdict.isTooCostly) ||
      mayBeAhead(world, call, claim).some((other) => excused.has(other))
    );
  };
  const lacksPermit = (call, claim) =>
    levelsOf(world, call, claim.policy).some((n) => measure(world, call, claim, n).lacksPermit);
  const hasCause = (call) =>
    claimsOf(world, call).some(
      (claim) =>
        (queueOf(claim) &&
          mayKeepPlace(world, call.queue, claim.key) &&
          isRefusedBy(call, claim)) ||
        // A leaky bucket's queue loses only one waiter in each turn to the lack of a permit.
        (needsTurn({ policy: world.facts.policies[call.queue] }) && lacksPermit(call, claim)),
    );
  for (let next; (next = waiters.find((call) => !excused.has(call) && hasCause(call)));) {
    excused.add(next);
  }
  return excused;
}
