// Recovery catches the store up after an outage. The rule is that what the store has is the truth: a process
// sends only its own writes, which are the journal, and never writes a snapshot over the store's data.
// What else happens depends on the store's `StoreNews`.
//
// - `lostWrites`: a replica took over that lacked our latest refunds and releases. They join the journal again.
// - `emptied`: the store restarted with nothing. Only then is each key's snapshot put back, ahead of the key's
//   journal entries. Every process does so, and Redis keeps the newest snapshot of each key.
// - `flushed`: someone emptied a running store on purpose, so the snapshots are forgotten too.
import { setImmediate } from 'node:timers/promises';
import { systemClock, type Clock } from '../../engine/clock.js';
import type { MaybePromise } from '../../engine/maybe-promise.js';
import type { Reporter } from '../../engine/report/reporter.js';
import { StoreFault, type Owner } from '../../engine/store.js';
import { Breaker } from './breaker.js';
import { probe } from './checked-answers.js';
import { Journal } from './journal.js';
import type { KeyState, RecoverableStore, StoreNews } from './recoverable-store.js';
import type { Snapshot } from './snapshot.js';
import { Snapshots } from './snapshots.js';

/** How many keys and entries a catch-up sends before it yields to the event loop. */
const SLICE = 400;
/** How long after this process has put back its snapshots another may still be putting back its own. */
const OTHERS_RESTORE_MS = 30_000;

/** Also holds the pieces of the fail-over, which reach each other through it. */
export class Recovery {
  readonly clock: Clock;
  readonly snapshots: Snapshots;
  readonly breaker: Breaker;
  readonly journal: Journal;
  /** Whether this process has snapshots to put back. */
  private isRestoring = false;
  /** Until then, a key's snapshot is put back before the key's first call. 0 at all other times. */
  private othersRestoreUntil = 0;

  constructor(
    readonly store: RecoverableStore,
    readonly reporter: Reporter,
    maxKeys: number,
  ) {
    this.clock = store.clock;
    this.snapshots = new Snapshots(maxKeys, store.clock);
    this.breaker = new Breaker(this, reporter);
    this.journal = new Journal(this, maxKeys);
  }

  /** Whether the store has yet to be told of something. */
  get isBehind(): boolean {
    return this.isRestoring || this.journal.keys.rows.some(({ delayed }) => delayed > 0);
  }

  /** Sends what the store has missed of a key, ahead of a call. Says whether the key has entries under way. */
  sendAhead(owner: Owner): boolean {
    const { journal } = this;
    if (journal.keys.rows.length === 0 && this.othersRestoreUntil === 0) return false;
    journal.send(owner);
    return journal.keys.find(owner) !== undefined;
  }

  /**
   * A key that this process doesn't remember is put back too, as an empty snapshot. That tells the store
   * that what follows is new, so that another process's snapshot can still be added to it.
   */
  beforeSending(owner: Owner): void {
    if (systemClock.now() >= this.othersRestoreUntil) this.othersRestoreUntil = 0;
    else void this.restore(this.snapshots.findOrAdd(owner));
  }

  probe(): MaybePromise<unknown> {
    return probe(this.store);
  }

  async catchUp(): Promise<void> {
    const { snapshots, journal, breaker } = this;
    if (this.isRestoring) {
      this.isRestoring = false;
      await this.inSlices(snapshots.rows, (snapshot) => [this.restore(snapshot)]);
      this.isRestoring ||= breaker.isOpen;
      if (!this.isRestoring) this.othersRestoreUntil = systemClock.now() + OTHERS_RESTORE_MS;
    }
    await this.inSlices(journal.keys.rows, (key) => journal.send(key).map(({ answer }) => answer));
  }

  onNews(news: StoreNews): void {
    const { snapshots, reporter, breaker } = this;
    if (news.kind === 'evicting') {
      reporter.advise(
        `Redis has maxmemory-policy ${news.policy}. When it is full it drops keys, which resets quotas and ` +
          'lifts bans. Set the policy to noeviction, or keep Redis well below its maxmemory.',
      );
    } else if (news.kind === 'lostWrites') {
      // Several apps may share the store, and only the first is to repeat these.
      for (const { claim, repeat } of news.writes.splice(0)) {
        const onWritten = (answer: KeyState | void, askedAt: number, now: number) =>
          snapshots.applyAnswer(claim, answer, undefined, askedAt, now);
        this.journal.add(claim, { kind: 'repeat', send: repeat, onWritten });
      }
    } else if (news.kind === 'flushed') {
      for (const each of snapshots.rows.filter(({ takenAt }) => takenAt < news.at)) {
        snapshots.remove(each);
      }
    } else {
      for (const snapshot of snapshots.rows) snapshot.isRestored = false;
      [this.isRestoring, this.othersRestoreUntil] = [true, Infinity];
      breaker.trip(new Error('it has restarted'));
      reporter.log.warn(
        'The store came back without its data. This process puts back what it remembers.',
      );
      reporter.events.emit({ type: 'storeReset' });
      void breaker.recover();
    }
  }

  /** An empty snapshot is sent too: it may show a refund or reset that another process's older one lacks. */
  private restore(snapshot: Snapshot): MaybePromise<unknown> {
    if (snapshot.isRestored) return;
    const remembered = snapshot.decode(snapshot.clockOffset ?? 0);
    snapshot.isRestored = true;
    const again = (error: unknown) => {
      if (!(error instanceof StoreFault)) return;
      snapshot.isRestored = false;
      [this.isRestoring, this.othersRestoreUntil] = [true, Infinity];
    };
    const askedAt = this.clock.now();
    const learn = (answer: KeyState) =>
      this.snapshots.applyAnswer(remembered.claim, answer, undefined, askedAt, this.clock.now());
    return this.breaker.call<KeyState, unknown>(
      () => this.store.restoreSnapshot!(remembered),
      again,
      learn,
    );
  }

  /** Sends what each of some keys needs, until the store fails again. */
  private async inSlices<Key>(keys: readonly Key[], send: (key: Key) => unknown[]): Promise<void> {
    let slice: unknown[] = [];
    let size = 0;
    for (const key of [...keys]) {
      if (this.breaker.isOpen) return;
      for (const answer of send(key)) slice.push(answer);
      if (++size + slice.length < SLICE) continue;
      await Promise.all([...slice, setImmediate()]);
      [slice, size] = [[], 0];
    }
    await Promise.all(slice);
  }
}
