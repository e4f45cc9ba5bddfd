import { createContext } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { ChangeAnswer, StatusView } from '../../rate-limiter/src/dashboard/api/views.js';

export type * from '../../rate-limiter/src/dashboard/api/views.js';

const POLL_MS = 2000;
/** With a poll every 2 s, a page is called stale 5 s after its last answer at the latest. */
const STALE_MS = 3000;
const TIMEOUT_MS = 30_000;
// The document's own URL may hold a user and password, which `fetch` refuses.
const API = `${location.origin}${location.pathname.replace(/\/?$/, '/')}api/`;

/** The latest status, for the parts whose words depend on the store. */
export const Status = createContext<StatusView | undefined>(undefined);

/** Emits `change` after one was made, so that all that is shown is fetched again at once. */
const changes = new EventTarget();

class ServerError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export function policyPath(name: string, part?: string): string {
  return `policies/${encodeURIComponent(name)}${part ? `/${part}` : ''}`;
}

async function ask<T>(path: string, body?: string): Promise<T> {
  const post = { method: 'POST', headers: { 'Content-Type': 'application/json' }, body };
  const response = await fetch(API + path, {
    ...(body && post),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new ServerError(0, "The app doesn't answer.");
  });
  const answer = (await response.json().catch(() => undefined)) as { message?: string } | undefined;
  if (response.ok && answer) return answer as T;
  throw new ServerError(response.status, answer?.message ?? `The app answered ${response.status}.`);
}

export async function change(path: string, request: object): Promise<ChangeAnswer> {
  try {
    return await ask(path, JSON.stringify(request));
  } catch (error) {
    const { status, message } = error as ServerError;
    if (status >= 400 && status < 500) throw error;
    throw new ServerError(status, `${message} The change may have been made: look at the log.`);
  } finally {
    changes.dispatchEvent(new Event('change'));
  }
}

export interface Live<T> {
  /** The latest answer, which stays when a later one fails. */
  data?: T;
  error?: string;
}

/** Fetches something, and again and again while the tab is in view. */
export function useLive<T>(path: string, request?: object): Live<T> {
  const body = request && JSON.stringify(request);
  const [live, setLive] = useState<Live<T>>({});
  useEffect(() => {
    let timer: number | undefined;
    let latest = 0;
    const load = async () => {
      const turn = ++latest;
      clearTimeout(timer);
      const showStale = () =>
        setLive(({ data }) => ({ data, error: 'The app is slow to answer.' }));
      timer = setTimeout(showStale, STALE_MS);
      const answer = await ask<T>(path, body).then(
        (data) => ({ data, failure: undefined }),
        (failure: ServerError) => ({ data: undefined, failure }),
      );
      if (turn !== latest) return;
      clearTimeout(timer);
      const { data, failure } = answer;
      // A password that has been changed would else use up this address's guesses.
      const isSignedOut = failure?.status === 401 || failure?.status === 403;
      const error = failure?.message;
      setLive((before) => ({ data: data ?? before.data, error }));
      if (isSignedOut) stop();
      else if (!document.hidden) timer = setTimeout(reload, POLL_MS);
    };
    const reload = () => void load();
    const stop = () => {
      latest++;
      clearTimeout(timer);
      changes.removeEventListener('change', reload);
      document.removeEventListener('visibilitychange', reload);
    };
    changes.addEventListener('change', reload);
    document.addEventListener('visibilitychange', reload);
    reload();
    return stop;
  }, [path, body]);
  return live;
}
