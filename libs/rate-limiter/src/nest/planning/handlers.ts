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
  type NestModule,
} from '../internals.js';

/** A controller or provider. */
export interface Component {
  readonly type: Type;
  /** The class's name. A second class of that name is `Name#2`, so that their inline policies count apart. */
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
  readonly http?: { method: string; paths: string[] };
  /** A GraphQL field below the root. */
  readonly isNested?: boolean;
  /** An RPC event, which has no reply to carry a rejection. */
  readonly isEvent?: boolean;
  readonly isGrpc?: boolean;
  /** For a reference resolver of federation: gives its type's name, once the schema has been built. */
  readonly entity?: () => unknown;
}

const GRAPHQL_ROOTS = ['Query', 'Mutation', 'Subscription'];

/** The app's classes, each once. `built` says that Nest has made all instances: see `classesOf`. */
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

/**
 * Gives a function that finds the handlers behind a method: one for each transport that calls the
 * method. The class's own metadata is read once, as such reads are much of the time that planning takes.
 */
export function handlerFinder(
  component: Component,
  applicationId: string,
): (name: string) => Handler[] {
  const { type, isController } = component;
  const prefixes = prefixesOf(component, applicationId);
  const isGateway = metadata('isGateway', type);
  const isRootResolver = isRootField(type);

  return (name) => {
    const method = methodOf(component, name);
    const label = `${component.label}.${name}`;
    const handlers: Handler[] = [];

    const verb = isController ? metadata<RequestMethod>('method', method) : undefined;
    if (verb !== undefined) {
      const http = {
        method: RequestMethod[verb],
        paths: prefixes.flatMap((prefix) => pathsOn(method).map((path) => joinPaths(prefix, path))),
      };
      handlers.push({ component, name, label, transport: 'http', http });
    }
    const rpcKind = isController ? metadata<number>('rpcKind', method) : undefined;
    if (rpcKind !== undefined) {
      const isGrpc = metadata('rpcTransport', method) === GRPC;
      handlers.push({
        component,
        name,
        label,
        transport: 'rpc',
        isEvent: rpcKind === RPC_EVENT,
        isGrpc,
      });
    }
    if (isGateway && metadata('isMessage', method)) {
      handlers.push({ component, name, label, transport: 'ws' });
    }
    const isRoot = metadata('resolverType', method) ? isRootField(method) : isRootResolver;
    const isReference = metadata('resolvesReference', method);
    if (isRoot || isReference || metadata('resolvesField', method)) {
      const typeName = () => metadata('resolverType', method) ?? metadata('resolverType', type);
      const entity = isReference ? typeName : undefined;
      handlers.push({ component, name, label, transport: 'graphql', isNested: !isRoot, entity });
    }
    return handlers;
  };
}

/** `@Resolver(() => Subscription)`, for an app's own type of that name, declares no root field. */
function isRootField(declarer: object): boolean {
  return (
    GRAPHQL_ROOTS.includes(metadata<string>('resolverType', declarer) ?? '') &&
    !metadata('resolverTypeReference', declarer)
  );
}

/**
 * What comes before the paths of a controller's methods. The global prefix and the version are left
 * out, as an app sets them only after the plans are made.
 */
function prefixesOf({ type, modules }: Component, applicationId: string): string[] {
  return modulePathsOf(type, modules, applicationId).flatMap((root) =>
    pathsOn(type).map((path) => joinPaths(root, path)),
  );
}

function pathsOn(target: object): string[] {
  const paths = metadata<string | string[]>('path', target) ?? '';
  return Array.isArray(paths) ? paths : [paths];
}

/** `/users/` and `/:id/` give `/users/:id`. */
function joinPaths(start: string, end: string): string {
  return `/${`${start}/${end}`.split('/').filter(Boolean).join('/')}`;
}
