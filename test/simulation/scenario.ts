import { randomFrom } from '../support/random.js';
import { withOverrides } from './overrides.js';
import { withQuotas } from './quotas.js';
import { withRanks } from './ranks.js';

export const USERS = ['alice', 'bob'];
export const ADDRESSES = ['192.0.2.1', '192.0.2.2'];

const WINDOWS = ['fixedWindow', 'slidingWindow', 'slidingLog'];
const UNPACED = [...WINDOWS, 'tokenBucket', 'concurrency', 'concurrency'];

/** How often each thing is drawn. */
const MIXED = {
  policies: [1, 2, 2, 3, 3, 4],
  algorithms: [...UNPACED, 'leakyBucket'],
  chances: { queue: 0.6, blockFor: 0.3, refundIf: 0.35, otherCaller: 0.25 },
  actions: { call: 14, end: 6, leave: 3, settle: 2, reset: 1, block: 1 },
};

/** An even mix seldom builds a long queue or a late refund, so some seeds lean toward one. */
const THEMES = [
  MIXED,
  MIXED,
  {
    policies: [1, 1, 2],
    algorithms: UNPACED,
    chances: { queue: 1, blockFor: 0.1, refundIf: 0.2, otherCaller: 0.1 },
    actions: { call: 14, end: 8, leave: 1, settle: 2 },
  },
  {
    policies: [1, 1, 2],
    algorithms: [...WINDOWS, 'tokenBucket'],
    chances: { queue: 0.2, blockFor: 0.3, refundIf: 0.9, otherCaller: 0.05 },
    actions: { call: 10, end: 3, leave: 1, settle: 4, reset: 2 },
  },
  { ...MIXED, algorithms: ['leakyBucket', 'leakyBucket', 'concurrency', 'fixedWindow'] },
];

/**
 * What a seed stands for: apps, policies, routes and steps, as plain data. `without` names what to
 * leave out: an algorithm, an option, an action, or `fleet`, `stacks`, `bursts` or `resize`.
 */
export function scenarioFrom(seed, without = []) {
  const random = randomFrom(seed);
  const theme = random.pick(THEMES);
  const draw = {
    ...random,
    theme,
    allows: (feature) => !without.includes(feature),
    uses: (feature, probability = theme.chances[feature]) =>
      random.chance(probability) && !without.includes(feature),
    some: (count, make) => Array.from({ length: count }, (_, n) => make(n)),
  };
  const policies = draw.some(draw.pick(theme.policies), (n) => policyFrom(draw, `p${n}`));
  const names = policies.map(({ name }) => name);
  const fleet = {
    apps: draw.uses('fleet', 0.75) ? draw.between(2, 3) : 1,
    adapter: draw.pick(['express', 'fastify']),
    startMs: draw.between(0, 120_000),
    policies,
    routes: draw.some(2, () => [
      ...new Set(draw.some(draw.uses('stacks', 0.85) ? 4 : 1, () => draw.pick(names))),
    ]),
  };
  const steps = draw.some(draw.between(20, 40), () => stepFrom(draw, fleet));
  const additions = [withQuotas, withOverrides, withRanks];
  return additions.reduce((scenario, add) => add(scenario, seed, without), { ...fleet, steps });
}

function policyFrom(draw, name) {
  const key = draw.pick(['address', 'user', 'shared']);
  const algorithms = draw.some(draw.pick([1, 1, 2, 3]), () =>
    draw.pick(draw.theme.algorithms.filter(draw.allows)),
  );
  const queue = {
    limit: draw.between(1, 4),
    order: draw.uses('newestFirst', 0.3) ? 'newestFirst' : 'oldestFirst',
    maxWait: draw.pick([400, 1000, 2500]),
  };
  return {
    name,
    key,
    stage: key === 'user' ? 'afterAuth' : draw.pick(['beforeAuth', 'afterAuth']),
    limits: [...new Set(algorithms)].map((algorithm) => limitFrom(draw, algorithm)),
    resizable: draw.chance(0.4),
    cost: draw.pick([1, 1, 2, 'perCall']),
    queue: draw.uses('queue') ? queue : undefined,
    blockFor: draw.uses('blockFor') ? draw.pick([200, 700, 3000]) : undefined,
    refundIf: draw.uses('refundIf') ? draw.pick(['ok', 'failed']) : undefined,
    shadow: draw.uses('shadow', 0.1),
  };
}

