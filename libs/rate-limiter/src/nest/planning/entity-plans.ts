import type { AppliedPolicy } from '../../engine/policy/applied-policy.js';
import { isObject } from '../../options/setting.js';
import type { Handler } from './handlers.js';
import { RoutePlan } from './route-plan.js';

/** Which policies apply to federation's `_entities`, by the types that a call asks for. */
export class EntityPlans {
  /** One plan for each `@ResolveReference` method. */
  readonly plans: RoutePlan[] = [];

  /** `others` is the plan for a type whose references no Nest resolver handles. */
  constructor(private readonly others: RoutePlan) {}

  /**
   * One plan for all the types in a call, or undefined if no policy applies. A policy that two types
   * share is charged once, at the higher cost.
   */
  find(representations: unknown): { plan: RoutePlan; hasResolvers: boolean } | undefined {
    const names = new Set([representations].flat().map((it) => isObject(it) && it.__typename));
    const known = this.plans.filter(({ handler }) => names.has(handler.entity?.()));
    const hasResolvers = known.length > 0 && known.length >= names.size;
    const plans = hasResolvers ? known : [...known, this.others];
    const uses = new Map<object, AppliedPolicy>();
    for (const use of plans.flatMap((plan) => plan.uses)) {
      const other = uses.get(use.scopes);
      uses.set(use.scopes, other ? other.orDearer(use) : use);
    }
    if (uses.size === 0) return undefined;
    return { plan: new RoutePlan(plans[0]!.handler, [...uses.values()]), hasResolvers };
  }
}

/** A made-up handler for `_entities`, which Apollo resolves without any method of the app's. */
export const ENTITIES: Handler = {
  component: { type: Object, label: 'Query', isController: false, modules: [] },
  name: '_entities',
  label: 'Query._entities',
  transport: 'graphql',
};
