import { randomFrom } from '../../support/random.js';
import { scenarioFrom } from '../scenario.js';

/** This limit rejects nothing and outlasts the run, so it shows all that Redis was ever charged. */
const METER = {
  algorithm: 'fixedWindow',
  name: 'meter',
  sizes: [1e6, 1e6],
  weighted: true,
  window: 86_400_000,
};

/** Longer than any run. */
export const LONG_MS = 120_000;

const LINK_FAULTS = ['cut', 'down', 'down', 'slow', 'deaf', 'lostReply'];
const SERVER_FAULTS = ['full', 'frozen', 'restart', 'emptyRestart', 'emptyRestart'];
const EVICTIONS = ['evictCounts', 'evictEpoch', 'evictReplies', 'evictOverrides'];
const ANY_FAULT = [
  ...[...LINK_FAULTS, ...LINK_FAULTS, ...SERVER_FAULTS, ...EVICTIONS],
  ...['replica', 'replica', 'replica', 'kill', 'deploy'],
];

/**
 * Each loss of data widens what the books must allow, so most seeds keep to one family of faults.
 * `replica` makes a replica lag, or fails over to the one that does.
 */
const FAMILIES = [
  ANY_FAULT,
  ANY_FAULT,
  [...LINK_FAULTS, 'full', 'frozen', 'restart', 'deploy'],
  ['replica', 'replica', 'replica', 'down', 'slow'],
  ['emptyRestart', 'down'],
  ['evictEpoch', 'evictEpoch', 'restart', 'replica', 'replica'],
  ['evictReplies', 'slow', 'deaf', 'lostReply', 'lostReply'],
];

/**
 * A scenario of the simulation, with faults between its steps. Its policies share one stage and none
 * is in shadow, so that a call is charged if and only if it runs.
 */
export function scenarioWithFaults(seed) {
  const scenario = scenarioFrom(seed, ['shadow']);
  const { between, chance, pick } = randomFrom(~seed);
  const faults = pick(FAMILIES);
  // Lock-outs and quotas: what outlasts a fault is what a recovery can get wrong.
  const isLasting = chance(0.5);
  const lasting = (ms) => (isLasting && ms ? LONG_MS : ms);
  const anyApp = () => between(0, scenario.apps - 1);

  const trouble = () => {
    if (chance(0.12)) return [{ mend: true, isAudited: chance(0.6), isSeen: chance(0.4) }];
    return chance(0.25) ? [{ fault: pick(faults), app: anyApp() }] : [];
  };
  const support = () => {
    if (!isLasting || !chance(0.15)) return [];
    const caller = { user: 'alice', address: '192.0.2.1', policy: pick(scenario.policies).name };
    const tool = pick(['reset', 'reset', 'unblock', 'block']);
    const change = { actions: [{ do: tool, ...caller, app: anyApp(), ms: LONG_MS }] };
    if (tool !== 'reset' || chance(0.5)) return [change];
    // One app sees a key spent, misses its reset, and then has to go by that memory.
    const call = { do: 'tryAcquire', ...caller, app: anyApp(), cost: 1 };
    const outage = { fault: 'down', app: call.app };
    const calm = { mend: true, isAudited: true };
    const { limits } = scenario.policies.find(({ name }) => name === caller.policy);
    const spend = { actions: Array(Math.min(...limits.map(({ sizes }) => sizes[0]))).fill(call) };
    return [calm, change, spend, change, outage, { actions: [call] }, calm];
  };
  const policies = scenario.policies.map((policy) => ({
    ...policy,
    stage: 'afterAuth',
    blockFor: isLasting && chance(0.5) ? LONG_MS : policy.blockFor,
    limits: [
      ...policy.limits.map((limit) =>
        limit.count ? limit : { ...limit, window: lasting(limit.window) },
      ),
      { ...METER, unit: policy.byUnit ? 'single' : undefined },
    ],
  }));
  const steps = scenario.steps.flatMap((step) => [
    ...trouble(),
    ...support(),
    step.resize ? { ...step, app: anyApp() } : step,
  ]);
  return { ...scenario, policies, steps };
}