/** `sizes` is the most that the limit holds: at first, and after its policy is resized. */
function limitFrom(draw, algorithm) {
  const sizes = [draw.between(2, 6), draw.between(1, 9)];
  if (algorithm === 'concurrency') {
    return { algorithm, sizes: [draw.between(1, 3), sizes[1]], weighted: draw.chance(0.3) };
  }
  const limit = { algorithm, sizes, weighted: draw.chance(0.7) };
  if (algorithm === 'leakyBucket') {
    return { ...limit, count: draw.between(1, 7), window: draw.pick([500, 1000]) };
  }
  limit.window = draw.pick([300, 500, 1000, 1000, 2000, 2000, 120_000]);
  if (algorithm === 'fixedWindow') limit.calendar = draw.chance(0.3);
  if (algorithm === 'slidingWindow') limit.segments = draw.between(1, 7);
  if (algorithm !== 'tokenBucket') return limit;
  return { ...limit, count: draw.between(1, 4), stepped: draw.chance(0.3) };
}

function stepFrom(draw, fleet) {
  const resizable = fleet.policies.filter((policy) => policy.resizable);
  if (draw.uses('resize', 0.06) && resizable.length) return { resize: draw.pick(resizable).name };
  if (draw.chance(0.3)) {
    return { advance: draw.pick([1, 100, 500, draw.between(1, 200), draw.between(1, 1200)]) };
  }
  // A burst is of calls that are all alike, or of anything.
  const size = draw.uses('bursts', 0.45) ? draw.between(2, 5) : 1;
  const first = actionFrom(draw, fleet);
  const alike = draw.chance(0.3);
  return { actions: draw.some(size, (n) => (alike || !n ? first : actionFrom(draw, fleet))) };
}

function actionFrom(draw, { apps, policies, routes }) {
  const kinds = Object.keys(draw.theme.actions).filter(draw.allows);
  const kind = draw.pick(kinds.flatMap((each) => Array(draw.theme.actions[each]).fill(each)));
  // Which calls are open is known only as the scenario plays, so `nth` picks among those.
  const nth = draw.between(0, 11);
  if (kind === 'leave') return { do: kind, nth };
  if (kind === 'end') return { do: kind, nth, status: draw.pick([200, 200, 404, 500]) };
  if (kind === 'settle') return { do: kind, nth, cost: draw.between(0, 4) };

  const caller = {
    app: draw.between(0, apps - 1),
    user: USERS[draw.uses('otherCaller') ? 1 : 0],
    address: ADDRESSES[draw.uses('otherCaller') ? 1 : 0],
  };
  const policy = draw.pick(policies).name;
  if (kind === 'reset') return { do: kind, ...caller, policy };
  if (kind === 'block') return { do: kind, ...caller, policy, ms: draw.pick([50, 300, 1500]) };
  const cost = draw.pick([1, 1, 1, 1, 2, 3]);
  if (draw.uses('request', 0.55)) {
    return { do: 'request', ...caller, route: draw.between(0, routes.length - 1), cost };
  }
  return { do: draw.uses('tryAcquire', 0.3) ? 'tryAcquire' : 'acquire', ...caller, policy, cost };
}

/** The key under which a policy counts a caller. */
export function keyOf(policy, caller) {
  return caller[policy.key] ?? 'everyone';
}

export function keysOf(policy) {
  return { user: USERS, address: ADDRESSES, shared: ['everyone'] }[policy.key];
}
