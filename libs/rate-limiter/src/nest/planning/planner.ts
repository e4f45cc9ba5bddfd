// Works out, once at start-up, which policies apply to each handler. Policies come from four places,
// and a plan lists them in this order:
//
// 1. The handler's decorators or, if it has none, its class's.
// 2. The module's `rules` that match the route.
// 3. `globalPolicy`, for HTTP routes and GraphQL root fields, unless a decorator has `skipGlobal`.
// 4. The app's `PolicySource`, if it has one, which `skipGlobal` leaves out too.
//
// `@DisableRateLimiting` turns off all four. A decorator or a rule that can have no effect stops the
// start-up, because its author would otherwise believe that a route is protected.
import type { Application, AppliedPolicy } from '../../engine/policy/applied-policy.js';
import {
  checkLimits,
  HANDLER_READERS,
  PRICE_READERS,
  priceOf,
  readLimits,
} from '../../engine/policy/compile-policy.js';
import type { Limiter } from '../../engine/admission/limiter.js';
import { isKeyedBy } from '../../engine/policy/policy.js';
import {
  asGiven,
  expected,
  readFields,
  readFlag,
  required,
  SettingError,
  show,
  within,
} from '../../options/setting.js';
import {
  handlerFinder,
  decorationsOf,
  methodNames,
  methodOf,
  type Component,
  type Handler,
} from './handlers.js';
import { classDecorations, type Decoration } from './decorator-metadata.js';
import { GLOBAL, type PolicyRegistry } from '../module/policy-registry.js';
import { ENTITIES, EntityPlans } from './entity-plans.js';
import { routeOf, RoutePlan } from './route-plan.js';
import type { PolicySource } from './policy-source.js';
import type { Mounting } from './route-patterns.js';
import type { Rule } from './rules.js';
import type { Settings } from '../module/settings.js';

/** A policy that a decorator, a rule or `globalPolicy` names, with what is stated beside it. */
interface Choice extends Pick<
  Application,
  'price' | 'limits' | 'blockMs' | 'only' | 'key' | 'sharesCount'
> {
  readonly limiter: Limiter;
  readonly beforeAuth?: boolean;
}

/** The sum of the decorators on one class or one method. */
interface Decorators {
  readonly disabled: boolean;
  /** The global policies that `skipGlobal` leaves out. */
  readonly skipped: string[];
  readonly choices: Choice[];
}

const ENABLE_READERS = { ...PRICE_READERS, ...HANDLER_READERS, skipGlobal: asGiven };

const NONE: Decorators = { disabled: false, skipped: [], choices: [] };

/** Makes the `RoutePlan`s of one app. */
export class Planner {
  readonly entities: EntityPlans;
  private readonly global: Choice[];
  private readonly rules: { rule: Rule; choices: Choice[]; isUsed: boolean }[];

  constructor(
    private readonly registry: PolicyRegistry,
    settings: Settings,
    private readonly applicationId: string,
    private readonly mounting: () => Mounting,
    private readonly source: PolicySource | undefined,
  ) {
    this.global = within('globalPolicy', () =>
      registry.resolve(settings.globalPolicy, GLOBAL, false).map((limiter) => ({ limiter })),
    );
    this.rules = settings.rules.map((rule) => ({
      rule,
      choices: within(`Rate limit rule ${rule.label}`, () => this.choose(rule.policy, rule.label)),
      isUsed: false,
    }));
    this.entities = new EntityPlans(new RoutePlan(ENTITIES, this.usesOf(ENTITIES, NONE)));
  }

