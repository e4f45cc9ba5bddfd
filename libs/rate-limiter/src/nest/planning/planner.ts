import type {
  Application,
  AppliedPolicy,
  RouteMatcher,
} from '../../engine/policy/applied-policy.js';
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
  handlersOf,
  decorationsOf,
  methodNames,
  type Component,
  type Handler,
} from './handlers.js';
import { classDecorations, isSwitch, type Decoration } from './decorator-metadata.js';
import { GLOBAL, type PolicyRegistry } from '../module/policy-registry.js';
import { ENTITIES, EntityPlans } from './entity-plans.js';
import { routeOf, RoutePlan } from './route-plan.js';
import type { Mounting } from './route-patterns.js';
import type { Rule } from './rules.js';
import type { Settings } from '../module/settings.js';

interface Choice extends Pick<Application, 'price' | 'limits' | 'blockMs'> {
  readonly limiter: Limiter;
  /** Set if it is for just some of a handler's requests. */
  readonly part?: RouteMatcher;
}

/** What the decorators in one place come to. */
interface Decorators {
  readonly disabled: boolean;
  /** The global policies that they leave out. */
  readonly skipped: Choice[];
  readonly choices: Choice[];
}

const ENABLE_READERS = { ...PRICE_READERS, ...HANDLER_READERS, skipGlobal: asGiven };

const NONE: Decorators = { disabled: false, skipped: [], choices: [] };

/** Works out which policies apply to each handler, and refuses what can have no effect. */
export class Planner {
  readonly entities: EntityPlans;
  private readonly global: Choice[];
  private readonly rules: { rule: Rule; choices: Choice[]; isUsed: boolean }[];

  constructor(
    private readonly registry: PolicyRegistry,
    settings: Settings,
    private readonly applicationId: string,
    private readonly mounting: () => Mounting,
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
    const plans = methodNames(component).flatMap((name) => {
      const label = `${component.label}.${name}`;
      const decorations = decorationsOf(component, name);
      const handlers = handlersOf(component, name, this.applicationId);
      if (decorations.length > 0 && handlers.length === 0) {
        throw noEffect(label, 'it is not a handler');
      }
      const ofMethod = this.readDecorators(decorations, label);
      return handlers.map((handler) => {
        const decorators = ofMethod ?? (handler.isNested ? undefined : ofClass) ?? NONE;
        const plan = new RoutePlan(handler, this.usesOf(handler, decorators));
        if (!decorators.disabled) within(label, () => check(plan, decorations, this.registry));
        if (handler.entity) this.planEntity(plan, ofMethod, ofClass);
        return plan;
      });
    });
    // A controller's routes may be still to come, but nothing else gets any.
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

  /** A reference's own decorators count once for each reference. All else counts once for the field. */
  private planEntity(own: RoutePlan, ofMethod?: Decorators, ofClass = NONE): void {
    const handler = { ...own.handler, isNested: false };
    const uses = this.usesOf(handler, ofMethod ? { ...ofMethod, choices: [] } : ofClass);
    const others = uses.filter(({ policy }) => !own.uses.some((use) => use.policy === policy));
    this.entities.plans.push(new RoutePlan(handler, others));
  }

  private usesOf(handler: Handler, { disabled, skipped, choices }: Decorators): AppliedPolicy[] {
    const { http } = handler;
    const ofRules = this.rules.flatMap((each) => {
      const part = http && each.rule.match(http, this.mounting);
      if (!part) return [];
      each.isUsed = true;
      return part === true ? each.choices : each.choices.map((choice) => ({ ...choice, part }));
    });
    if (disabled) return [];
    const takesGlobal = http || (handler.transport === 'graphql' && !handler.isNested);
    const global = this.global.filter((choice) => takesGlobal && !skipped.includes(choice));
    const all: Choice[] = [...choices, ...ofRules, ...global];
    // A policy named twice is charged once, at the first cost stated.
    return [...new Set(all.map(({ limiter }) => limiter))].map((limiter) => {
      const own = all.filter((choice) => choice.limiter === limiter);
      if (own.filter((choice) => choice.limits).length > 1) {
        throw new SettingError(
          `${handler.label} gives policy ${show(limiter.policy.name)} "limits" twice. Give one list of limits.`,
        );
      }
      const first = <Field extends keyof Choice>(field: Field) =>
        own.find((choice) => choice[field] !== undefined)?.[field];
      const only = own.every(({ part }) => part) ? own.map(({ part }) => part!) : undefined;
      const stated = { price: first('price'), limits: first('limits'), blockMs: first('blockMs') };
      return within(handler.label, () =>
        limiter.applyTo(handler.label, { ...stated, only, route: routeOf(handler) }),
      );
    });
  }

  private readDecorators(decorations: Decoration[], label: string): Decorators | undefined {
    if (!decorations.some(isSwitch)) return undefined;
    const enables = decorations.filter((decoration) => decoration.kind === 'enable');
    const disabled = decorations.some((decoration) => decoration.kind === 'disable');
    if (disabled && enables.length > 0) {
      throw new SettingError(
        `${label} has both @EnableRateLimiting and @DisableRateLimiting. Keep one.`,
      );
    }
    return within(`@EnableRateLimiting on ${label}`, () => {
      const skipped: Choice[] = [];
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

  private globalsIn(value: unknown): Choice[] {
    const names = this.global.map(({ limiter }) => limiter.policy.name);
    const isList = Array.isArray(value) || names.includes(value as string);
    if (!isList) return readFlag(value) ? this.global : [];
    return [value].flat().flatMap((name) => {
      const choice = this.global[names.indexOf(name as string)];
      if (choice) return choice;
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

function ownLimits(options: { limits?: unknown }, { policy }: Limiter): Choice['limits'] {
  if (options.limits === undefined) return undefined;
  return required(options, 'limits', (value) => {
    const limits = readLimits(value, policy.name);
    checkLimits(limits, policy);
    return limits;
  });
}

function check(
  { handler, uses }: RoutePlan,
  decorations: Decoration[],
  registry: PolicyRegistry,
): void {
  const byAddress = uses.find(({ policy }) => isKeyedBy(policy, 'address'));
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
      'resolver, gateway message or microservice handler; elsewhere use @InjectRateLimiter().',
  );
}
