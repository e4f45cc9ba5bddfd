// Installs the limiter in an app. The difficulty is timing. Planning needs every policy, and Nest builds
// class policies in an order of its own. But planning can't wait for `onModuleInit`: by then Nest has
// bound its routes and ignores new guards, and the app has usually made its Swagger document. So:
//
// 1. The constructor adds the global guard, and learns from the providers' tokens which policies are due.
// 2. Each policy's provider calls `define`. The last call plans all handlers and adds their enhancers.
// 3. `onModuleInit` makes the checks that need a finished app, and stops the start-up on a mistake.
// 4. `onApplicationBootstrap` limits federation's `_entities`, which exists only once the schema does.
import {
  Inject,
  Injectable,
  VersioningType,
  type OnApplicationBootstrap,
  type OnModuleInit,
  type Type,
} from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import { isKeyedBy, placeOf, type Policy } from '../../engine/policy/policy.js';
import { SettingError, within } from '../../options/setting.js';
import { MemoryStore } from '../../stores/memory/memory-store.js';
import { documentRoutes } from '../../swagger/document-routes.js';
import { RejectionBody } from '../../swagger/rejection-body.js';
import { RateLimitExceededException } from '../../transports/http/rate-limit-exceeded.exception.js';
import { enhance } from '../planning/enhancers.js';
import { AdviceFilter, RejectionFilter } from '../request/exception-filter.js';
import { limitEntities, referenceGuard } from '../request/entities.js';
import { BeforeAuthGuard } from '../request/guards.js';
import { findComponents, methodOf, type Component } from '../planning/handlers.js';
import { Planner } from '../planning/planner.js';
import type { PolicySource } from '../planning/policy-source.js';
import {
  adviseOnOldGuard,
  refuseGlobalStandIn,
  refuseUnreadThrottles,
} from '../planning/unread-throttles.js';
import type { Mounting } from '../planning/route-patterns.js';
import { PlanIndex, type RoutePlan } from '../planning/route-plan.js';
import { AppState } from './app-state.js';
import { OPTIONS, policyDefinedBy, WRITES_SWAGGER } from './tokens.js';
import {
  addEnhancer,
  addFirstGlobalGuard,
  caughtBy,
  entityFields,
  fieldResolverEnhancers,
  filtersOf,
  providerTokens,
  runFirstOnClose,
  successStatusOf,
} from '../internals.js';

/** Plans every handler of an app, and hooks the plans into Nest. */
@Injectable()
export class Installer implements OnModuleInit, OnApplicationBootstrap {
  plans: RoutePlan[] = [];
  private readonly index = new PlanIndex();
  private readonly guard: BeforeAuthGuard;
  /** The policies whose providers have yet to call `define`. */
  private readonly awaited = new Set<string>();
  private readonly middlewarePolicies: Policy[] = [];
  private readonly source: PolicySource | undefined;
  private planner: Planner | undefined;
  private components: Component[] = [];

  constructor(
    private readonly state: AppState,
    private readonly container: ModulesContainer,
    private readonly config: ApplicationConfig,
    adapterHost: HttpAdapterHost,
    @Inject(WRITES_SWAGGER) private readonly writesSwagger: boolean,
  ) {
    const { registry, settings, admission } = state;
    const tokens = providerTokens(container);
    if (tokens.filter((token) => token === OPTIONS).length > 1) {
      throw new SettingError(
        'RateLimiterModule.forRoot is imported twice. Keep one, and use forFeature for more policies.',
      );
    }
    this.guard = new BeforeAuthGuard(this.index, state);
    if (settings.enabled) addFirstGlobalGuard(config, this.guard);
    config.addGlobalFilter(new RejectionFilter(adapterHost));
    config.addGlobalFilter(new AdviceFilter(adapterHost, state.reporter.log));
    // Reject queued calls as soon as the app closes. Apollo's module drains requests before ours is
    // destroyed, and would otherwise wait out each queued call's `maxWait`.
    runFirstOnClose(container, () => admission.room.close());

    this.source = settings.policySource?.({
      hasSharedStore: settings.store !== undefined && !(settings.store instanceof MemoryStore),
      hasTrustedProxies: settings.trustedProxies !== undefined,
      clock: state.store.clock,
      advise: (message) => state.reporter.advise(message),
    });
    const definitions = [this.source?.policies ?? {}, settings.policies];
    for (const [name, definition] of definitions.flatMap((each) => Object.entries(each))) {
      registry.declare(name);
      registry.define(name, definition);
    }
    for (const name of tokens.map(policyDefinedBy)) {
      if (name === undefined) continue;
      registry.declare(name);
      this.awaited.add(name);
    }
    if (this.awaited.size === 0) this.install();
  }

  /** Takes a policy that Nest has built, or one from a feature module. */
  define(name: string, definition: unknown): void {
    // A policy that isn't awaited comes from a lazily loaded module, after the installation.
    if (!this.awaited.delete(name)) this.state.registry.declare(name);
    this.state.registry.define(name, definition);
    if (this.awaited.size === 0 && !this.planner) this.install();
  }

