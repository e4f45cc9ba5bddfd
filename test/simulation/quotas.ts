import { randomFrom } from '../support/random.js';

/** A cost by unit. The second is not the first, so that a mix-up shows. */
export const unitsOf = (cost) => ({ single: cost, double: 2 * cost, unused: 7 });

export function amountOf({ weighted, unit }, cost) {
  return unit ? unitsOf(cost)[unit] : weighted ? cost : 1;
}

/** Gives a third of all scenarios units, reservations, anchors, soft limits, alerts and support's tools. */
export function withQuotas(scenario, seed, without) {
  const random = randomFrom(seed + 0x51ce);
  if (seed % 3 !== 0) return scenario;
  const uses = (feature, probability) => random.chance(probability) && !without.includes(feature);

  const policies = scenario.policies.map((policy) => {
    const byUnit = uses('units', 0.5);
    const limits = policy.limits.map((limit) => {
      const { algorithm, weighted, calendar } = limit;
      const mayAlert = algorithm === 'fixedWindow' && !policy.resizable && !policy.shadow;
      return {
        ...limit,
        unit: byUnit && weighted ? random.pick(['single', 'single', 'double']) : undefined,
        soft: (algorithm !== 'leakyBucket' && uses('soft', 0.15)) || undefined,
        anchorMs: calendar && uses('anchor', 0.7) ? random.between(0, 200_000) : undefined,
        alertAt: mayAlert && uses('alertAt', 0.8) ? [0.5, 1] : undefined,
      };
    });
    return { ...policy, limits, byUnit, reserves: uses('reserve', 0.5) };
  });

  const withTool = (action) => {
    const policy = policies.find(({ name }) => name === action.policy);
    if (!policy) return action;
    if (uses('unblock', action.do === 'reset' ? 0.5 : 0.05)) return { ...action, do: 'unblock' };
    if (action.do === 'block' && uses('pause', 0.7)) return { ...action, do: 'pause' };
    const mayRecord = action.cost && !policy.shadow;
    return mayRecord && uses('record', 0.15) ? { ...action, do: 'record' } : action;
  };
  const steps = scenario.steps.map((step) =>
    step.actions ? { actions: step.actions.map(withTool) } : step,
  );
  return { ...scenario, policies, steps };
}
