// The breaker knows whether the store is down. There are three states.
//
// | State       | `isOpen` | `isDown` | Calls go to        | Ends when                                  |
// | ----------- | -------- | -------- | ------------------ | ------------------------------------------ |
// | up          | false    | false    | the store          | any call fails                             |
// | down        | true     | true     | the local fallback | a probe passes; one is sent every 250 ms   |
// | catching up | false    | true     | the store          | the journal is replayed, or any call fails |
//
// So a store that fails again while catching up is still in one outage, with one log line and one event.
// A fault that concerns only one key, as when its Cluster slot is migrating, changes no state.
import { setImmediate } from 'node:timers/promises';
import { systemClock } from '../../engine/clock.js';
import { andThen, isPromise, type MaybePromise } from '../../engine/maybe-promise.js';
import type { Reporter } from '../../engine/report/reporter.js';
import { StoreFault } from '../../engine/store.js';

const PROBE_MS = 250;
/** How often a write is repeated if the store throws something other than a `StoreFault` for it. */
export const MAX_REFUSALS = 3;

/** What has to be done before an outage is over. */
interface CatchUp {
  probe(): MaybePromise<unknown>;
  /** Whether the store has yet to be told of something. */
  readonly isBehind: boolean;
  /** Sends the store all that it has missed. Stops early if the breaker opens again. */
  catchUp(): Promise<void>;
}

export class Breaker {
  isOpen = false;
  /** When the last outage ended, on the system's clock. */
  upSince = -Infinity;
  private downSince: number | undefined;
  private recovering: Promise<void> | undefined;
  private cancelRetry: (() => void) | undefined;
  private isStopped = false;

  constructor(
    private readonly recovery: CatchUp,
    private readonly reporter: Reporter,
  ) {}

  get isDown(): boolean {
    return this.downSince !== undefined;
  }

  /** Calls the store, whatever the state. `check` gets the answer. If the store or `check` throws, `instead` answers. */
  call<T, R = T>(
    request: () => MaybePromise<T>,
    instead: (error: unknown) => R,
    check: (answer: T) => R = (answer) => answer as unknown as R,
  ): MaybePromise<R> {
    const wasOpen = this.isOpen;
    const fail = (error: unknown) => {
      // A probe that was sent during an outage may fail after the outage has ended, and must not start another.
      if (wasOpen) this.reporter.measurements.emit({ type: 'storeFailed' });
      else this.trip(error);
      return instead(error);
    };
    const pass = (answer: T) => {
      try {
        return check(answer);
      } catch (error) {
        return fail(error);
      }
    };
    try {
      const answer = this.reporter.measurements.observed ? this.timed(request) : request();
      return isPromise(answer) ? answer.then(pass, fail) : pass(answer);
    } catch (error) {
      return fail(error);
    }
  }

  /** Whether the store answers a probe now. */
  async isReachable(): Promise<boolean> {
    return this.call(
      () => this.recovery.probe(),
      () => false,
      () => true,
    );
  }

  trip(error: unknown): void {
    if (this.isStopped) return;
    const { events, measurements, log } = this.reporter;
    const cause = error instanceof Error ? error.message : String(error);
    measurements.emit({ type: 'storeFailed' });
    this.retrySoon();
    if (error instanceof StoreFault && error.isOfKey) {
      return this.reporter.problem(`A call followed its onStoreFailure for one key (${cause})`);
    }
    this.isOpen = true;
    if (this.isDown) return;
    this.downSince = systemClock.now();
    log.error(
      `The store is down (${cause}). Each policy follows its onStoreFailure until it is back.`,
    );
    events.emit({ type: 'storeDown', error });
  }

  /** Tries to end the outage now, unless a try is under way. */
  recover(): Promise<void> {
    if (this.isStopped) return Promise.resolve();
    return (this.recovering ??= this.tryToRecover().finally(() => {
      this.recovering = undefined;
      if (this.isDown || this.recovery.isBehind) this.retrySoon();
    }));
  }

  retrySoon(): void {
    if (this.isStopped) return;
    this.cancelRetry ??= systemClock.schedule(PROBE_MS, () => {
      this.cancelRetry = undefined;
      void this.recover();
    });
  }

  /** Stays closed from now on, so that a handler which outlasts the app still tries to release its permits. */
  stop(): void {
    this.isStopped = true;
    this.isOpen = false;
    this.cancelRetry?.();
  }

  private timed<T>(request: () => MaybePromise<T>): MaybePromise<T> {
    const start = performance.now();
    return andThen(request(), (answer) => {
      const durationMs = performance.now() - start;
      this.reporter.measurements.emit({ type: 'storeAnswered', durationMs });
      return answer;
    });
  }

  private async tryToRecover(): Promise<void> {
    if (this.isOpen) {
      if (!(await this.isReachable())) return;
      // The late results of unanswered calls have come with the probe's answer. Let their callbacks run
      // first, so that the journal knows which entries to send again.
      await setImmediate();
      this.isOpen = false;
    }
    await this.recovery.catchUp();
    if (this.isOpen || this.downSince === undefined) return;
    this.upSince = systemClock.now();
    const downMs = this.upSince - this.downSince;
    this.downSince = undefined;
    this.reporter.log.log(`The store is back after ${downMs} ms.`);
    this.reporter.events.emit({ type: 'storeUp', downMs });
  }
}
