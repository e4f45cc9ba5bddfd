import { RequestMethod, type Type } from '@nestjs/common';
import { MetadataScanner, type ModulesContainer } from '@nestjs/core';
import type { Method, Prototype } from '../../swagger/inherited-methods.js';
import type { Transport } from '../../transports/transport.js';
import { methodDecorations, type Decoration } from './decorator-metadata.js';
import {
  classesOf,
  GRPC,
  metadata,
  modulePathsOf,
  RPC_EVENT,
  successStatusOf,
  type NestModule,
} from '../internals.js';

/** A controller or provider. */
export interface Component {
  readonly type: Type;
  /** Its class's name, made unique. */
  readonly label: string;
  isController: boolean;
  readonly modules: NestModule[];
}

/** A method that Nest calls on behalf of a client. */
export interface Handler {
  readonly component: Component;
  readonly name: string;
  readonly label: string;
  readonly transport: Transport['type'];
  readonly http?: { method: string; paths: string[]; successStatus: number };
  /** A GraphQL field below the root. */
  readonly isNested?: boolean;
  /** An RPC event, which has no reply to carry a rejection. */
  readonly isEvent?: boolean;
  readonly isGrpc?: boolean;
  /** For a reference resolver of federation: the name of its type, which is known only once the schema is. */
  readonly entity?: () => unknown;
}

const GRAPHQL_ROOTS = ['Query', 'Mutation', 'Subscription'];

/** The app's classes, each once. */
export function findComponents(container: ModulesContainer, built: boolean): Component[] {
  const components = new Map<Type, Component>();
  const namesakes = new Map<string, number>();
  for (const { type, module, isController } of classesOf(container, built)) {
    if (!components.has(type)) {
      const count = (namesakes.get(type.name) ?? 0) + 1;
      namesakes.set(type.name, count);
      const label = count === 1 ? type.name : `${type.name}#${count}`;
      components.set(type, { type, label, isController: false, modules: [] });
    }
    const component = components.get(type)!;
    component.isController ||= isController;
    if (!component.modules.includes(module)) component.modules.push(module);
  }
  return [...components.values()];
}

/** Whether any controller has a handler for a microservice's messages. */
export function hasMessageHandlers(container: ModulesContainer): boolean {
  const handlesMessages = (component: Component) =>
    methodNames(component).some((name) => metadata('rpcKind', methodOf(component, name)) != null);
  return findComponents(container, false).some((it) => it.isController && handlesMessages(it));
}

export function methodNames({ type }: Component): string[] {
  // A scanner keeps every class that it has seen, so a shared one would outlive the app.
  return new MetadataScanner().getAllMethodNames(type.prototype as object);
}

export function methodOf({ type }: Component, name: string): Method {
  return (type.prototype as Prototype)[name]!;
}

export function decorationsOf({ type }: Component, name: string): Decoration[] {
  return methodDecorations(type.prototype as Prototype, name);
}

/** A method is a handler once for each transport that calls it. */
export function handlersOf(component: Component, name: string, applicationId: string): Handler[] {
  const { type, isController } = component;
  const method = methodOf(component, name);
  const base = { component, name, label: `${component.label}.${name}` };
  const handlers: Handler[] = [];

  const verb = metadata<RequestMethod>('method', method);
  if (isController && verb !== undefined) {
    const http = {
      method: RequestMethod[verb],
      paths: pathsOf(component, method, applicationId),
      successStatus: successStatusOf(method),
    };
    handlers.push({ ...base, transport: 'http', http });
  }
  const rpcKind = metadata<number>('rpcKind', method);
  if (isController && rpcKind !== undefined) {
    const isGrpc = metadata('rpcTransport', method) === GRPC;
    handlers.push({ ...base, transport: 'rpc', isEvent: rpcKind === RPC_EVENT, isGrpc });
  }
  if (metadata('isGateway', type) && metadata('isMessage', method)) {
    handlers.push({ ...base, transport: 'ws' });
  }
  const isRoot = isRootField(metadata('resolverType', method) ? method : type);
  if (isRoot || metadata('resolvesField', method) || metadata('resolvesReference', method)) {
    const typeName = () => metadata('resolverType', method) ?? metadata('resolverType', type);
    const entity = metadata('resolvesReference', method) ? typeName : undefined;
    handlers.push({ ...base, transport: 'graphql', isNested: !isRoot, entity });
  }
  return handlers;
}

/** An object type, which a resolver names by its class, may itself be called `Subscription`. */
function isRootField(declarer: object): boolean {
  return (
    GRAPHQL_ROOTS.includes(metadata<string>('resolverType', declarer) ?? '') &&
    !metadata('resolverTypeReference', declarer)
  );
}

/** Without the global prefix and the version: an app sets those after the plans are needed. */
function pathsOf({ type, modules }: Component, method: Method, applicationId: string): string[] {
  const own = (target: object) => [metadata<string | string[]>('path', target) ?? ''].flat();
  return modulePathsOf(type, modules, applicationId).flatMap((root) =>
    own(type).flatMap((prefix) =>
      own(method).map(
        (path) => `/${`${root}/${prefix}/${path}`.split('/').filter(Boolean).join('/')}`,
      ),
    ),
  );
}