  /** The checks that need every provider to be built. */
  onModuleInit(): void {
    for (const name of this.awaited) {
      throw new SettingError(
        `${placeOf(name)} is request-scoped, or injects a provider that is. Make it a singleton, and read the request from ctx.`,
      );
    }
    const planned = new Set(this.components.map(({ type }) => type));
    for (const component of findComponents(this.container, true)) {
      if (planned.has(component.type) || !this.planner!.plan(component).some(isLimited)) continue;
      throw new SettingError(
        `${component.label} comes from a factory, too late to be rate limited. Provide it under its own class as the token.`,
      );
    }
    const handlers = this.plans.map(({ handler }) => handler);
    if (!this.source?.isGlobal) refuseGlobalStandIn(this.config);
    if (!this.source) refuseUnreadThrottles(handlers, this.container, this.config);
    else adviseOnOldGuard(handlers, this.container, this.config, this.state.reporter);
    this.checkNestedFields();
    this.checkTrust();
    if (this.plans.some(({ transport }) => transport.type === 'graphql')) {
      this.state.adapter.linkReplies();
    }
  }

  /** By now `GraphQLModule` has built its schema. */
  onApplicationBootstrap(): void {
    const { container, state, planner } = this;
    if (!state.settings.enabled) return;
    const guardsRun = fieldResolverEnhancers(container).includes('guards');
    for (const field of entityFields(container)) {
      limitEntities(field, state, planner!.entities, guardsRun);
    }
  }

  /** Notes a policy that is applied before routing, for the checks at start-up. */
  addMiddleware(policy: Policy): void {
    this.middlewarePolicies.push(policy);
  }

  private install(): void {
    const { registry, settings } = this.state;
    const planner = (this.planner = new Planner(
      registry,
      settings,
      this.container.applicationId,
      () => mountingOf(this.config),
      this.source,
    ));
    this.components = findComponents(this.container, false);
    this.plans = this.components.flatMap((component) => planner.plan(component));
    // A queue worker may share its options with a web app, and then has no route for any rule.
    const servesHttp = this.plans.some(
      ({ transport: { type } }) => type === 'http' || type === 'graphql',
    );
    if (servesHttp) planner.checkRulesAreUsed();
    registry.checkOverrides();
    this.document();
    if (!settings.enabled) return;
    for (const plan of this.plans.filter((each) => isLimited(each) || each.needsInterceptor)) {
      this.index.add(plan);
      enhance(plan, this.guard);
    }
    for (const { handler } of planner.entities.plans) {
      addEnhancer('guards', methodOf(handler.component, handler.name), referenceGuard, 'last');
    }
  }

  private document(): void {
    const routes = this.plans
      .filter(({ handler }) => handler.http)
      .map(({ handler: { component, name }, uses }) => ({
        owner: component.type,
        name,
        uses,
        successStatus: () => successStatusOf(methodOf(component, name)),
        isFiltered: () =>
          filtersOf(this.config, component.type, methodOf(component, name)).some(takesRejections),
      }));
    const { problemDetails } = this.state.settings;
    documentRoutes(routes, this.writesSwagger && new RejectionBody(problemDetails));
  }

  /** Refuses limits by address if callers can forge theirs. An app sets `trust proxy` after it is created. */
  private checkTrust(): void {
    const { settings, addresses } = this.state;
    const planned = this.plans.flatMap(({ uses }) => uses.map(({ policy }) => policy));
    const policy = [...planned, ...this.middlewarePolicies].find((each) =>
      isKeyedBy(each, 'address'),
    );
    if (policy && settings.enabled) {
      within(policy.place, () => addresses.checkTrust());
    }
  }

  /** Nest runs guards and interceptors on nested GraphQL fields only when told to. */
  private checkNestedFields(): void {
    const enabled = fieldResolverEnhancers(this.container);
    for (const plan of this.plans.filter((each) => each.handler.isNested && isLimited(each))) {
      const needed = plan.needsInterceptor ? ['guards', 'interceptors'] : ['guards'];
      if (needed.every((enhancer) => enabled.includes(enhancer))) continue;
      throw new SettingError(
        `@EnableRateLimiting can have no effect on the nested field ${plan.handler.label}. ` +
          `Give GraphQLModule the option fieldResolverEnhancers: ${JSON.stringify(needed)}.`,
      );
    }
  }
}

/** Whether a filter is one of the app's own and catches our rejections. */
function takesRejections(filter: object): boolean {
  const caught = caughtBy(filter);
  const isBase = (type: Type) =>
    type === RateLimitExceededException || RateLimitExceededException.prototype instanceof type;
  return filter !== RejectionFilter && (caught.length === 0 || caught.some(isBase));
}

function isLimited(plan: RoutePlan): boolean {
  return plan.uses.length > 0;
}

function mountingOf(config: ApplicationConfig): Mounting {
  const versioning = config.getVersioning();
  return {
    globalPrefix: config.getGlobalPrefix(),
    hasExclusions: Boolean(config.getGlobalPrefixOptions().exclude?.length),
    versionPrefix:
      versioning?.type === VersioningType.URI ? (versioning.prefix ?? 'v') || '' : undefined,
  };
}
