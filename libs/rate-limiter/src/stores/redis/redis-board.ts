import { randomBytes } from 'node:crypto';
import { Board, type BoardTerms, type Posted, type Posting } from '../../engine/board.js';
import { detached, type Clock } from '../../engine/clock.js';
import { readEntry, type BoardEntry, type BoardKeys, type Write } from './board-keys.js';

const PAGE = 100;
/** How long Redis keeps word of a posting that is gone, unless it would have lasted longer. */
const TAKEN_DOWN_MS = 3_600_000;

/** A change that Redis has yet to take. */
interface Unsent {
  readonly posting: Posting<unknown> | undefined;
  readonly postedAt: number;
  /** Set once it has had to wait, so that a later change by another process wins over it. */
  isLate?: boolean;
  /** Set if Redis had it once, and has lost it. */
  readonly lost?: BoardEntry;
  result?: Posted;
}

/**
 * This process's copy of a board in Redis. Of two changes to an id the later one wins, so it is safe
 * to send one again, and for every process to put back what a restart has lost.
 */
export class RedisBoard extends Board<unknown> {
  /** Redis's entries as last seen, also those that are taken down. */
  private readonly known = new Map<string, BoardEntry>();
  private readonly unsent = new Map<string, Unsent>();
  private readonly writer = randomBytes(6).toString('base64url');
  /** Names the board's data, and says how far this copy has read it. */
  private epoch = '';
  private serial = 0;
  /** The connection's losses as of the last read. */
  private cuts = 0;
  private running: Promise<boolean> = Promise.resolve(true);
  private next: { done: Promise<boolean>; reads: boolean } | undefined;

  constructor(
    clock: Clock,
    terms: BoardTerms,
    private readonly keys: BoardKeys,
  ) {
    super(clock, terms);
  }

  override refresh(): Promise<boolean> {
    return this.exchange(true);
  }

  /** Does what is due: sends what is left over, and reads if the board is followed. */
  poll(): Promise<unknown> | undefined {
    const { isFollowed = false } = this.terms;
    return isFollowed || this.unsent.size > 0 ? this.exchange(isFollowed) : undefined;
  }

  flush(): Promise<unknown> | undefined {
    return this.unsent.size > 0 ? this.exchange(false) : undefined;
  }

  /** Somebody has emptied Redis, so what it lacks is not to be put back. */
  acceptFlush(): void {
    this.cuts = this.keys.cuts;
  }

  protected override async publish(id: string, posting: Unsent['posting']): Promise<Posted> {
    const change: Unsent = { posting, postedAt: this.clock.now() };
    this.unsent.delete(id);
    this.unsent.set(id, change);
    if (this.terms.whenFull === 'dropOldest' && this.unsent.size > this.terms.max) {
      this.unsent.delete(this.unsent.keys().next().value!);
    }
    const isSent = await this.exchange(false);
    return change.result ?? (isSent ? 'stored' : 'unstored');
  }

  protected override sweep(): void {
    super.sweep();
    const now = this.clock.now();
    for (const [id, { keptUntil }] of this.known) {
      // Redis keeps at most as many entries again that are taken down.
      const isSurplus = this.known.size > 2 * this.terms.max && !this.get(id);
      if (keptUntil <= now || isSurplus) this.known.delete(id);
    }
  }

  /** One exchange runs at a time, and all who ask meanwhile share the next. */
  private exchange(reads: boolean): Promise<boolean> {
    const run = async () => {
      const mustRead = this.next!.reads;
      this.next = undefined;
      try {
        await this.send();
        if (mustRead) await this.read();
        await this.send();
        return true;
      } catch {
        for (const change of this.unsent.values()) change.isLate = true;
        return false;
      }
    };
    this.next ??= { reads, done: (this.running = detached(() => this.running.then(run))) };
    this.next.reads ||= reads;
    return this.next.done;
  }

  private async send(): Promise<void> {
    const changes = [...this.unsent];
    for (let from = 0; from < changes.length; from += PAGE) {
      const page = changes.slice(from, from + PAGE);
      const askedAt = this.clock.now();
      const writes = page.map(([id, change]) => this.writeOf(id, change, askedAt));
      const { now, epoch, results } = await this.keys.write(this.writer, writes);
      // Nothing but these writes is known of new data, or a flush between two reads could be missed.
      if (this.known.size === 0 && this.epoch === '') this.epoch = epoch;
      page.forEach(([id, change], at) => {
        const entry = readEntry(results[at]!, askedAt - now);
        change.result = entry ? 'stored' : 'full';
        if (entry) this.remember(entry);
        if (this.unsent.get(id) !== change) return;
        this.unsent.delete(id);
        if (entry?.writer !== this.writer) this.show(id, entry);
      });
    }
  }

  private writeOf(id: string, { posting, postedAt, isLate, lost }: Unsent, now: number): Write {
    const forMs = Math.max(0, (posting?.endsAt ?? 0) - now);
    return {
      id,
      tail: JSON.stringify(forMs > 0 ? [id, posting!.value] : [id]).slice(1),
      forMs,
      keptMs: Math.max(1, lost ? lost.keptUntil - now : posting ? forMs : TAKEN_DOWN_MS),
      kind: lost ? 'lost' : isLate ? 'late' : 'fresh',
      ageMs: now - postedAt,
      after: this.known.get(id)?.madeAt ?? 0,
      madeAt: lost && String(lost.madeAt),
    };
  }

  /** Reads what is new. After a lost connection or a flush, it reads all and looks for what is missing. */
  private async read(): Promise<void> {
    const { cuts } = this.keys;
    const head = await this.keys.head();
    const wasCut = cuts !== this.cuts;
    const isWhole = wasCut || head.epoch !== this.epoch || head.serial < this.serial;
    if (!isWhole && head.serial === this.serial) return;

    const missing = new Map(isWhole ? this.known : []);
    let serial = isWhole ? 0 : this.serial;
    for (let isLast = head.epoch === ''; !isLast;) {
      const askedAt = this.clock.now();
      const page = await this.keys.read(serial, PAGE);
      if (page.epoch !== head.epoch || this.keys.cuts !== cuts) return;
      for (const entry of page.entries.flatMap(
        (text) => readEntry(text, askedAt - page.now) ?? [],
      )) {
        const { id, madeAt } = entry;
        const knownAt = this.known.get(id)?.madeAt ?? 0;
        if (wasCut && madeAt < knownAt) continue;
        missing.delete(id);
        if (madeAt === knownAt) continue;
        this.remember(entry);
        this.show(id, entry);
      }
      isLast = page.entries.length < PAGE;
      serial = isLast ? page.serial : page.lastSerial;
    }

    const now = this.clock.now();
    for (const [id, lost] of missing) {
      if (this.unsent.has(id)) continue;
      if (wasCut && lost.keptUntil > now) {
        this.unsent.set(id, { posting: lost.posting, postedAt: now, lost });
      } else {
        this.known.delete(id);
        this.show(id, undefined);
      }
    }
    [this.epoch, this.serial, this.cuts] = [head.epoch, serial, cuts];
  }

  private remember(entry: BoardEntry): void {
    this.known.delete(entry.id);
    this.known.set(entry.id, entry);
  }

  /** A change of this process's that is on its way stays in force. */
  private show(id: string, entry: BoardEntry | undefined): void {
    if (!this.unsent.has(id)) this.set(id, entry?.posting);
  }
}
