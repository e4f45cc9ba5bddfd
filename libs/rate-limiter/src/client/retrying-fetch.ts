import { type Advice, isRejection, readAdvice } from './advice.js';
import { describeCall } from './call.js';
import { resolveOptions, type RetryingFetchOptions } from './options.js';
import { Pacer } from './pacer.js';
import { sleep } from './wait.js';

const MAX_ORIGINS = 1000;

/**
 * Makes a `fetch` that slows down as a server's `RateLimit` header advises, and retries a 429, or
 * a 503 with `Retry-After`. When it gives up it returns the last response. Its calls to one origin
 * share what they learn, so make one and reuse it.
 */
export function retryingFetch(options: RetryingFetchOptions = {}): typeof globalThis.fetch {
  const { fetch, maxAttempts, maxWaitMs, baseDelayMs, retryNonIdempotent } =
    resolveOptions(options);
  const pacers = new Map<string, Pacer>();

  function pacerFor(origin: string): Pacer {
    const pacer = pacers.get(origin) ?? new Pacer(maxWaitMs);
    // Inserting it anew keeps the least recently used origin first.
    pacers.delete(origin);
    pacers.set(origin, pacer);
    if (pacers.size > MAX_ORIGINS) pacers.delete(pacers.keys().next().value!);
    return pacer;
  }

  /** How long to wait after a rejected attempt, or undefined if the server asks for too long. */
  function retryDelayMs(attempt: number, advice: Advice | undefined): number | undefined {
    if (advice?.remaining !== 0) {
      return Math.random() * Math.min(maxWaitMs, baseDelayMs * 2 ** (attempt - 1));
    }
    return advice.resetMs > maxWaitMs ? undefined : advice.resetMs + Math.random() * baseDelayMs;
  }

  return async (input, init) => {
    const { origin, signal, idempotent, canResend } = describeCall(input, init);
    const attempts = idempotent || retryNonIdempotent ? maxAttempts : 1;

    for (let attempt = 1; ; attempt++) {
      const pacer = pacerFor(origin);
      const turn = await pacer.takeTurn(signal);
      let response: Response;
      try {
        response = await fetch(input, init);
      } catch (error) {
        pacer.endTurn(turn, 'failed');
        throw error;
      }
      const advice = readAdvice(response);
      pacer.endTurn(turn, advice);

      if (!isRejection(response) || attempt === attempts || !canResend()) return response;
      const delayMs = retryDelayMs(attempt, advice);
      if (delayMs === undefined) return response;
      // An unread body holds its connection. One that has already broken is as good as freed.
      response.body?.cancel().catch(() => {});
      await sleep(delayMs, signal);
    }
  };
}
