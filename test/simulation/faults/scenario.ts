import { randomFrom } from '../../support/random.js';
import { scenarioFrom } from '../scenario.js';

/** It rejects nothing and outlasts the run, so it shows all that Redis was ever charged. */
export const AUDIT = {
  algorithm: 'fixedWindow',
  sizes: [1e6],
  weighted: true,
  window: 86_400_000,
};

const LINK_FAULTS = ['cut', 'down', 'slow', 'deaf', 'lostReply'];
const FAULTS = [
  ...LINK_FAULTS,
  ...LINK_FAULTS,
  ...['full', 'frozen', 'restart', 'emptyRestart', 'emptyRestart', 'kill'],
];

/**
 * A scenario of the simulation, with faults between its steps. Its policies share one stage, so that
 * a call is charged if and only if it runs.
 */
export function scenarioWithFaults(seed) {
  const without = ['shadow', 'resize', 'override', 'units', 'record', 'unblock', 'pause'];
  const scenario = scenarioFrom(seed, without);
  const { between, chance, pick } = randomFrom(~seed);
  const trouble = () => {
    if (chance(0.1)) return [{ mend: true, isAwaited: chance(0.5) }];
    return chance(0.2) ? [{ fault: pick(FAULTS), app: between(0, scenario.apps - 1) }] : [];
  };
  return {
    ...scenario,
    policies: scenario.policies.map((policy) => ({
      ...policy,
      stage: 'afterAuth',
      limits: [...policy.limits, AUDIT],
    })),
    steps: scenario.steps.flatMap((step) => [...trouble(), step]),
  };
}
