import type { Clock } from '../../engine/clock.js';
import type { MaybePromise } from '../../engine/maybe-promise.js';
import type { Reporter } from '../../engine/report/reporter.js';
import { idOf, lateResultOf, StoreFault, type Owner } from '../../engine/store.js';
import type { Breaker } from './breaker.js';

/** How often a store may fail on a correction for no known reason. */
const MAX_REFUSALS = 3;
/** How many keys are compared to find the one to drop. */
const SAMPLE = 8;

/** Something that the store has yet to be told of one key. */
export interface Correction<Result = unknown> {
  /** What a reset does to it: wipes out usage, and leaves permits and leases alone. */
  readonly kind: 'usage' | 'block' | 'reset' | 'lease';
  /** From then on, it changes nothing. */
  readonly lapsesAt: number;
  make(): MaybePromise<Result>;
  /** The store made it some time from `askedAt` to `now`. */
  onMade?(result: Result, askedAt: number, now: number): void;
  /** It is known not to have been made, and waits for another try. */
  onFailed?(): void;
  /** It has left the backlog, made or not. */
  onEnd?(isMade: boolean): void;
}

interface Attempts {
  /** Until the store's answer or fault. */
  sending: MaybePromise<void> | undefined;
  /** Until it is known whether it was made, which may be long after a fault. */
  isOpen: boolean;
  refusals: number;
}

/** One key's corrections, in order. */
type Corrections = Map<Correction, Attempts>;

const NONE: readonly Correction[] = [];

/** What waits for the store, by key. Each correction is made once. */
export class Backlog {
  private readonly keys = new Map<string, Corrections>();
  private hand = this.keys.entries();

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

  of(owner: Owner): Iterable<Correction> {
    return this.keys.get(idOf(owner))?.keys() ?? NONE;
  }

  /** `fault` is that of a first try, if one was made at `askedAt`. */
  add(owner: Owner, correction: Correction, fault?: { error: unknown; askedAt: number }): void {
    const id = idOf(owner);
    const attempts = this.enter(id, correction);
    if (fault) this.fail(id, correction, attempts, fault.error, fault.askedAt);
    this.breaker.retrySoon();
  }

  addFirst(owner: Owner, correction: Correction): void {
    const later = [...(this.keys.get(idOf(owner)) ?? [])];
    this.add(owner, correction);
    const corrections = this.keys.get(idOf(owner))!;
    for (const [each, attempts] of later) {
      corrections.delete(each);
      corrections.set(each, attempts);
    }
  }

  remove(owner: Owner, correction: Correction): void {
    this.end(idOf(owner), correction, false);
  }

  /** Sends a key's corrections, ahead of any call that follows. Never rejects. */
  send(owner: Owner): Promise<unknown> {
    return Promise.all(this.sendKey(idOf(owner)));
  }

  /** Sends all, and gives the calls that are under way for one key after another. */
  *sendAll(): Generator<Promise<void>[]> {
    for (const id of [...this.keys.keys()]) yield this.sendKey(id);
  }

  /** Forgets all, and says so. */
  close(): void {
    const lost = [...this.keys].filter(([id, corrections]) => this.drop(id, corrections));
    if (lost.length === 0) return;
    this.reporter.log.warn(
      `Closed during an outage. Keys whose usage, refunds, resets or blocks are lost: ${lost.length}.`,
    );
  }

  private enter(id: string, correction: Correction): Attempts {
    let corrections = this.keys.get(id);
    if (!corrections) {
      if (this.keys.size >= this.maxKeys) this.makeRoom();
      this.keys.set(id, (corrections = new Map<Correction, Attempts>()));
    }
    const attempts = { sending: undefined, isOpen: false, refusals: 0 };
    corrections.set(correction, attempts);
    return attempts;
  }

  private sendKey(id: string): Promise<void>[] {
    const sent: Promise<void>[] = [];
    for (const [correction, attempts] of this.keys.get(id) ?? []) {
      if (this.breaker.isOpen) break;
      if (!attempts.isOpen) this.attempt(id, correction, attempts);
      if (attempts.sending) sent.push(Promise.resolve(attempts.sending));
    }
    return sent;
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
    const corrections = this.keys.get(id);
    if (!corrections?.delete(correction)) return;
    if (corrections.size === 0) this.keys.delete(id);
    correction.onEnd?.(isMade);
  }

  /** Of the next few keys, drops the one whose corrections lapse first. */
  private makeRoom(): void {
    let least: [string, Corrections] | undefined;
    for (let seen = 0; seen < SAMPLE; seen++) {
      const next = this.hand.next().value ?? (this.hand = this.keys.entries()).next().value!;
      if (!least || lastLapseOf(next[1]) < lastLapseOf(least[1])) least = next;
    }
    if (!this.drop(...least!)) return;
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
