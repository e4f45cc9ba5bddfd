import type { Limiter } from '../../engine/admission/limiter.js';
import type { AppliedPolicy } from '../../engine/policy/applied-policy.js';
import type { Limit } from '../../limits/limit.js';
import type { RoutePlan } from '../../nest/planning/route-plan.js';
import { describeLimits, describeRules, periodOf } from '../../swagger/describe-policy.js';
import { addCalls, noCalls, topBy } from '../traffic/reports.js';
import type { Scene } from './scene.js';
import type { Calls, ListedKey, NamedCount, PolicySummary, PolicyView } from './views.js';

export function summaryOf(limiter: Limiter, scene: Scene): PolicySummary {
  const { policy, counts } = limiter;
  const { name, description } = policy;
  const minutes = scene.hour.minutesOf(name);
  const calls = minutes.reduce(addCalls, noCalls());
  const override = scene.overrideOf(name);
  const [limits, usual] = [presentLimitsOf(counts[0]!), describeLimits(counts[0]!)];
  return {
    name,
    limits,
    usualLimits: limits.join() === usual.join() ? undefined : usual,
    rules: describeRules(policy),
    description,
    shadow: scene.shadowOf(policy),
    start: scene.hour.start,
    minutes: Object.values(calls).some(Boolean) ? minutes : [],
    calls,
    ...scene.hour.loadOf(name),
    override,
    keyOverrides: scene.overriddenKeys(name),
    topRejected: calls.rejected > 0 ? topOf(limiter, scene, 'rejected')[0] : undefined,
  };
}

export function policyViewOf(
  limiter: Limiter,
  scene: Scene,
  plans: readonly RoutePlan[],
): PolicyView {
  const { policy, counts } = limiter;
  const routes = plans.flatMap(({ route, handler, uses }) => {
    const use = uses.find((each) => each.policy === policy);
    const ownLimits = use?.hasOwnLimits ? presentLimitsOf(use) : undefined;
    return use ? [{ route, handler: handler.label, ownLimits }] : [];
  });
  return {
    ...summaryOf(limiter, scene),
    keyedBy: typeof policy.key === 'function' ? 'function' : policy.key.by,
    counts: namedCounts(
      counts.flatMap(({ limits }) => (typeof limits === 'function' ? [] : limits.all)),
    ),
    routes,
    mostRejected: topOf(limiter, scene, 'rejected'),
    mostShadowed: topOf(limiter, scene, 'shadowed'),
    mostAdmitted: topOf(limiter, scene, 'admitted'),
  };
}

/** The limits in words, at the sizes that the override for all keys gives them. */
function presentLimitsOf(use: AppliedPolicy): string[] {
  const { limits, scopes, overrides } = use;
  if (typeof limits === 'function') return describeLimits(use);
  // The shared key never has an override of its own, so only the one for all keys applies.
  const anyCall = { scope: scopes.shared, key: '', limits, shadow: false, base: undefined };
  return describeLimits(use, overrides.apply(anyCall).limits);
}

function topOf({ policy }: Limiter, scene: Scene, by: keyof Calls): ListedKey[] {
  return topBy([...scene.hour.keysOf(policy.name).values()], by).map(
    ({ id, label = scene.nameOf(id), admitted, rejected, shadowed }) => ({
      id,
      label,
      admitted,
      rejected,
      shadowed,
    }),
  );
}

/** An override's count goes to every limit of its name, so each name is offered once. */
export function namedCounts(limits: readonly Limit[]): NamedCount[] {
  const byName = new Map<string, NamedCount>();
  for (const limit of limits) {
    const { name, count } = limit;
    if (!byName.has(name)) byName.set(name, { name, count, per: periodOf(limit) });
  }
  return [...byName.values()];
}
