import type { AppliedPolicy, RoutePart } from '../../engine/policy/applied-policy.js';
import { PRICE_READERS, priceOf } from '../../engine/policy/compile-policy.js';
import type { Limiter } from '../../engine/admission/limiter.js';
import { isKeyedBy, type Price } from '../../engine/policy/policy.js';
import {
  expected,
  readFields,
  readFlag,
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
import type { PolicyRegistry } from '../module/policy-registry.js';
import { RoutePlan } from './route-plan.js';
import type { Mounting } from './route-patterns.js';
import type { Rule } from './rules.js';
import type { Settings } from '../module/settings.js';

interface Choice {
  readonly limiter: Limiter;
  readonly price?: Price | undefined;
  /** Set if it is for just some of a handler's requests. */
  readonly part?: RoutePart;
}

/** What the decorators in one place come to. */
interface Decorators {
  readonly disabled: boolean;
  readonly skipGlobal: boolean;
  readonly choices: Choice[];
}

const ENABLE_READERS = { ...PRICE_READERS, skipGlobal: readFlag };

const NONE: Decorators = { disabled: false, skipGlobal: false, choices: [] };

/** Works out which policies apply to each handler, and refuses what can have no effect. */
export class Planner {
  private readonly global: Choice[];
  private readonly rules: { rule: Rule; choices: Choice[]; isUsed: boolean }[];

  constructor(
    private readonly registry: PolicyRegistry,
    settings: Settings,
    private readonly applicationId: string,
    private readonly mounting: () => Mounting,
  ) {
    this.global = within('globalPolicy', () =>
      registry.resolve(settings.globalPolicy, 'global', false).map((limiter) => ({ limiter })),
    );
    this.rules = settings.rules.map((rule) => ({
      rule,
      choices: within(`Rate limit rule ${rule.label}`, () => this.choose(rule.policy, rule.label)),
      isUsed: false,
    }));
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
        return plan;
      });
    });
    // A controller's routes may be still to come, but nothing else gets any.
    if (ofClass && !component.isController && plans.every(({ handler }) => handler.isNested)) {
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

  private usesOf(handler: Handler, { disabled, skipGlobal, choices }: Decorators): AppliedPolicy[] {
    const { http } = handler;
    const ofRules = this.rules.flatMap((each) => {
      const part = http && each.rule.match(http, this.mounting);
      if (!part) return [];
      each.isUsed = true;
      return part === true ? each.choices : each.choices.map((choice) => ({ ...choice, part }));
    });
    if (disabled) return [];
    const takesGlobal =
      !skipGlobal && (http || (handler.transport === 'graphql' && !handler.isNested));
    const all: Choice[] = [...choices, ...ofRules, ...(takesGlobal ? this.global : [])];
    // A policy named twice is charged once, at the first cost stated.
    return [...new Set(all.map(({ limiter }) => limiter))].map((limiter) => {
      const own = all.filter((choice) => choice.limiter === limiter);
      const price = own.find((choice) => choice.price)?.price;
      const only = own.every(({ part }) => part) ? own.map(({ part }) => part!) : undefined;
      return within(handler.label, () => limiter.applyTo(handler.label, { price, only }));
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
      let skipGlobal = false;
      const choices = enables.flatMap((decoration) => {
        const options = readFields(decoration.options ?? {}, ENABLE_READERS);
        if (options.skipGlobal) skipGlobal = true;
        return this.choose(decoration.policy, label, priceOf(options));
      });
      return { disabled, skipGlobal, choices };
    });
  }

  private choose(reference: unknown, inlineName: string, price?: Price): Choice[] {
    const limiters = this.registry.resolve(reference, inlineName, true);
    if (limiters.length === 0) throw expected('at least one policy', reference);
    return limiters.map((limiter) => ({ limiter, price }));
  }
}

function check(
  { handler, uses }: RoutePlan,
  decorations: Decoration[],
  registry: PolicyRegistry,
): void {
  const byAddress = uses.find(({ policy }) => isKeyedBy(policy, 'address'));
  if (handler.transport === 'rpc' && byAddress) {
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
