import { hash, timingSafeEqual } from 'node:crypto';
import { HttpException } from '@nestjs/common';
import { Admission } from '../../engine/admission/admission.js';
import { Limiter } from '../../engine/admission/limiter.js';
import { compilePolicy, withDefaults } from '../../engine/policy/compile-policy.js';
import { readLabel } from '../../engine/policy/label.js';
import { Reporter } from '../../engine/report/reporter.js';
import { fixedWindow } from '../../limits/factories.js';
import type { AppState } from '../../nest/module/app-state.js';
import { MemoryStore } from '../../stores/memory/memory-store.js';
import { retryAfterOf } from '../../transports/rejection.js';
import type { Auth, Credentials } from '../options.js';
import { Denial, type Visit } from './exchange.js';

const GUESSES = { limits: fixedWindow('10/15m'), blockFor: '15m' };
const POLICY = 'nestjs-sluice dashboard sign-in';
const CHALLENGE = { 'WWW-Authenticate': 'Basic realm="Rate limits", charset="UTF-8"' };

/** Finds out which operator a request is from, and locks out an address that keeps guessing. */
export class SignIn {
  private readonly guesses: Limiter;

  constructor(
    private readonly auth: Auth,
    private readonly state: AppState,
  ) {
    this.guesses = guessLimiter(state);
  }

  /** Throws a `Denial` for anybody else. */
  async operatorOf({ request }: Visit): Promise<string> {
    const { auth, guesses } = this;
    const { authorization } = request.headers;
    // A browser's first request, and one whose session has ended, guess at nothing.
    const address = authorization && (this.state.addresses.of(request) ?? 'unknown');
    if (address) refuseFor((await guesses.peek(address)).blockedMs);
    const operator =
      typeof auth === 'function' ? await this.ask(auth, request) : basicUser(authorization, auth);
    if (address) {
      // The store takes a burst of guesses in turn, so a right one behind too many wrong ones fails too.
      const lease = await guesses.tryAcquire(address, { cost: operator ? 0 : 1 });
      if (!lease.acquired) refuseFor(lease.retryAfterMs ?? 1000);
    }
    if (operator) return operator;
    if (typeof auth === 'function') {
      throw new Denial(403, 'You are not signed in as an operator. Sign in, and reload the page.');
    }
    const why = authorization
      ? 'The user or the password is wrong.'
      : 'The dashboard needs a password.';
    throw new Denial(401, `${why} Reload the page to sign in.`, CHALLENGE);
  }

  private async ask(auth: (request: unknown) => unknown, request: unknown) {
    const { reporter } = this.state;
    try {
      const answer = await auth(request);
      if (typeof answer === 'string') return readLabel(answer.trim());
      if (!answer) return undefined;
      reporter.advise(
        "The dashboard's auth gave something other than text, and let nobody in. Return the " +
          "operator's name, for the log of changes.",
      );
    } catch (error) {
      // That the app's database is down is no guess, and must not lock an operator out.
      if (!(error instanceof HttpException) || error.getStatus() >= 500) {
        reporter.problem("The dashboard's auth threw", error);
        throw new Denial(500, "The sign-in could not be checked. The app's log says why.");
      }
    }
    return undefined;
  }
}

function refuseFor(retryAfterMs: number): void {
  if (retryAfterMs === 0) return;
  const seconds = String(retryAfterOf({ retryAfterMs }));
  throw new Denial(429, `Too many failed sign-ins. Retry in ${seconds} seconds.`, {
    'Retry-After': seconds,
  });
}

function basicUser(authorization: string | undefined, { user, password }: Credentials) {
  const given = Buffer.from(/^Basic +(\S+)$/i.exec(authorization ?? '')?.[1] ?? '', 'base64');
  const digestOf = (text: string) => hash('sha256', text.normalize(), 'buffer');
  const isRight = timingSafeEqual(digestOf(given.toString()), digestOf(`${user}:${password}`));
  return isRight ? user : undefined;
}

/** It counts in the app's store, but no setting of the app's lifts it, and no event or page shows it. */
function guessLimiter({ settings, store, reporter, admission, overrides }: AppState): Limiter {
  const counts = settings.enabled ? store : new MemoryStore({ clock: store.clock });
  const apart = new Admission(counts, new Reporter(reporter.log, store.clock), admission.process);
  const limiter = new Limiter(POLICY, apart, {
    enabled: true,
    ipv6Prefix: settings.ipv6Prefix,
    isExempt: undefined,
    overrides,
    exceptionFor: () => new Denial(503, 'The sign-in cannot be checked right now.'),
  });
  return limiter.adopt(compilePolicy(POLICY, GUESSES, withDefaults({})));
}
