import { randomFrom } from '../support/random.js';

/** Gives two in five scenarios queues with a `priority` or `fairBy`, and calls that differ in both. */
export function withRanks(scenario, seed, without) {
  if (seed % 5 > 1) return scenario;
  const random = randomFrom(seed + 0xfa1e);
  const uses = (feature) => random.chance(0.6) && !without.includes(feature);
  const policies = scenario.policies.map(({ queue, ...policy }) => ({
    ...policy,
    queue: queue && { ...queue, priority: uses('priority'), fairBy: uses('fairBy') },
  }));
  const ranked = (action) =>
    action.cost && action.app !== undefined
      ? { ...action, priority: random.pick([0, 0, 0, 1, -1]), tenant: random.pick([...'aaabc']) }
      : action;
  const steps = scenario.steps.map((step) =>
    step.actions ? { actions: step.actions.map(ranked) } : step,
  );
  return { ...scenario, policies, steps };
}

/** A policy's `queue` as an app writes it. Requests bring their rank in headers, and other calls as data. */
export function queueOptionOf({ priority, fairBy, maxWait, ...queue }) {
  const read = (name, otherwise) => (ctx) =>
    (ctx.type === 'manual' ? ctx.data?.[name] : ctx.header(`x-${name}`)) ?? otherwise;
  return {
    ...queue,
    maxWait: `${maxWait}ms`,
    priority: priority ? read('priority', 0) : undefined,
    fairBy: fairBy ? read('tenant', 'a') : undefined,
  };
}
