import type { Limiter } from '../../engine/admission/limiter.js';
import { shortNameOf } from '../../engine/policy/key-id.js';
import type { Limit } from '../../limits/limit.js';
import type { RoutePlan } from '../../nest/planning/route-plan.js';
import { describeLimits, periodOf } from '../../swagger/describe-policy.js';
import { addCalls, noCalls, topBy } from '../traffic/reports.js';
import type { Scene } from './scene.js';
import type { ListedKey, NamedCount, PolicySummary, PolicyView } from './views.js';

export function summaryOf({ policy, counts }: Limiter, scene: Scene): PolicySummary {
  const { name, description, shadow } = policy;
  const minutes = scene.hour.minutesOf(name);
  const calls = minutes.reduce(addCalls, noCalls());
  const override = scene.overrideOf(name);
  const inShadow = override?.shadow ?? shadow;
  return {
    name,
    limits: describeLimits(counts[0]!),
    description,
    shadow: typeof inShadow === 'function' ? 'sometimes' : inShadow ? 'always' : 'never',
    start: scene.hour.start,
    minutes: calls.admitted + calls.rejected > 0 ? minutes : [],
    calls,
    ...scene.hour.loadOf(name),
    override,
    keyOverrides: scene.overriddenKeys(name),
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
    const ownLimits = use?.hasOwnLimits ? describeLimits(use) : undefined;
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
    mostAdmitted: topOf(limiter, scene, 'admitted'),
  };
}

export function topOf({ policy }: Limiter, scene: Scene, by: 'admitted' | 'rejected'): ListedKey[] {
  return topBy([...scene.hour.keysOf(policy.name).values()], by).map(
    ({ id, label = shortNameOf(id), admitted, rejected, shadowed }) => ({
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
