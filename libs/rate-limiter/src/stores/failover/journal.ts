// The journal has every write of this process that the store has yet to confirm: refunds, releases, blocks
// and resets, and the charges of an outage. While the store is up, an entry is sent at once and leaves with
// its answer. Otherwise the entry is delayed: it takes effect on its key's `LocalKey`, and is sent when the
// store is back, ahead of that key's next call.
//
// No entry is written twice. If the connection is lost with a refund under way, the store's fault brings a
// `late` result, which says after the reconnect whether Redis ran the refund. Only if not is it sent again.
import type { Clock } from '../../engine/clock.js';
import type { Reporter } from '../../engine/report/reporter.js';
import { lateResultOf, StoreFault, type Owner } from '../../engine/store.js';
import { ownCopy } from '../../options/recent.js';
import { MAX_REFUSALS, type Breaker } from './breaker.js';
import { JournalEntry, type Write, type EntryKind } from './journal-entry.js';
import { KeyTable, type TableRow } from './key-table.js';
import { LocalKey } from './local-key.js';
import type { Snapshots } from './snapshots.js';

/** The journal's entries for one key. */
class KeyJournal implements TableRow {
  position = 0;
  readonly unsent = new Set<JournalEntry>();
  /** How many entries have yet to end, and how many of those are delayed. */
  open = 0;
  delayed = 0;
  /** Kept while any entry is delayed. Once all are written, the snapshot shows their effects. */
  local: LocalKey | undefined = undefined;
  /** When the last entry stops mattering. A full journal drops the key for which this comes first. */
  expiresAt = 0;
  /**
   * When the store last confirmed a reset or unblock of our own. Later entries count their age from here.
   * Otherwise a charge that followed the reset could look older than the reset, and the store would drop it.
   */
  liftedAt = -Infinity;

  constructor(
    readonly scope: Owner['scope'],
    readonly key: string,
  ) {}
}

/** What the journal works with. */
export interface JournalHost {
  readonly clock: Clock;
  readonly reporter: Reporter;
  readonly breaker: Breaker;
  readonly snapshots: Snapshots;
  /** Sends whatever has to reach the store before a key's entries. */
  beforeSending(owner: Owner): void;
}

/** The writes that the store has yet to confirm, by key. */
export class Journal {
  readonly keys = new KeyTable<KeyJournal>();
  private isClosed = false;

  constructor(
    private readonly host: JournalHost,
    private readonly maxKeys: number,
  ) {}

  /** This process's view of a key. A key with no delayed entry is read anew from its snapshot. */
  localOf(owner: Owner): LocalKey {
    const { snapshots, clock } = this.host;
    return this.keys.find(owner)?.local ?? new LocalKey(snapshots.find(owner), snapshots, clock);
  }

  /** Sends a write now if the store is up, and else delays it. A write that was decided on a `local` state is always delayed. */
  add<W extends Write>(owner: Owner, write: W, local?: LocalKey): JournalEntry<W> {
    const isDelayed = local !== undefined || this.host.breaker.isOpen;
    const key = this.keys.find(owner) ?? this.addKey(owner, isDelayed);
    const entry = new JournalEntry(key, write, this.host.clock.now());
    key.open++;
    key.unsent.add(entry);
    key.expiresAt = Math.max(key.expiresAt, mattersUntil(write));
    if (isDelayed) this.delay(key, entry, local);
    else this.send(owner);
    return entry;
  }

  /** A key's entries of some kinds that have yet to be sent. */
  unsentOf(owner: Owner, kinds: readonly EntryKind[]): JournalEntry[] {
    return [...(this.keys.find(owner)?.unsent ?? [])].filter(({ write }) =>
      kinds.includes(write.kind),
    );
  }

  /** Takes out an entry, unless it has been sent. */
  drop(entry: JournalEntry): void {
    if (entry.state === 'unsent') this.end(this.keys.find(entry.owner)!, entry, 'dropped');
  }

  /** Sends a key's entries, ahead of any call that follows. Gives the entries that were sent. */
  send(owner: Owner): JournalEntry[] {
    const { breaker, clock } = this.host;
    const key = this.keys.find(owner);
    if (breaker.isOpen) return [];
    this.host.beforeSending(owner);
    if (!key?.unsent.size) return [];
    const now = clock.now();
    const entries = [...key.unsent].sort((a, b) => a.order - b.order);
    for (const entry of entries) {
      if (entry.state === 'unsent' && !breaker.isOpen) this.attempt(key, entry, now);
    }
    return entries;
  }

