import type { ExecutionContext } from '@nestjs/common';
import type { AppliedPolicy } from '../../engine/policy/applied-policy.js';
import { transportFor } from '../../transports/index.js';
import type { Transport } from '../../transports/transport.js';
import { methodNames, methodOf, type Handler } from './handlers.js';

/** All that is known at start-up of how one handler is limited. */
export class RoutePlan {
  readonly transport: Transport;
  /** How events and the dashboard name the handler: `GET /orders/:id`, or `ChatGateway.send`. */
  readonly route: string;
  readonly beforeAuth: readonly AppliedPolicy[];
  readonly afterAuth: readonly AppliedPolicy[];
  /** Whether the handler's start and end must be seen, to free permits, end reservations or judge `refundIf`. */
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
    // A microservice's handler may call a limiter itself. Only the interceptor can turn that
    // rejection into what the broker or gRPC needs.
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

/** Finds the plan for a call, from the class and the function that Nest says will handle it. */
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

/**
 * The plans of the method that Nest calls as `method`. The match waits for the first call, because a
 * tracing library, for example, replaces handlers with wrappers after we have planned.
 */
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
