import type { AppliedPolicy } from '../../engine/policy/applied-policy.js';
import { isObject } from '../../options/setting.js';
import type { Handler } from './handlers.js';
import { RoutePlan } from './route-plan.js';

/** Which policies apply to federation's `_entities`, by the types that a call asks for. */
export class EntityPlans {
  /** Those of the reference resolvers. */
  readonly plans: RoutePlan[] = [];

  /** `others` is for a type with no resolver of Nest's. */
  constructor(private readonly others: RoutePlan) {}

  /** Undefined if no policy applies. */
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

/** Stands for `_entities` itself. */
export const ENTITIES: Handler = {
  component: { type: Object, label: 'Query', isController: false, modules: [] },
  name: '_entities',
  label: 'Query._entities',
  transport: 'graphql',
};