  /** Drops every unsent entry, now and from now on, and logs how many keys lose something. */
  close(): void {
    this.isClosed = true;
    const lost = [...this.keys.rows].filter((key) => this.dropKey(key));
    if (lost.length === 0) return;
    this.host.reporter.log.warn(
      `The app closed without its store. Keys whose usage, refunds, resets or blocks are lost: ${lost.length}.`,
    );
  }

  private addKey({ scope, key }: Owner, needsRoom: boolean): KeyJournal {
    const { keys } = this;
    const isFull = needsRoom && keys.rows.length >= this.maxKeys;
    if (isFull && this.dropKey(keys.leastOf(({ expiresAt }) => expiresAt))) {
      this.host.reporter.problem(
        'What one key used in this outage was dropped, as there are more keys than rememberedKeys',
      );
    }
    return keys.add(new KeyJournal(scope, ownCopy(key)));
  }

  private delay(key: KeyJournal, entry: JournalEntry, local?: LocalKey): void {
    if (!entry.isDelayed) {
      entry.isDelayed = true;
      key.delayed++;
      key.local ??= local ?? this.localOf(key);
      entry.write.onDelayed?.(key.local);
    }
    if (this.isClosed) this.close();
    else this.host.breaker.retrySoon();
  }

  private attempt(key: KeyJournal, entry: JournalEntry, askedAt: number): void {
    const { write, isDelayed, madeAt } = entry;
    if ((write.expiresAt ?? Infinity) <= askedAt) return this.end(key, entry, 'dropped');
    const ageMs = isDelayed ? askedAt - Math.max(madeAt, key.liftedAt) : undefined;
    const onWritten = (result: unknown, now = this.host.clock.now()) => {
      if (write.kind === 'reset' || write.kind === 'unblock') key.liftedAt = this.host.clock.now();
      const answer = write.onWritten?.(result, askedAt, now);
      this.end(key, entry, 'written');
      return answer;
    };
    const retry = () => {
      key.unsent.add(entry);
      entry.moveTo('unsent');
      if (entry.state === 'unsent') this.delay(key, entry);
    };
    const onFault = (error: unknown) => {
      const late = lateResultOf(error);
      if (late) {
        this.delay(key, entry);
        late.then((result) => onWritten(result, askedAt), retry);
      } else if (error instanceof StoreFault || ++entry.refusals <= MAX_REFUSALS) retry();
      else {
        // Each failure opens the breaker, so one entry that always fails would make the outage endless.
        this.end(key, entry, 'dropped');
        this.host.reporter.problem(
          'A charge, reset or block was dropped, as the store keeps failing on it',
        );
      }
    };
    key.unsent.delete(entry);
    entry.state = 'sent';
    entry.answer = this.host.breaker.call(() => write.send(ageMs), onFault, onWritten);
  }

  private end(key: KeyJournal, entry: JournalEntry, state: 'written' | 'dropped'): void {
    key.unsent.delete(entry);
    if (entry.isDelayed && --key.delayed === 0) key.local = undefined;
    if (--key.open === 0) this.keys.remove(key);
    entry.moveTo(state);
  }

  /** Drops a key's unsent entries, and says whether any of them still mattered to a count or a block. */
  private dropKey(key: KeyJournal): boolean {
    const { clock, breaker } = this.host;
    const entries = [...key.unsent];
    for (const entry of entries) {
      this.end(key, entry, 'dropped');
      // The Redis store renews held permits until it is told of their release, so tell it even while down.
      if (entry.write.kind === 'release') {
        void breaker.call(
          () => entry.write.send(undefined),
          () => {},
        );
      }
    }
    return entries.some(({ write }) => mattersUntil(write) > clock.now());
  }
}

/** Until when losing a write would change a count or a block. Permits expire in the store by themselves. */
function mattersUntil({ kind, expiresAt = Infinity }: Write): number {
  return kind === 'permit' || kind === 'release' ? 0 : expiresAt;
}
