import { setImmediate } from 'node:timers/promises';
import type { Clock } from '../../engine/clock.js';
import type { MaybePromise } from '../../engine/maybe-promise.js';
import type { Reporter } from '../../engine/report/reporter.js';
import { UNSTORED, type Unstored } from '../../engine/safe-store.js';
import type {
  Adjusted,
  Answer,
  Claim,
  DataLoss,
  Owner,
  RateLimitStore,
} from '../../engine/store.js';
import { AlertChecks } from './alert-checks.js';
import { Backlog } from './backlog.js';
import { Breaker, type Recovery } from './breaker.js';
import type { Correction } from './correction.js';
import { Floods } from './floods.js';
import { Grant } from './grant.js';
import { OwnPermits } from './own-permits.js';
import { probe } from './probe.js';
import { RememberedKeys } from './remembered-keys.js';
import { Restorer } from './restorer.js';

/** The keys and corrections of one step of a catch-up. Calls get their turn between two steps. */
const SLICE = 400;

/** A store with all that this process knows of it: its answers, its state, and what it has missed. */
export class SharedCounts implements Recovery {
  readonly clock: Clock;
  readonly permits = new OwnPermits();
  readonly memory: RememberedKeys;
  readonly floods: Floods;
  readonly breaker: Breaker;
  readonly backlog: Backlog;
  readonly alerts: AlertChecks;
  private readonly restorer: Restorer;
  private opening: Promise<void> | undefined;
  private stopWatching: (() => void) | undefined;
  private isClosed = false;

  constructor(
    readonly store: RateLimitStore,
    private readonly reporter: Reporter,
    maxKeys: number,
    /** Local counts are of no more use. */
    private readonly onCaughtUp: () => void,
  ) {
    const clock = (this.clock = store.clock);
    this.memory = new RememberedKeys(maxKeys, this.permits);
    this.floods = new Floods(this.memory);
    this.breaker = new Breaker(this, reporter);
    this.backlog = new Backlog(maxKeys, this.breaker, clock, reporter);
    this.alerts = new AlertChecks(this, reporter, maxKeys);
    this.restorer = new Restorer(store, clock, this.memory, this.backlog);
  }

  /** Whether new calls go to the store. */
  get isAvailable(): boolean {
    // A limiter can be used before its app is initialised, or in a test's app that never is.
    if (!this.opening) void this.open();
    return !this.breaker.isOpen && !this.isClosed;
  }

  get isBehind(): boolean {
    return !this.backlog.isEmpty || this.restorer.isDue;
  }

  /** Remembers an answer. A charge's receipt is then a `Grant`. */
  hear(claim: Claim, answer: Answer, askedAt: number, now: number, isPeek = false): Answer {
    if (answer.status !== 'charged') {
      // A flood is answered here only if all its policies' answers are known, an unused one's too.
      if (!isPeek && this.floods.isUnderWay(now)) this.memory.findOrAdd(claim, now);
      const known = this.memory.learn(claim, answer, undefined, askedAt, now);
      if (known && !isPeek) this.floods.hear(known, claim, answer, askedAt, now);
      return answer;
    }
    this.permits.count(claim, 1);
    this.memory.endQuiet(claim);
    const { status, readings, delayMs } = answer;
    return { status, readings, delayMs, receipt: this.grant(claim, answer, askedAt, now) };
  }

  /** Remembers that the store has charged a claim. */
  grant(
    claim: Claim,
    answer: Pick<Adjusted, 'readings' | 'receipt' | 'stamp'>,
    askedAt: number,
    now: number,
  ): Grant {
    const known = this.memory.learn(claim, answer, claim.amounts, askedAt, now);
    const grant = new Grant(answer.receipt, claim, known, answer.readings, now);
    if (claim.pending === 'own') grant.markPending(claim.amounts);
    return grant;
  }

  /** If the store is up, sends what it has missed of a key, ahead of any call that follows. */
  sendNow(owner: Owner): void {
    if (!this.isAvailable) return;
    this.restorer.queue(this.memory.find(owner));
    this.backlog.send(owner);
  }

  /** Likewise, and waits for the store's answers. Says if it still lacks a correction. */
  async sendAndWait(owner: Owner, correction: Correction): Promise<void | Unstored> {
    this.sendNow(owner);
    await Promise.all(this.backlog.sending(owner));
    if (!this.backlog.isMade(correction)) return UNSTORED;
  }

  probe(): MaybePromise<unknown> {
    return probe(this.store);
  }

  async catchUp(): Promise<void> {
    for (const keys of [this.restorer.sendAll(), this.backlog.sendAll()]) {
      let slice: Promise<unknown>[] = [];
      let size = 0;
      for (const sent of keys) {
        for (const sending of sent) slice.push(sending);
        if ((size += 1 + sent.length) >= SLICE) {
          await Promise.all([...slice, setImmediate()]);
          [slice, size] = [[], 0];
        }
        if (this.breaker.isOpen) return;
      }
      await Promise.all(slice);
      if (this.breaker.isOpen) return;
    }
    if (!this.isBehind) this.onCaughtUp();
  }

  async isUp(): Promise<boolean> {
    if (!this.isAvailable || this.breaker.isDown) return false;
    return (await this.breaker.isReachable()) && !this.breaker.isDown;
  }

  open(): Promise<void> {
    const open = async () => {
      if (this.isClosed) return;
      this.stopWatching = this.store.watch?.((loss) => this.onLoss(loss));
      await this.store.open?.();
    };
    return (this.opening ??= open().catch((error) => this.breaker.trip(error)));
  }

  /** Makes a last try to catch up. */
  async close(): Promise<void> {
    if (this.isClosed) return;
    const wasOpened = this.opening !== undefined;
    this.isClosed = true;
    if (wasOpened && this.isBehind) await this.breaker.recover();
    await this.alerts.close();
    this.breaker.stop();
    this.backlog.close();
    this.stopWatching?.();
    this.onCaughtUp();
    if (wasOpened) await this.store.close?.();
  }

  private onLoss(loss: DataLoss): void {
    if (loss.kind === 'flushed') {
      for (const known of this.memory.all()) if (known.seenAt < loss.at) this.memory.forget(known);
      return;
    }
    this.restorer.onRestart(loss);
    this.breaker.trip(new Error('it has restarted'));
    const lost = loss.since === undefined ? 'its data' : 'its latest data';
    this.reporter.log.warn(
      `The store came back without ${lost}. This process puts back what it remembers.`,
    );
    this.reporter.events.emit({ type: 'storeReset' });
    void this.breaker.recover();
  }
}
