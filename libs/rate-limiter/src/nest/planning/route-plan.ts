import type { ExecutionContext } from '@nestjs/common';
import type { AppliedPolicy } from '../../engine/policy/applied-policy.js';
import { transportFor } from '../../transports/index.js';
import type { Transport } from '../../transports/transport.js';
import { methodNames, methodOf, type Handler } from './handlers.js';

/** All that is known at start-up of how one handler is limited. */
export class RoutePlan {
  readonly transport: Transport;
  /** How events and the dashboard name it: `GET /orders/:id`, or `ChatGateway.send`. */
  readonly route: string;
  readonly beforeAuth: readonly AppliedPolicy[];
  readonly afterAuth: readonly AppliedPolicy[];
  /** Whether the handler's start and end have to be seen: for permits and reservations, or where it is the outcome. */
  readonly needsInterceptor: boolean;

  constructor(
    readonly handler: Handler,
    /** The decorators' policies, then the rules', then the global ones. */
    readonly uses: readonly AppliedPolicy[],
  ) {
    this.transport = transportFor(handler.transport)!;
    this.route = routeOf(handler);
    this.beforeAuth = uses.filter((use) => use.beforeAuth);
    this.afterAuth = uses.filter((use) => !use.beforeAuth);
    // On a broker or gRPC, a limiter that throws inside any handler has to be answered for.
    this.needsInterceptor =
      handler.transport === 'rpc' ||
      uses.some(
        ({ policy, mayTakePermits, reserves }) => mayTakePermits || reserves || policy.refundIf,
      );
  }
}

/** A handler's method and path, or else its name. */
export function routeOf({ http, label }: Handler): string {
  return http ? `${http.method} ${http.paths.join(', ')}` : label;
}

/** Finds the plan for a call. */
export class PlanIndex {
  private readonly classes = new Map<
    object,
    { plans: RoutePlan[]; byMethod: WeakMap<object, RoutePlan[]> }
  >();

  add(plan: RoutePlan): void {
    const { type } = plan.handler.component;
    if (!this.classes.has(type)) this.classes.set(type, { plans: [], byMethod: new WeakMap() });
    this.classes.get(type)!.plans.push(plan);
  }

  find(context: ExecutionContext): RoutePlan | undefined {
    const entry = this.classes.get(context.getClass());
    if (!entry) return undefined;
    const method = context.getHandler();
    let plans = entry.byMethod.get(method);
    if (!plans) entry.byMethod.set(method, (plans = plansOf(entry.plans, method)));
    const type = context.getType<string>();
    for (const plan of plans) if (plan.transport.type === type) return plan;
    return undefined;
  }
}

/** Matched on the first call, not at start-up: other libraries wrap or bind handlers after we plan. */
function plansOf(plans: RoutePlan[], method: { name: string }): RoutePlan[] {
  const { component } = plans[0]!.handler;
  const name =
    methodNames(component).find((candidate) => methodOf(component, candidate) === method) ??
    (Reflect.getMetadata(METHOD_NAME, method) as string | undefined) ??
    method.name.replace(/^bound /, '');
  return plans.filter((plan) => plan.handler.name === name);
}

/** Metadata with a handler's name, which a wrapper carries along when it copies Nest's own. */
export const METHOD_NAME = 'nestjs-sluice:method';
