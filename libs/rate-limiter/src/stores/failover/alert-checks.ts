// `onAlert` runs once in the whole fleet, and only the store can say which process is first to see a threshold
// crossed. So in an outage an alert check isn't answered locally. Each key's latest check waits, and is made
// once the store has been back for a moment.
import { systemClock } from '../../engine/clock.js';
import { idOf, lateResultOf, StoreFault, type Alerted, type Claim } from '../../engine/store.js';
import { MAX_REFUSALS } from './breaker.js';
import type { KeyState } from './recoverable-store.js';
import type { Recovery } from './recovery.js';

/** After an outage, the other processes need a moment to put back their snapshots and pending charges. */
const CALM_MS = 1500;
const RETRY_MS = 100;
const SLICE = 400;

interface Check {
  readonly claim: Claim;
  readonly resolve: (answer: Alerted) => void;
  refusals: number;
}

export class AlertChecks {
  private readonly waiting = new Map<string, Check>();
  private cancelRetry: (() => void) | undefined;
  private isClosed = false;

  constructor(
    private readonly recovery: Recovery,
    private readonly maxKeys: number,
  ) {}

  check(claim: Claim): Promise<Alerted> | undefined {
    const { store, reporter } = this.recovery;
    if (!store.alert) {
      return void reporter.advise('No onAlert can run, as the store has no "alert" method.');
    }
    return new Promise((resolve) => void this.ask({ claim, resolve, refusals: 0 }));
  }

  /** Makes a last try, as nobody else may call for those keys again. */
  close(): Promise<void> {
    this.isClosed = true;
    this.cancelRetry?.();
    return this.askAll();
  }

  private get mayAsk(): boolean {
    const { isOpen, isDown, upSince } = this.recovery.breaker;
    return this.isClosed ? !isOpen : !isDown && systemClock.now() >= upSince + CALM_MS;
  }

  private async ask(check: Check): Promise<void> {
    if (!this.mayAsk) return this.putOff(check);
    const { store, breaker, snapshots, clock } = this.recovery;
    const { claim } = check;
    const askedAt = clock.now();
    const onAnswer = (answer: Alerted & KeyState) => {
      // The record now has the alert's mark, which must come back too if Redis restarts empty.
      snapshots.find(claim)?.update(answer.record, askedAt);
      check.resolve(answer);
    };
    const putOff = () => this.putOff(check);
    const onFault = (error: unknown) => {
      if (!(error instanceof StoreFault) && ++check.refusals > MAX_REFUSALS) return;
      void (lateResultOf<Alerted>(error)?.then(onAnswer, putOff) ?? putOff());
    };
    this.recovery.sendAhead(claim);
    await breaker.call(() => store.alert!(claim), onFault, onAnswer);
  }

  /** Keeps a check for later. If too many are waiting it is dropped, and the key's next call checks again. */
  private putOff(check: Check): void {
    if (this.isClosed || this.waiting.size >= this.maxKeys) return;
    const alerting = check.claim.limits.filter(({ alerts }) => alerts.length > 0);
    this.waiting.set([idOf(check.claim), ...alerting.map(({ id }) => id)].join(' '), check);
    this.retrySoon();
  }

  private retrySoon(): void {
    this.cancelRetry ??= systemClock.schedule(RETRY_MS, () => void this.askAll());
  }

  private async askAll(): Promise<void> {
    const checks = this.mayAsk ? [...this.waiting.values()] : [];
    if (checks.length > 0) this.waiting.clear();
    while (checks.length > 0) {
      await Promise.all(checks.splice(0, SLICE).map((check) => this.ask(check)));
    }
    this.cancelRetry = undefined;
    if (this.waiting.size > 0 && !this.isClosed) this.retrySoon();
  }
}
