import { systemClock, type Clock } from '../engine/clock.js';
import { andThen, isPromise, type MaybePromise } from '../engine/maybe-promise.js';
import type { Reporter } from '../engine/reporter.js';
import {
  StoreUnreachableError,
  UNCOUNTED,
  type Claim,
  type Owner,
  type RateLimitStore,
  type Verdict,
} from '../engine/store.js';
import { MemoryStore } from './memory/memory-store.js';

const PROBE_MS = 250;
const MAX_POSTPONED = 10_000;

/**
 * Keeps answering when a store fails. The first fault opens the breaker: calls then follow their
 * policy's `onStoreFailure` at once, until a probe succeeds.
 */
export class FailoverStore implements RateLimitStore {
  readonly clock: Clock;
  readonly local: MemoryStore;
  private readonly localGrants = new WeakSet<Verdict>();
  /** Corrections that never left the process, to be made when the store is back. */
  private postponed: (() => unknown)[] = [];
  private downSince: number | undefined;
  private cancelProbe: (() => void) | undefined;
  private closed = false;

  constructor(
    private readonly shared: RateLimitStore,
    private readonly reporter: Reporter,
  ) {
    this.clock = shared.clock;
    this.local = new MemoryStore({ clock: shared.clock });
  }

  acquire(claims: readonly Claim[]): MaybePromise<Verdict[]> {
    return this.ask(
      () => this.shared.acquire(claims),
      () => this.decideAlone(claims, 'acquire'),
    );
  }

  peek(claims: readonly Claim[]): MaybePromise<Verdict[]> {
    return this.ask(
      () => this.shared.peek(claims),
      () => this.decideAlone(claims, 'peek'),
    );
  }

  adjust(claim: Claim, grant: Verdict, amounts: readonly number[]): MaybePromise<Verdict> {
    if (this.localGrants.has(grant))
      return this.markLocal(this.local.adjust(claim, grant, amounts));
    return this.ask(
      () => this.shared.adjust(claim, grant, amounts),
      (error) => {
        // One that was sent may yet be carried out, and must not count twice.
        if (!error || error instanceof StoreUnreachableError) {
          this.postpone(() => this.adjust(claim, grant, amounts));
        }
        return grant;
      },
    );
  }

  release(claim: Claim, grant: Verdict): MaybePromise<void> {
    if (this.localGrants.has(grant)) return this.local.release(claim);
    // Even a store that is down has to learn that it may stop renewing the lease.
    return this.call(
      () => this.shared.release(claim, grant),
      () => {},
    );
  }

  block(owner: Owner, durationMs: number): MaybePromise<void> {
    const until = this.clock.now() + durationMs;
    return this.ask(
      () => this.shared.block(owner, durationMs),
      () => {
        this.local.block(owner, durationMs);
        this.postpone(
          () => until > this.clock.now() && this.block(owner, until - this.clock.now()),
        );
      },
    );
  }

  reset(owner: Owner): MaybePromise<void> {
    this.local.reset(owner);
    return this.ask(
      () => this.shared.reset(owner),
      () => this.postpone(() => this.reset(owner)),
    );
  }

  /** Whether the store takes a write now. */
  async isUp(): Promise<boolean> {
    return this.call(
      () => andThen(this.shared.probe?.(), () => true),
      () => false,
    );
  }

  async open(): Promise<void> {
    await this.call(
      () => this.shared.open?.(),
      () => {},
    );
  }

  async close(): Promise<void> {
    this.closed = true;
    this.cancelProbe?.();
    this.local.clear();
    await this.shared.close?.();
  }

  private ask<T>(request: () => MaybePromise<T>, instead: (error?: unknown) => T): MaybePromise<T> {
    if (this.closed) return instead();
    return this.downSince === undefined ? this.call(request, instead) : instead();
  }

  private call<T>(request: () => MaybePromise<T>, instead: (error: unknown) => T): MaybePromise<T> {
    const fail = (error: unknown) => {
      this.trip(error);
      return instead(error);
    };
    try {
      const answer = this.reporter.measurements.observed ? this.timed(request) : request();
      return isPromise(answer) ? answer.then(undefined, fail) : answer;
    } catch (error) {
      return fail(error);
    }
  }

  private timed<T>(request: () => MaybePromise<T>): MaybePromise<T> {
    const start = performance.now();
    return andThen(request(), (answer) => {
      this.reporter.measurements.emit({
        type: 'storeAnswered',
        durationMs: performance.now() - start,
      });
      return answer;
    });
  }

  private decideAlone(claims: readonly Claim[], method: 'acquire' | 'peek'): Verdict[] {
    const isRefused = claims.some(
      ({ policy }) => policy.onStoreFailure === 'reject' && !policy.shadow,
    );
    const counted = claims.filter(({ policy }) => policy.onStoreFailure === 'local');
    const verdicts = this.local[isRefused ? 'peek' : method](counted);
    return claims.map((claim) => {
      const { onStoreFailure } = claim.policy;
      if (onStoreFailure === 'local') return this.markLocal(verdicts[counted.indexOf(claim)]!);
      return onStoreFailure === 'allow'
        ? UNCOUNTED
        : { ...UNCOUNTED, granted: false, storeDown: true };
    });
  }

  private markLocal(verdict: Verdict): Verdict {
    if (verdict.granted) this.localGrants.add(verdict);
    return verdict;
  }

  private postpone(correction: () => unknown): void {
    if (this.postponed.length < MAX_POSTPONED) this.postponed.push(correction);
    else
      this.reporter.problem(
        'A settlement, reset or block was dropped, as too many wait for the store',
      );
  }

  private trip(error: unknown): void {
    if (this.closed) return;
    const { events, measurements, log } = this.reporter;
    measurements.emit({ type: 'storeFailed' });
    if (this.downSince !== undefined) return;
    this.downSince = systemClock.now();
    const cause = error instanceof Error ? error.message : String(error);
    log.error(
      `The store is down (${cause}). Each policy follows its onStoreFailure until it is back.`,
    );
    events.emit({ type: 'storeDown', error });
    this.probeSoon();
  }

  private probeSoon(): void {
    const probe = async () => {
      const isUp = await this.isUp();
      if (this.closed) return;
      if (isUp) this.recover();
      else this.probeSoon();
    };
    this.cancelProbe = systemClock.schedule(PROBE_MS, () => void probe());
  }

  private recover(): void {
    const downMs = systemClock.now() - this.downSince!;
    this.downSince = undefined;
    const corrections = this.postponed;
    this.postponed = [];
    for (const correct of corrections) correct();
    this.reporter.log.log(`The store is back after ${downMs} ms.`);
    this.reporter.events.emit({ type: 'storeUp', downMs });
  }
}
