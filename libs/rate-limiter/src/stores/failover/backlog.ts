import type { Clock } from '../../engine/clock.js';
import type { MaybePromise } from '../../engine/maybe-promise.js';
import type { Reporter } from '../../engine/report/reporter.js';
import { idOf, lateResultOf, StoreFault, type Owner } from '../../engine/store.js';
import type { Breaker } from './breaker.js';
import { KINDS, type Correction } from './correction.js';
import { LapseOrder, type Lapsing } from './lapse-order.js';

/** How often a store may fail on a correction for no known reason. */
const MAX_REFUSALS = 3;

interface Attempts {
  /** Until the store's answer or fault. */
  sending: MaybePromise<void> | undefined;
  /** Until it is known whether it was made, which may be long after a fault. */
  isOpen: boolean;
  refusals: number;
}

/** One key's corrections, oldest first. */
class Corrections extends Map<Correction, Attempts> implements Lapsing {
  hasUnsent = false;
  notedLapse = 0;
  heapIndex = 0;

  constructor(readonly id: string) {
    super();
  }
}

const NONE: readonly Correction[] = [];

/** What waits for the store, by key. Each correction is made once. */
export class Backlog {
  private readonly keys = new Map<string, Corrections>();
  private readonly order = new LapseOrder(lastLapseOf);
  private readonly made = new WeakSet<Correction>();
  private isClosed = false;

  constructor(
    private readonly maxKeys: number,
    private readonly breaker: Breaker,
    private readonly clock: Clock,
    private readonly reporter: Reporter,
  ) {}

  get isEmpty(): boolean {
    return this.keys.size === 0;
  }

  has(owner: Owner): boolean {
    return !this.isEmpty && this.keys.has(idOf(owner));
  }

  /** Whether the store has answered for a correction. */
  isMade(correction: Correction): boolean {
    return this.made.has(correction);
  }

  of(owner: Owner): Iterable<Correction> {
    return this.keys.get(idOf(owner))?.keys() ?? NONE;
  }

  /** `fault` is that of a first try, if one was made at `askedAt`. */
  add(owner: Owner, correction: Correction, fault?: { error: unknown; askedAt: number }): void {
    const id = idOf(owner);
    const attempts = this.enter(id, correction);
    if (fault) this.fail(id, correction, attempts, fault.error, fault.askedAt);
    if (this.isClosed) this.close();
    else this.breaker.retrySoon();
  }

  remove(owner: Owner, correction: Correction): void {
    this.end(idOf(owner), correction, false);
  }

  /** Sends a key's corrections, ahead of any call that follows. */
  send(owner: Owner): void {
    this.sendKey(idOf(owner));
  }

  /** The calls that are under way for a key. They never reject. */
  sending(owner: Owner): Promise<void>[] {
    return sendingOf(this.keys.get(idOf(owner)));
  }

  /** Sends all, and gives the calls that are under way for one key after another. */
  *sendAll(): Generator<Promise<void>[]> {
    for (const id of [...this.keys.keys()]) {
      this.sendKey(id);
      yield sendingOf(this.keys.get(id));
    }
  }

  /** Forgets all, now and from now on, and says so. */
  close(): void {
    this.isClosed = true;
    const lost = [...this.keys].filter(([id, corrections]) => this.drop(id, corrections));
    if (lost.length === 0) return;
    this.reporter.log.warn(
      `The app closed without its store. Keys whose usage, refunds, resets or blocks are lost: ${lost.length}.`,
    );
  }

  private enter(id: string, correction: Correction): Attempts {
    let corrections = this.keys.get(id);
    if (!corrections) {
      this.makeRoom();
      this.keys.set(id, (corrections = new Corrections(id)));
      this.order.add(corrections);
    }
    const attempts = { sending: undefined, isOpen: false, refusals: 0 };
    corrections.set(correction, attempts).hasUnsent = true;
    return attempts;
  }

  private sendKey(id: string): void {
    const corrections = this.keys.get(id);
    if (!corrections?.hasUnsent || this.breaker.isOpen) return;
    corrections.hasUnsent = false;
    const unsent = [...corrections].filter(([, { isOpen }]) => !isOpen);
    for (const kind of KINDS) {
      const some = unsent.filter(([correction]) => correction.kind === kind);
      for (const [correction, attempts] of kind === 'refund' ? some.reverse() : some) {
        if (this.breaker.isOpen) return void (corrections.hasUnsent = true);
        if (corrections.has(correction)) this.attempt(id, correction, attempts);
      }
    }
  }

  private attempt(id: string, correction: Correction, attempts: Attempts): void {
    const askedAt = this.clock.now();
    if (correction.lapsesAt <= askedAt) return this.end(id, correction, false);
    attempts.isOpen = true;
    attempts.sending = this.breaker.call(
      () => correction.make(),
      (error) => this.fail(id, correction, attempts, error, askedAt),
      (result) => {
        correction.onMade?.(result, askedAt, this.clock.now());
        this.end(id, correction, true);
      },
    );
  }

  private fail(
    id: string,
    correction: Correction,
    attempts: Attempts,
    error: unknown,
    askedAt: number,
  ): void {
    const retry = () => {
      attempts.isOpen = false;
      const corrections = this.keys.get(id);
      if (corrections) corrections.hasUnsent = true;
      correction.onFailed?.();
    };
    const late = lateResultOf(error);
    if (late) {
      attempts.isOpen = true;
      const made = (result: unknown) => correction.onMade?.(result, askedAt, askedAt);
      return void late.then(made).then(() => this.end(id, correction, true), retry);
    }
    retry();
    // One correction that a working store always refuses must not keep every call from it.
    if (error instanceof StoreFault || ++attempts.refusals <= MAX_REFUSALS) return;
    this.end(id, correction, false);
    this.reporter.problem('A charge, reset or block was dropped, as the store keeps failing on it');
  }

  private end(id: string, correction: Correction, isMade: boolean): void {
    if (isMade) this.made.add(correction);
    const corrections = this.keys.get(id);
    if (!corrections?.delete(correction)) return;
    if (corrections.size === 0) {
      this.keys.delete(id);
      this.order.remove(corrections);
    }
    correction.onEnd?.(isMade);
  }

  /** Drops a key that has lapsed, or if the backlog is full the one that will first. */
  private makeRoom(): void {
    const first = this.order.first(this.keys.size < this.maxKeys ? this.clock.now() : Infinity);
    if (!first || !this.drop(first.id, first)) return;
    this.reporter.problem(
      'What one key used in this outage was dropped, as there are more keys than rememberedKeys',
    );
  }

  /** Says whether anything of weight went with it. */
  private drop(id: string, corrections: Corrections): boolean {
    const now = this.clock.now();
    const all = [...corrections.keys()];
    for (const correction of all) this.end(id, correction, false);
    return all.some(({ kind, lapsesAt }) => kind !== 'lease' && lapsesAt > now);
  }
}

function lastLapseOf(corrections: Corrections): number {
  let last = 0;
  for (const { lapsesAt } of corrections.keys()) last = Math.max(last, lapsesAt);
  return last;
}

function sendingOf(corrections: Corrections | undefined): Promise<void>[] {
  const all = [...(corrections?.values() ?? [])];
  return all.flatMap(({ sending }) => (sending ? Promise.resolve(sending) : []));
}