  plan(component: Component): RoutePlan[] {
    const ofClass = this.readDecorators(classDecorations(component.type), component.label);
    const handlersOf = handlerFinder(component, this.applicationId);
    const plans = methodNames(component).flatMap((name) => {
      const label = `${component.label}.${name}`;
      const decorations = decorationsOf(component, name);
      const handlers = handlersOf(name);
      if (decorations.length > 0 && handlers.length === 0) {
        // Some decorators make handlers out of a method, and copy its metadata to them.
        const hasCopy = (other: string) =>
          decorationsOf(component, other) === decorations && handlersOf(other).length > 0;
        if (methodNames(component).some(hasCopy)) return [];
        throw noEffect(label, 'it is not a handler');
      }
      const ofMethod = this.readDecorators(decorations, label);
      return handlers.map((handler) => {
        const decorators = ofMethod ?? (handler.isNested ? undefined : ofClass) ?? NONE;
        const plan = new RoutePlan(handler, this.usesOf(handler, decorators));
        if (!decorators.disabled) within(label, () => checkPlan(plan, decorations, this.registry));
        if (handler.entity) this.planEntity(plan, ofMethod, ofClass);
        return plan;
      });
    });
    // A decorated controller with no routes is allowed, as it may be a stub. Any other class is a mistake.
    if (
      ofClass &&
      !component.isController &&
      plans.every(({ handler }) => handler.isNested && !handler.entity)
    ) {
      throw noEffect(component.label, 'it has no routes, messages or root fields');
    }
    return plans;
  }

  checkRulesAreUsed(): void {
    const unused = this.rules.find(({ isUsed }) => !isUsed);
    if (!unused) return;
    throw new SettingError(
      `Rate limit rule ${unused.rule.label} matches no route. Write the pattern as the controller ` +
        'does, such as "/users/:id", without the global prefix or version. For paths outside ' +
        'controllers, use RateLimiterService.middleware().',
    );
  }

  /**
   * Plans federation's `_entities` field for one reference resolver. In a call for 20 references, the
   * resolver's own decorators are charged 20 times, by the plan `own`. The class's decorators and the
   * global policy are charged once, by the plan that is made here.
   */
  private planEntity(own: RoutePlan, ofMethod?: Decorators, ofClass = NONE): void {
    const handler = { ...own.handler, isNested: false };
    const uses = this.usesOf(handler, ofMethod ? { ...ofMethod, choices: [] } : ofClass);
    const others = uses.filter(({ policy }) => !own.uses.some((use) => use.policy === policy));
    this.entities.plans.push(new RoutePlan(handler, others));
  }

  private usesOf(handler: Handler, { disabled, skipped, choices }: Decorators): AppliedPolicy[] {
    const { http } = handler;
    const ofRules = this.rules.flatMap((each) => {
      const match = http && each.rule.match(http, this.mounting);
      if (!match) return [];
      each.isUsed = true;
      if (match === true) return each.choices;
      return each.choices.map((choice) => ({ ...choice, only: [match] }));
    });
    const takesGlobal = !!http || (handler.transport === 'graphql' && !handler.isNested);
    const isLeftOut = (policy: string) => disabled || skipped.includes(policy);
    const ofSource = this.ofSource(handler, takesGlobal, isLeftOut);
    if (disabled) return [];
    const global = this.global.filter(
      ({ limiter }) => takesGlobal && !isLeftOut(limiter.policy.name),
    );
    const byPolicy = new Map<Limiter, Choice>();
    for (const choice of [...choices, ...ofRules, ...global, ...ofSource]) {
      const earlier = byPolicy.get(choice.limiter);
      byPolicy.set(choice.limiter, earlier ? merge(earlier, choice, handler) : choice);
    }
    const route = routeOf(handler);
    return within(handler.label, () =>
      [...byPolicy.values()].map(({ limiter, ...stated }) =>
        limiter.applyTo(handler.label, { ...stated, route }),
      ),
    );
  }

  private ofSource(
    handler: Handler,
    takesGlobal: boolean,
    isLeftOut: (policy: string) => boolean,
  ): Choice[] {
    if (!this.source) return [];
    const { component, name, isNested = false, label } = handler;
    const method = methodOf(component, name);
    const uses = this.source.usesOf({
      type: component.type,
      method,
      takesGlobal,
      isNested,
      label,
      isLeftOut,
    });
    return uses.map(({ policy, options: given, ...stated }) => {
      const limiter = this.registry.get(policy);
      const options = readFields(given, HANDLER_READERS);
      const limits = ownLimits(options, limiter);
      return { ...stated, limiter, limits, blockMs: options.blockFor };
    });
  }

