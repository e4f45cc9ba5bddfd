import type { Type } from '@nestjs/common';
import type { AppliedPolicy } from '../engine/policy/applied-policy.js';
import { PLUGIN_METADATA, type RejectionBody } from './rejection-body.js';
import { hasRejections, rejectionResponses } from './rejection-response.js';
import { addForwarder, declarerOf, type Method, type Prototype } from './inherited-methods.js';

/** Where @nestjs/swagger looks. Its decorators would not do, as what they write is final. */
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
  readonly successStatus: number;
  readonly uses: readonly AppliedPolicy[];
  /** Asked when the document is made, as an app binds global filters late. */
  readonly isFiltered: () => boolean;
}

/** The responses and models that we wrote, so that another app can tell them from the user's and start afresh. */
const ours = new WeakSet<object>();

/**
 * Adds each route's rejections to the metadata that `SwaggerModule.createDocument` reads. With no
 * `body` it only takes away what an earlier app added.
 */
export function documentRoutes(
  routes: readonly DocumentedRoute[],
  body: RejectionBody | false,
): void {
  if (body) ours.add(body.model);
  const owners = [...new Set(routes.map(({ owner }) => owner))];
  // Heirs come after their bases, as they must also keep clear of what those show.
  for (const owner of owners.sort((a, b) => depthOf(a) - depthOf(b))) {
    const prototype = owner.prototype as Prototype;
    const all = routes
      .filter((route) => route.owner === owner)
      .map(({ name, successStatus, uses, isFiltered }) => ({
        name,
        successStatus,
        isLimited: body && hasRejections(uses),
        rejections: (): Responses => (body ? rejectionResponses(uses, body, isFiltered()) : {}),
      }));
    const touched = all.filter(
      ({ name, isLimited }) =>
        isLimited ||
        Object.values(responsesOn(prototype[name]!) ?? {}).some((each) => ours.has(each)),
    );
    const isInherited = ({ name }: { name: string }) => !Object.hasOwn(prototype, name);
    // Nest registers a class's own routes first, so forwarders for only some would reorder them.
    if (touched.some(isInherited)) {
      for (const { name } of all.filter(isInherited)) addForwarder(prototype, name);
    }
    for (const { name, successStatus, rejections } of touched) {
      write(owner, name, successStatus, rejections);
      addModel(prototype[name]!, body);
    }
  }
}

function write(owner: Type, name: string, success: number, rejections: () => Responses): void {
  const prototype = owner.prototype as Prototype;
  const method = prototype[name]!;
  const original = declarerOf(prototype, name)[name]!;
  const snapshot = declaredOn(original);
  const current = () => {
    // Swagger's plugin adds to the original function when a document is made.
    const declared = method === original ? snapshot : declaredOn(original);
    const taken = { ...responsesOn(owner), ...declared };
    const added = declared ? {} : impliedResponses(prototype, name, success);
    for (const [status, response] of Object.entries(rejections())) {
      if (!(status in taken)) added[status] = response;
    }
    for (const response of Object.values(added)) ours.add(response);
    return { ...declared, ...added };
  };
  Reflect.defineMetadata(RESPONSES, lazily({}, current), method);
}

/** A schema gets into the document only as some operation's model. */
function addModel(method: Method, body: RejectionBody | false): void {
  const models = (Reflect.getMetadata(MODELS, method) as object[] | undefined) ?? [];
  const declared = models.filter((model) => !ours.has(model));
  const isUsed = () =>
    Object.values(responsesOn(method)!).some((each) => ours.has(each) && 'content' in each);
  const current = () => (body && isUsed() ? [...declared, body.model] : declared);
  Reflect.defineMetadata(MODELS, lazily([], current), method);
}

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

/** What Swagger would show for a handler with no declared response, and drops once it has one. */
function impliedResponses(prototype: Prototype, name: string, success: number): Responses {
  const declarer = declarerOf(prototype, name).constructor as {
    [PLUGIN_METADATA]?: () => Record<string, PluginResponse | undefined>;
  };
  const { responses = [], ...inferred } = declarer[PLUGIN_METADATA]?.()[name] ?? {};
  // These describe the operation, not its response.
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

/** Filters, and types from `loadPluginMetadata`, arrive after we have run, so they are read when Swagger asks. */
function lazily<T extends object>(empty: T, current: () => T): T {
  return new Proxy<T>(empty, {
    get: (_, key) => Reflect.get(current(), key) as unknown,
    has: (_, key) => key in current(),
    ownKeys: () => Reflect.ownKeys(current()),
    getOwnPropertyDescriptor: (_, key) => Reflect.getOwnPropertyDescriptor(current(), key),
  });
}
