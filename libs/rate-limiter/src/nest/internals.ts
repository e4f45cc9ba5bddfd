// Everything that relies on how Nest works inside, rather than on what Nest documents: its metadata
// keys, its module container, and the order in which it binds enhancers. Keeping all this here means
// that a new major version of Nest has one file to break. `internals.spec.ts` checks the assumptions
// against the real packages.
import type { EventEmitter } from 'node:events';
import { RequestMethod, type CanActivate, type ExecutionContext, type Type } from '@nestjs/common';
import type { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import { isObject } from '../options/setting.js';

export type NestModule = ModulesContainer extends Map<string, infer Module> ? Module : never;

/** Where Nest's decorators leave their metadata. The keys are copied, as most come from optional packages. */
const METADATA = {
  method: 'method',
  path: 'path',
  modulePath: '__module_path__',
  httpCode: '__httpCode__',
  sse: '__sse__',
  guards: '__guards__',
  interceptors: '__interceptors__',
  filters: '__exceptionFilters__',
  caught: '__filterCatchExceptions__',
  rpcKind: 'microservices:handler_type',
  rpcTransport: 'microservices:transport',
  isGateway: 'websockets:is_gateway',
  isMessage: 'websockets:message_mapping',
  isGatewayServer: 'websockets:is_socket',
  resolverType: 'graphql:resolver_type',
  resolverTypeReference: 'graphql:resolver_type_reference',
  resolvesField: 'graphql:resolve_property',
  resolvesReference: 'graphql:resolve_reference',
} as const;

/** The `rpcKind` of an `@EventPattern`. */
export const RPC_EVENT = 2;
/** The `rpcTransport` of gRPC's decorators. */
export const GRPC = 4;

const SERVER_PROPERTY = 'nestjs-sluice:server';

export function metadata<T>(
  name: keyof typeof METADATA,
  target: object,
  suffix = '',
): T | undefined {
  return Reflect.getMetadata(METADATA[name] + suffix, target) as T | undefined;
}

/** The status of a route's success. */
export function successStatusOf(method: object): number {
  const isPost = metadata('method', method) === RequestMethod.POST;
  return metadata<number>('httpCode', method) ?? (isPost ? 201 : 200);
}

/**
 * The app's classes. The class of a factory's result is known only once the providers are `built`.
 * Until then the provider's token is taken, if that is a class.
 */
export function* classesOf(container: ModulesContainer, built: boolean) {
  for (const module of container.values()) {
    const { controllers, providers, injectables, middlewares } = module;
    for (const wrappers of [controllers, providers, injectables, middlewares]) {
      for (const wrapper of wrappers.values()) {
        const isMade = wrapper.inject !== undefined || !wrapper.metatype;
        const instance: unknown = built || !wrapper.metatype ? wrapper.instance : undefined;
        const made = isObject(instance) ? instance.constructor : wrapper.token;
        const type = (isMade ? made : wrapper.metatype) as Type;
        if (wrapper.isAlias || typeof type !== 'function' || !type.prototype) continue;
        yield { type, module, isController: controllers.has(type) };
      }
    }
  }
}

/** What `RouterModule` puts before a controller's paths, for each module that has the controller. */
export function modulePathsOf(type: Type, modules: NestModule[], applicationId: string): string[] {
  return modules
    .filter(({ controllers }) => controllers.has(type))
    .map(({ metatype }) => metadata<string>('modulePath', metatype, applicationId) ?? '');
}

/** The tokens of all providers, which are known before any of them is built. */
export function providerTokens(container: ModulesContainer): unknown[] {
  return [...container.values()].flatMap(({ providers }) => [...providers.keys()]);
}

/**
 * The classes of all providers, and their tokens that are classes. A test may have replaced the one or the other.
 * Nest keeps a request-scoped `APP_GUARD` among the injectables, where only such enhancers have text as their token.
 */
export function providedClasses(container: ModulesContainer): object[] {
  const wrappers = [...container.values()].flatMap(({ providers, injectables }) => [
    ...providers.values(),
    ...[...injectables.values()].filter(({ token }) => typeof token === 'string'),
  ]);
  return wrappers
    .flatMap(({ token, metatype }) => [token, metatype])
    .filter((it) => typeof it === 'function');
}

export function isRequestScoped(container: ModulesContainer, token: symbol): boolean {
  return [...container.values()].some(
    ({ providers }) => providers.get(token)?.isDependencyTreeStatic() === false,
  );
}

/** The enhancers that `GraphQLModule` runs on nested fields. */
export function fieldResolverEnhancers(container: ModulesContainer): string[] {
  return [...container.values()].flatMap(({ providers }) => {
    const options = providers.get('GqlModuleOptions')?.instance as
      { fieldResolverEnhancers?: string[] } | undefined;
    return options?.fieldResolverEnhancers ?? [];
  });
}

export interface GraphqlField {
  resolve: (
    root: unknown,
    args: Record<string, unknown>,
    context: unknown,
    info: object,
  ) => unknown;
}

interface SchemaHost {
  _schema?: { getQueryType(): { getFields(): { _entities?: GraphqlField } } | undefined };
}

/** Federation's `_entities` in each schema that `GraphQLModule` has built. */
export function entityFields(container: ModulesContainer): GraphqlField[] {
  const modules = [...container.values()].filter(({ providers }) =>
    providers.has('GqlModuleOptions'),
  );
  const instances = modules.flatMap(({ providers }) =>
    [...providers.values()].map(({ instance }) => instance as SchemaHost | undefined),
  );
  return [
    ...new Set(instances.flatMap((it) => it?._schema?.getQueryType()?.getFields()._entities ?? [])),
  ];
}

/** What a guard would get for a GraphQL handler. */
export function executionContextFor(args: unknown[], type: Type, name: string): ExecutionContext {
  const method = Reflect.get(type.prototype as object, name) as (() => unknown) | undefined;
  const context = new ExecutionContextHost(args, type, method ?? (() => {}));
  context.setType('graphql');
  return context;
}

/** The classes of the global guards, request-scoped ones too. */
export function globalGuardsOf(config: ApplicationConfig): object[] {
  return enhancerClasses(config.getGlobalGuards(), config.getGlobalRequestGuards());
}

/** The classes of the exception filters that a handler has so far, global ones too. */
export function filtersOf(config: ApplicationConfig, type: Type, method: object): object[] {
  const bound = [type, method].flatMap((target) => metadata<object[]>('filters', target) ?? []);
  return enhancerClasses(
    [...config.getGlobalFilters(), ...bound],
    config.getGlobalRequestFilters(),
  );
}

/** An enhancer is given as a class or an instance. A request-scoped one is known only by its provider's wrapper. */
function enhancerClasses(given: object[], scoped: { metatype: object | null }[]): object[] {
  return [...given, ...scoped.map(({ metatype }) => metatype ?? Object)].map((enhancer) =>
    typeof enhancer === 'function' ? enhancer : enhancer.constructor,
  );
}

/** What a filter's `@Catch` names. Nothing means everything. */
export function caughtBy(filter: object): Type[] {
  return metadata<Type[]>('caught', filter) ?? [];
}

/**
 * Calls `listener` just before a handler runs, after its pipes. Nest calls `handler.apply(…)`, so
 * shadowing `apply` does this without a wrapper, which would lose the handler's metadata.
 */
export function onHandlerCall(handler: object, listener: () => void): void {
  if (Object.hasOwn(handler, 'apply')) return;
  Object.defineProperty(handler, 'apply', {
    value(this: () => unknown, instance: unknown, args?: unknown[]): unknown {
      listener();
      return Reflect.apply(this, instance, args ?? []);
    },
  });
}

// The functions below work only while providers are being built, before Nest binds any handler.

/** Nest adds every `APP_GUARD` after it has built the providers, so this guard comes first. */
export function addFirstGlobalGuard(config: ApplicationConfig, guard: CanActivate): void {
  config.addGlobalGuard(guard);
}

/** Does what `@UseGuards` and its like do. All apps in a process share the target, so a repeat adds nothing. */
export function addEnhancer(
  kind: 'guards' | 'interceptors' | 'filters',
  target: object,
  enhancer: object,
  place: 'first' | 'last',
): void {
  const others = (metadata<object[]>(kind, target) ?? []).filter((other) => other !== enhancer);
  const all = place === 'first' ? [enhancer, ...others] : [...others, enhancer];
  Reflect.defineMetadata(METADATA[kind], all, target);
}

/** Makes Nest use `guard` wherever a module's handlers name the class `type`, so each app has its own. */
export function provideGuard(module: NestModule, type: Type, guard: CanActivate): void {
  module.addInjectable({ provide: type, useValue: guard }, 'guard');
}

/**
 * Runs `hook` once, before any module is destroyed. Nest 11 destroys the root module first and Nest 10 destroys
 * it last, so every module gets the hook.
 */
export function runFirstOnClose(container: ModulesContainer, hook: () => Promise<void>): void {
  let closing: Promise<void> | undefined;
  const useValue = { onModuleDestroy: () => (closing ??= hook()) };
  const provide = Symbol('nestjs-sluice:shutdown');
  for (const module of container.values()) module.addProvider({ provide, useValue });
}

/**
 * Hands a gateway's server to `listener`. The gateway gets a setter marked as `@WebSocketServer()`
 * would mark it, which leaves the app's own `afterInit` hook alone.
 */
export function onGatewayServer(gateway: Type, listener: (server: EventEmitter) => void): void {
  const prototype = gateway.prototype as object;
  if (SERVER_PROPERTY in prototype) return;
  Reflect.defineMetadata(METADATA.isGatewayServer, true, prototype, SERVER_PROPERTY);
  Object.defineProperty(prototype, SERVER_PROPERTY, { enumerable: true, set: listener });
}
