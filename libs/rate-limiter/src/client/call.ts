type Input = Parameters<typeof fetch>[0];

const IDEMPOTENT_METHODS = new Set(['GET', 'HEAD', 'OPTIONS', 'TRACE', 'PUT', 'DELETE']);

/** What retrying needs to know about the arguments of one `fetch` call. */
export function describeCall(input: Input, init: RequestInit | undefined) {
  const request = isRequest(input) ? input : undefined;
  const page = (globalThis as { location?: { href: string } }).location?.href;
  return {
    // Outside a browser, what a relative URL means is up to the underlying fetch.
    origin: new URL(isRequest(input) ? input.url : input, page ?? 'relative:/').origin,
    signal: init?.signal === undefined ? request?.signal : init.signal,
    idempotent: IDEMPOTENT_METHODS.has((init?.method ?? request?.method ?? 'GET').toUpperCase()),
    /** Ask after an attempt: sending a `Request` uses up its body. */
    canResend: () => (init?.body == null ? !request?.bodyUsed : !isStream(init.body)),
  };
}

// By shape, as instanceof misses objects from another frame or another fetch implementation.
function isRequest(input: Input): input is Request {
  return typeof input === 'object' && 'url' in input;
}

function isStream(body: NonNullable<RequestInit['body']>): boolean {
  return typeof body === 'object' && ('getReader' in body || Symbol.asyncIterator in body);
}
