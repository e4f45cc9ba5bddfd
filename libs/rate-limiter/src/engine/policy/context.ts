import { SettingError } from '../../options/setting.js';
import type { Clock } from '../clock.js';
import type { WorkTimer } from './latency-controller.js';

/** The member of a context that gives `adaptive` the store's clock, and a place for messages. */
export const HOST = Symbol.for('nestjs-sluice:host');

/** The member of a context by which `adaptive` asks to have the call's work timed. */
export const WORK_TIMER = Symbol.for('nestjs-sluice:work-timer');

/** How a call arrived. `'manual'` is a call on a `RateLimiter`. */
export type CallType = 'http' | 'graphql' | 'ws' | 'rpc' | 'manual';

/** What Express and Fastify requests have in common. */
export interface RateLimitRequest {
  readonly headers: Record<string, string | string[] | undefined>;
  readonly method?: string;
  readonly url?: string;
  readonly params?: Record<string, string | undefined>;
  readonly query?: Record<string, unknown>;
}

/** What a policy's functions know of a call, in terms that need nothing of Nest. */
export interface Context<User = unknown, Data = unknown> {
  readonly type: CallType;
  /** The client's address, with IPv6 cut to its network. */
  readonly ip: string | undefined;
  /** Who is signed in. Reading it in the `beforeAuth` stage throws. */
  readonly user: User | undefined;
  /** The HTTP request, or a socket's handshake. Absent on RPC and manual calls. */
  readonly request: RateLimitRequest | undefined;
  /** The body, arguments or message, before any pipe has validated it. On a manual call, its `data`. */
  readonly data: Data;
  /** The key as text, with the parts of a list joined by `:`. Empty in `skip`, `key`, `getUser` and `headers`. */
  readonly key: string;
  /** A header of the request or handshake, by its name in any case. */
  header(name: string): string | undefined;
  /** Sets a header on the HTTP response, on either adapter. Elsewhere it does nothing. */
  setHeader(name: string, value: string): void;
  readonly executionContext: unknown;
}

/** A call as its transport sees it. */
export interface Subject extends Omit<Context, 'key' | 'header'> {
  /** Whether the call comes from an address that no policy limits. */
  readonly isExempt: boolean;
  /** Limits that a limiter's call brings, in place of its policy's. */
  readonly limits?: unknown;
  /** The handler's method and path, or else its name. */
  readonly route?: string | undefined;
}

/** One policy's view of a call. */
export class PolicyContext implements Context {
  readonly #subject: Subject;
  readonly #policy: string;
  readonly #beforeAuth: boolean;
  key = '';
  [HOST]?: { clock: Clock; place: string };
  [WORK_TIMER]?: WorkTimer;

  constructor(subject: Subject, policy: string, beforeAuth: boolean) {
    this.#subject = subject;
    this.#policy = policy;
    this.#beforeAuth = beforeAuth;
  }

  get type() {
    return this.#subject.type;
  }

  get ip() {
    return this.#subject.ip;
  }

  get request() {
    return this.#subject.request;
  }

  get data() {
    return this.#subject.data;
  }

  get executionContext() {
    return this.#subject.executionContext;
  }

  get user() {
    if (this.#beforeAuth) {
      throw new SettingError(
        `Rate limit policy ${JSON.stringify(this.#policy)} read ctx.user before the auth guards ` +
          "had run. Give it stage: 'afterAuth'.",
      );
    }
    return this.#subject.user;
  }

  header(name: string): string | undefined {
    return this.request?.headers[name.toLowerCase()]?.toString();
  }

  setHeader(name: string, value: string): void {
    this.#subject.setHeader(name, value);
  }
}
