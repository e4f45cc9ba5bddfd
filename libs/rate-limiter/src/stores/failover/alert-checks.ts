import { systemClock } from '../../engine/clock.js';
import type { Reporter } from '../../engine/report/reporter.js';
import {
  idOf,
  lateResultOf,
  type Alerted,
  type Claim,
  type RateLimitStore,
} from '../../engine/store.js';
import type { Breaker } from './breaker.js';
import type { RememberedKeys } from './remembered-keys.js';

/** After an outage, the other processes need a moment to put back their marks and pending charges. */
const CALM_MS = 1500;
const LOOK_MS = 100;
const SLICE = 400;

interface Counts {
  readonly store: RateLimitStore;
  readonly breaker: Breaker;
  readonly memory: RememberedKeys;
  readonly isBehind: boolean;
  sendNow(claim: Claim): void;
}

interface Check {
  readonly claim: Claim;
  readonly resolve: (answer: Alerted) => void;
}

/** Only the store can say who is first in the fleet, so in an outage each key's latest check waits for it. */
export class AlertChecks {
  private readonly waiting = new Map<string, Check>();
  private cancelLook: (() => void) | undefined;
  private isClosed = false;

  constructor(
    private readonly counts: Counts,
    private readonly reporter: Reporter,
    private readonly maxKeys: number,
  ) {}

  check(claim: Claim): Promise<Alerted> | undefined {
    if (!this.counts.store.alert) {
      return void this.reporter.advise('No onAlert can run, as the store has no "alert" method.');
    }
    return new Promise((resolve) => {
      const isDue = this.isClosed ? !this.counts.breaker.isOpen : this.isCalm;
      if (isDue) void this.ask({ claim, resolve });
      else this.putOff({ claim, resolve });
    });
  }

  /** Makes a last try, as nobody else may call for those keys again. */
  async close(): Promise<void> {
    this.isClosed = true;
    this.cancelLook?.();
    while (this.waiting.size > 0 && !this.counts.breaker.isOpen) await this.askSome();
  }

  private get isCalm(): boolean {
    const { isDown, upSince } = this.counts.breaker;
    return !isDown && systemClock.now() >= upSince + CALM_MS;
  }

  private async ask(check: Check): Promise<void> {
    const { store, breaker, memory } = this.counts;
    const { claim } = check;
    const hear = (answer: Alerted) => {
      memory.mark(claim, answer);
      check.resolve(answer);
    };
    const putOff = () => this.putOff(check);
    if (this.counts.isBehind) this.counts.sendNow(claim);
    await breaker.call(
      () => store.alert!(claim),
      (error) => void (lateResultOf<Alerted>(error)?.then(hear, putOff) ?? putOff()),
      hear,
    );
  }

  /** One that finds no room is made up for by its key's next call. */
  private putOff(check: Check): void {
    const { claim } = check;
    const alerting = claim.limits.filter(({ alerts }) => alerts.length > 0);
    if (this.isClosed || this.waiting.size >= this.maxKeys) return;
    this.waiting.set([idOf(claim), ...alerting.map(({ id }) => id)].join(' '), check);
    this.lookSoon();
  }

  private lookSoon(): void {
    this.cancelLook ??= systemClock.schedule(LOOK_MS, () => void this.look());
  }

  private async look(): Promise<void> {
    while (this.waiting.size > 0 && this.isCalm && (await this.askSome()));
    this.cancelLook = undefined;
    if (this.waiting.size > 0 && !this.isClosed) this.lookSoon();
  }

  /** Says whether it asked for a whole slice. */
  private async askSome(): Promise<boolean> {
    const some: Check[] = [];
    for (const [id, check] of this.waiting) {
      this.waiting.delete(id);
      if (some.push(check) === SLICE) break;
    }
    await Promise.all(some.map((check) => this.ask(check)));
    return some.length === SLICE;
  }
}
