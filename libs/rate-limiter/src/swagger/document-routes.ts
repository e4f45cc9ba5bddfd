// Puts each route's 429 into the app's Swagger document, by writing the metadata that `@ApiResponse`
// and `@ApiExtraModels` would write. Three things make that harder than calling those decorators:
//
// - We run while providers are built, and global filters and the types from `loadPluginMetadata` come
//   later. So the metadata is a proxy, which works the responses out when Swagger reads them. An app
//   that makes no document pays only for the proxy.
// - Metadata lives on the handler's function, which subclasses share though their limits may differ.
//   Such a subclass gets a forwarding method of its own.
// - All apps in a process share that function too, so each app replaces what the last one wrote.
import type { Type } from '@nestjs/common';
import type { AppliedPolicy } from '../engine/policy/applied-policy.js';
import { PLUGIN_METADATA, type RejectionBody } from './rejection-body.js';
import { hasRejections, rejectionResponses } from './rejection-response.js';
import { addForwarder, declarerOf, type Method, type Prototype } from './inherited-methods.js';

/** The metadata keys that @nestjs/swagger reads. */
const MODELS = 'swagger/apiExtraModels';
const RESPONSES = 'swagger/apiResponse';

type Responses = Record<string, object>;

interface PluginResponse {
  status?: number;
  responses?: PluginResponse[];
}

export interface DocumentedRoute {
  readonly owner: Type;
  readonly name: string;
  readonly uses: readonly AppliedPolicy[];
  readonly successStatus: () => number;
  /** Whether one of the app's filters answers rejections. An app binds global filters after we have run. */
  readonly isFiltered: () => boolean;
}

/**
 * The responses and models that we wrote. A second app in the process, as in a test suite, finds
 * them on the same handlers, and must replace them while it keeps the user's own.
 */
const ours = new WeakSet<object>();

/**
 * Adds each route's rejections to the metadata that `SwaggerModule.createDocument` reads. With no
 * `body`, it only takes away what an earlier app added.
 */
export function documentRoutes(
  routes: readonly DocumentedRoute[],
  body: RejectionBody | false,
): void {
  if (body) ours.add(body.model);
  const needsWriting = ({ owner, name, uses }: DocumentedRoute) =>
    (body && hasRejections(uses)) || showsOurs((owner.prototype as Prototype)[name]!);

  for (const [owner, all] of byOwner(routes)) {
    const prototype = owner.prototype as Prototype;
    const isInherited = ({ name }: DocumentedRoute) => !Object.hasOwn(prototype, name);
    const touched = all.filter(needsWriting);
    // Nest registers a class's own routes first, so forwarders for only some would reorder them.
    if (touched.some(isInherited)) {
      for (const { name } of all.filter(isInherited)) addForwarder(prototype, name);
    }
    for (const route of touched) {
      addResponses(route, body);
      addModel(prototype[route.name]!, body);
    }
  }
}

/** Base classes come first, so that an unlimited subclass can see the 429 that it inherits, and hide it. */
function byOwner(routes: readonly DocumentedRoute[]): [Type, DocumentedRoute[]][] {
  const groups = new Map(routes.map(({ owner }) => [owner, [] as DocumentedRoute[]]));
  for (const route of routes) groups.get(route.owner)!.push(route);
  return [...groups].sort(([a], [b]) => depthOf(a) - depthOf(b));
}

function addResponses(route: DocumentedRoute, body: RejectionBody | false): void {
  const { owner, name, uses } = route;
  const prototype = owner.prototype as Prototype;
  const method = prototype[name]!;
  const original = declarerOf(prototype, name)[name]!;
  const snapshot = declaredOn(original);
  const current = () => {
    // A forwarder reads the original afresh, as Swagger's plugin adds to that while a document is made.
    const declared = method === original ? snapshot : declaredOn(original);
    const taken = { ...responsesOn(owner), ...declared };
    const added = declared ? {} : impliedResponses(prototype, name, route.successStatus());
    const rejections = body ? rejectionResponses(uses, body, route.isFiltered()) : {};
    for (const [status, response] of Object.entries(rejections)) {
      if (!(status in taken)) added[status] = response;
    }
    for (const response of Object.values(added)) ours.add(response);
    return { ...declared, ...added };
  };
  Reflect.defineMetadata(RESPONSES, lazily({}, current), method);
}

/** Lists our body as an extra model of the handler, as Swagger otherwise leaves its schema out. */
function addModel(method: Method, body: RejectionBody | false): void {
  const models = (Reflect.getMetadata(MODELS, method) as object[] | undefined) ?? [];
  const declared = models.filter((model) => !ours.has(model));
  const isUsed = () =>
    Object.values(responsesOn(method)!).some((each) => ours.has(each) && 'content' in each);
  const current = () => (body && isUsed() ? [...declared, body.model] : declared);
  Reflect.defineMetadata(MODELS, lazily([], current), method);
}

function showsOurs(method: Method): boolean {
  return Object.values(responsesOn(method) ?? {}).some((response) => ours.has(response));
}

/** The responses that the user declared, if any. */
function declaredOn(method: Method): Responses | undefined {
  const entries = Object.entries(responsesOn(method) ?? {}).filter(
    ([, response]) => !ours.has(response),
  );
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

function depthOf(type: object | null): number {
  return type ? 1 + depthOf(Object.getPrototypeOf(type) as object | null) : 0;
}

function responsesOn(target: object): Responses | undefined {
  return Reflect.getMetadata(RESPONSES, target) as Responses | undefined;
}

/**
 * The 200 or 201 that Swagger shows for a handler with no declared response. Swagger drops that
 * response once the handler has any other, such as our 429, so we have to declare it too.
 */
function impliedResponses(prototype: Prototype, name: string, success: number): Responses {
  const declarer = declarerOf(prototype, name).constructor as {
    [PLUGIN_METADATA]?: () => Record<string, PluginResponse | undefined>;
  };
  const { responses = [], ...inferred } = declarer[PLUGIN_METADATA]?.()[name] ?? {};
  // The plugin keeps these fields of the operation in the same object as the response's.
  for (const field of ['summary', 'description', 'deprecated', 'tags']) {
    Reflect.deleteProperty(inferred, field);
  }
  return Object.fromEntries(
    [inferred, ...responses].map(({ status = success, ...response }) => [
      status,
      { description: '', ...unwrapArray(response) },
    ]),
  );
}

function unwrapArray(response: { type?: unknown; responses?: unknown }): object {
  return Array.isArray(response.type)
    ? { ...response, type: response.type[0] as unknown, isArray: true }
    : response;
}

/** An object whose properties are those of `current()` at the moment they are read. */
function lazily<T extends object>(empty: T, current: () => T): T {
  return new Proxy<T>(empty, {
    get: (_, key) => Reflect.get(current(), key) as unknown,
    has: (_, key) => key in current(),
    ownKeys: () => Reflect.ownKeys(current()),
    getOwnPropertyDescriptor: (_, key) => Reflect.getOwnPropertyDescriptor(current(), key),
  });
}
