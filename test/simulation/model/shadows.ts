import { amountOf, isConcurrency, isLeaky, sum } from './counters.js';
import { isCall } from './world.js';

/**
 * Holds shadow policies to bounds: they queue nobody, hold permits only for calls that run, and
 * show no more in use than the calls that reached them and were not rejected there could take.
 */
export function findShadowFault({ scenario, ticks, callers }) {
  const calls = new Map();
  const mayBeBlocked = new Set(scenario.policies.filter((p) => p.blockFor).map((p) => p.name));
  for (const [index, tick] of ticks.entries()) {
    for (const action of tick.actions) {
      if (isCall(action)) {
        const caller = callers[action.call];
        const isPaced = caller.stages.flat().some(({ policy }) => policy.limits.some(isLeaky));
        calls.set(action.call, { ...caller, isPaced, stages: 1, extra: 0 });
      }
      if (action.ms) mayBeBlocked.add(action.policy);
      if (action.do === 'settle') calls.get(action.call).extra = action.cost;
      if (action.do === 'end') calls.get(action.call).isRunning = false;
    }
    for (const { call, is } of tick.events) {
      if (is === 'started') calls.get(call).isRunning = true;
      else calls.get(call).stages += is === 'rejected' ? -1 : 1;
    }
    const claims = [...calls.values()].flatMap((call) =>
      call.shadows.slice(0, call.stages).flatMap((stage) => stage.map((c) => ({ ...c, call }))),
    );
    for (const policy of scenario.policies.filter(({ shadow }) => shadow)) {
      const own = claims.filter((claim) => claim.policy === policy);
      const why =
        statisticsFault(tick, policy, own) ??
        (mayBeBlocked.has(policy.name) ? undefined : usageFault(tick, policy, own));
      if (why) return { index, why: [why] };
    }
  }
  return undefined;
}

function statisticsFault(tick, { name }, claims) {
  const app = tick.statistics[name].findIndex(({ held, queued }, n) => {
    const running = claims.filter(({ call }) => call.isRunning && call.app === n);
    return queued > 0 || held > running.length;
  });
  return app < 0 ? undefined : `the shadow ${name} holds or queues too much in app ${app}`;
}

/** A call that has booked a leaky bucket's turn has its permits a moment before it runs. */
function mayHoldPermits({ isRunning, isPaced }) {
  return isRunning ?? isPaced;
}

function usageFault(tick, { name, limits }, claims) {
  const isOverused = ([key, remaining]) =>
    key.startsWith(`${name}/`) &&
    limits.some((limit, n) => {
      const amounts = claims
        .filter(
          (claim) => claim.key === key && (mayHoldPermits(claim.call) || !isConcurrency(limit)),
        )
        .map(({ cost, call }) => amountOf(limit, Math.max(cost, call.extra)));
      return limit.sizes[tick.levels[name]] - remaining[n] > sum(amounts);
    });
  const [key] = Object.entries(tick.remaining).find(isOverused) ?? [];
  return key && `the shadow ${key} has more in use than its calls took`;
}
