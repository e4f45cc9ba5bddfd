import { RequestMethod, type Type } from '@nestjs/common';
import type { PolicyUse } from '../engine/claims.js';
import { rejectionResponses } from './rejection-response.js';
import { addStandIn, declarerOf, type Method, type Prototype } from './stand-in.js';

/** Where @nestjs/swagger looks. Writing there needs no import of it. */
const RESPONSES = 'swagger/apiResponse';
const PLUGIN_METADATA = '_OPENAPI_METADATA_FACTORY';

type Responses = Record<string, object>;

interface PluginResponse {
  status?: number;
  responses?: PluginResponse[];
}

export interface DocumentedRoute {
  readonly owner: Type;
  readonly name: string;
  readonly uses: readonly PolicyUse[];
}

/** What the user declared on each handler that we wrote to, so that another app can start afresh. */
const declaredResponses = new WeakMap<Method, Responses | undefined>();

/** Adds each route's rejections to the metadata that `SwaggerModule.createDocument` reads. */
export function documentRoutes(routes: readonly DocumentedRoute[], problemDetails: boolean): void {
  const isOwn = ({ owner, name }: DocumentedRoute) =>
    Object.hasOwn(owner.prototype as object, name);
  // Heirs come last: they need a stand-in also to keep clear of what a base controller shows.
  for (const route of [...routes.filter(isOwn), ...routes.filter((each) => !isOwn(each))]) {
    const prototype = route.owner.prototype as Prototype;
    const rejections: Responses = rejectionResponses(route.uses, problemDetails);
    const original = prototype[route.name]!;
    if (Object.keys(rejections).length === 0 && !declaredResponses.has(original)) continue;

    const declared = declaredResponses.has(original)
      ? declaredResponses.get(original)
      : responsesOn(original);
    const method = isOwn(route) ? original : addStandIn(prototype, route.name);
    declaredResponses.set(method, declared);
    for (const status of Object.keys({ ...responsesOn(route.owner), ...declared }))
      delete rejections[status];

    let responses = declared;
    if (Object.keys(rejections).length > 0) {
      responses = declared
        ? { ...declared, ...rejections }
        : lazily(() => ({ ...rejections, ...impliedResponses(prototype, route.name) }));
    }
    Reflect.defineMetadata(RESPONSES, responses, method);
  }
}

function responsesOn(target: object): Responses | undefined {
  return Reflect.getMetadata(RESPONSES, target) as Responses | undefined;
}

/** What Swagger would show for a handler with no declared response, and drops once it has one. */
function impliedResponses(prototype: Prototype, name: string): Responses {
  const method = prototype[name]!;
  const isPost = Reflect.getMetadata('method', method) === RequestMethod.POST;
  const success =
    (Reflect.getMetadata('__httpCode__', method) as number | undefined) ?? (isPost ? 201 : 200);
  const declarer = declarerOf(prototype, name).constructor as {
    [PLUGIN_METADATA]?: () => Record<string, PluginResponse | undefined>;
  };
  const { responses = [], ...inferred } = declarer[PLUGIN_METADATA]?.()[name] ?? {};
  // These describe the operation, not its response.
  for (const field of ['summary', 'description', 'deprecated', 'tags'])
    Reflect.deleteProperty(inferred, field);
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

/** Types from `loadPluginMetadata` arrive after we have run, so they are read when Swagger asks. */
function lazily(current: () => Responses): Responses {
  return new Proxy<Responses>(
    {},
    {
      get: (_, key) => Reflect.get(current(), key) as unknown,
      has: (_, key) => key in current(),
      ownKeys: () => Reflect.ownKeys(current()),
      getOwnPropertyDescriptor: (_, key) => Reflect.getOwnPropertyDescriptor(current(), key),
    },
  );
}
