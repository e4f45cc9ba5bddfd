// Compares a rule's pattern with the paths of routes. Most rules match all of a handler's paths or
// none, which is settled at start-up. The hard case is `@Get(['me', ':id'])` with a rule for only
// `/users/me`: each request must then be traced back to one of the handler's paths. Express and
// Fastify report the route with the global prefix and the version in front, so those come off first.
import type { RateLimitRequest } from '../../engine/policy/context.js';

/** What an app puts in front of its controllers' paths. */
export interface Mounting {
  readonly globalPrefix: string;
  readonly hasExclusions: boolean;
  /** Undefined unless versions are in the URI. */
  readonly versionPrefix: string | undefined;
}

/** Where Express and Fastify keep the pattern of the route that took a request. */
interface RoutedRequest extends RateLimitRequest {
  readonly route?: { readonly path?: unknown };
  readonly routeOptions?: { readonly url?: unknown };
}

/** Splits a pattern so that equal routes compare equal: `/Users/:id/` gives `['users', ':']`. */
export function segmentsOf(pattern: string): string[] {
  const segments = pattern.trim().toLowerCase().split('/').filter(Boolean);
  return segments.map((segment) =>
    /^\{?\*+\w*\}?$/.test(segment) ? '*' : segment.replace(/:\w+/g, ':'),
  );
}

/** In a pattern, `*` is one segment or, at the end, all the rest. */
export function matches(pattern: readonly string[], segments: readonly string[]): boolean {
  const takesTheRest = pattern.at(-1) === '*';
  const fixed = takesTheRest ? pattern.slice(0, -1) : pattern;
  if (takesTheRest ? segments.length < fixed.length : segments.length !== fixed.length) {
    return false;
  }
  return fixed.every((segment, at) => segment === '*' || segment === segments[at]);
}

/**
 * Whether a request came by one of the `wanted` among its handler's `paths`. When the path can't be
 * told, the answer is yes, so that no spelling of a URL escapes a limit.
 */
export function cameBy(
  wanted: readonly string[],
  request: RoutedRequest,
  paths: readonly string[],
  mounting: Mounting,
): boolean {
  const pattern = request.route?.path ?? request.routeOptions?.url;
  const routes = typeof pattern === 'string' ? unmounted(pattern, mounting) : [];
  const taken = paths.filter((path) =>
    routes.some((route) => route.join('/') === segmentsOf(path).join('/')),
  );
  if (taken.length === 0 || taken.some((path) => wanted.includes(path))) return true;
  if (!taken.some((path) => /[:*]/.test(path))) return false;
  // Express takes the first path that fits, so `/users/:id` may have served `/users/me`.
  const urls = unmounted(request.url?.split('?')[0] ?? '', mounting);
  return wanted.some((path) => {
    const loose = segmentsOf(path).map((segment) => (segment.includes(':') ? '*' : segment));
    return urls.some((url) => matches(loose, url));
  });
}

/**
 * The controller paths that a full path could stand for. With the prefix `api` and versions in the URI,
 * `/api/v1/users` gives `v1/users` and `users`, since a route need not have a version.
 */
function unmounted(path: string, { globalPrefix, hasExclusions, versionPrefix }: Mounting) {
  const [whole, prefix] = [segmentsOf(path), segmentsOf(globalPrefix)];
  const paths = hasExclusions ? [whole] : [];
  if (matches([...prefix, '*'], whole)) paths.push(whole.slice(prefix.length));
  return paths.flatMap((each) =>
    versionPrefix !== undefined && each[0]?.startsWith(versionPrefix.toLowerCase())
      ? [each, each.slice(1)]
      : [each],
  );
}