  private readDecorators(decorations: Decoration[], label: string): Decorators | undefined {
    const enables = decorations.filter((decoration) => decoration.kind === 'enable');
    const disabled = decorations.some((decoration) => decoration.kind === 'disable');
    if (!disabled && enables.length === 0) return undefined;
    if (disabled && enables.length > 0) {
      throw new SettingError(
        `${label} has both @EnableRateLimiting and @DisableRateLimiting. Keep one.`,
      );
    }
    return within(`@EnableRateLimiting on ${label}`, () => {
      const skipped: string[] = [];
      const choices = enables.flatMap(({ policy, options: given }) => {
        const options = readFields(given ?? {}, ENABLE_READERS);
        skipped.push(...within('skipGlobal', () => this.globalsIn(options.skipGlobal ?? false)));
        const isNone = Array.isArray(policy) && policy.length === 0;
        if (isNone && Object.keys(options).join() === 'skipGlobal') return [];
        return this.choose(policy, label).map(({ limiter }) => ({
          limiter,
          price: priceOf(options),
          limits: ownLimits(options, limiter),
          blockMs: options.blockFor,
        }));
      });
      return { disabled, skipped, choices };
    });
  }

  private globalsIn(value: unknown): string[] {
    const names = this.global.map(({ limiter }) => limiter.policy.name);
    names.push(...Object.keys(this.source?.policies ?? {}));
    const isList = Array.isArray(value) || names.includes(value as string);
    if (!isList) return readFlag(value) ? names : [];
    return [value].flat().flatMap((name) => {
      if (names.includes(name as string)) return name as string;
      // An app that shares the controller, or a test, may have no global policy at all.
      if (names.length === 0) return [];
      throw new SettingError(
        `${show(name)} is not a global policy. They are ${names.map(show).join(', ')}.`,
      );
    });
  }

  private choose(reference: unknown, inlineName: string): Choice[] {
    const limiters = this.registry.resolve(reference, inlineName, true);
    if (limiters.length === 0) throw expected('at least one policy', reference);
    return limiters.map((limiter) => ({ limiter }));
  }
}

/**
 * One choice for a policy that is named twice, so that a call is charged once. The first to state a
 * cost or a block time decides it, and the policy takes every request that either choice takes.
 */
function merge(first: Choice, second: Choice, { label }: Handler): Choice {
  const { limiter } = first;
  if (first.limits && second.limits) {
    throw new SettingError(
      `${label} gives policy ${show(limiter.policy.name)} "limits" twice. Give one list of limits.`,
    );
  }
  return {
    ...second,
    price: first.price ?? second.price,
    limits: first.limits ?? second.limits,
    blockMs: first.blockMs ?? second.blockMs,
    only: first.only && second.only && [...first.only, ...second.only],
  };
}

function ownLimits(options: { limits?: unknown }, { policy }: Limiter): Choice['limits'] {
  if (options.limits === undefined) return undefined;
  return required(options, 'limits', (value) => {
    const limits = readLimits(value, policy.name);
    checkLimits(limits, policy);
    return limits;
  });
}

function checkPlan(
  { handler, uses }: RoutePlan,
  decorations: Decoration[],
  registry: PolicyRegistry,
): void {
  const byAddress = uses.find((use) => isKeyedBy(use, 'address'));
  if (handler.transport === 'rpc' && !handler.isGrpc && byAddress) {
    throw new SettingError(
      `policy ${show(byAddress.policy.name)} counts by address, and a microservice message has none. ` +
        'Give it key: shared() or a key function.',
    );
  }
  for (const decoration of decorations) {
    if (decoration.kind !== 'lease' || decoration.policy === undefined) continue;
    const name = decoration.policy;
    if (uses.some(({ policy }) => policy.name === name)) continue;
    within('@CurrentLease', () => registry.get(name));
    throw new SettingError(
      `@CurrentLease(${show(name)}) names a policy that doesn't apply here. Add @EnableRateLimiting(${show(name)}).`,
    );
  }
}

function noEffect(label: string, because: string): SettingError {
  return new SettingError(
    `A rate limiting decorator can have no effect on ${label}, as ${because}. Put it on a route, ` +
      'resolver, gateway message or microservice handler; elsewhere use @InjectRateLimiter(). If ' +
      'another decorator makes the handlers, put ours below that one.',
  );
}
