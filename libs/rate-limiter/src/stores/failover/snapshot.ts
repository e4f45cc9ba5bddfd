// A snapshot is the store's latest answer about one key, kept in case the store goes down. It has three things.
//
// - The key's whole Redis record, as bytes that are decoded only in an outage.
// - The last reading of each limit. That is all there is to go by for a sliding log, whose entries are
//   outside the record, and for a custom store, which has no record.
// - This process's share of the key's traffic. If usage rose by 4 between two answers and our own call
//   cost 1, other processes used 3.
import { decode } from '@msgpack/msgpack';
import {
  MAX_SHAPES,
  type Claim,
  type Owner,
  type Reading,
  type Scope,
} from '../../engine/store.js';
import { timedAlgorithmOf } from '../../limits/algorithms/index.js';
import type { Limit } from '../../limits/limit.js';
import { KeyBlock } from './key-block.js';
import type { TableRow } from './key-table.js';
import type { Remembered, StoredRecord, Use } from './recoverable-store.js';
import type { Rejections } from './rejection-cache.js';

/** The share forgets older use over about a minute, or over about 16 answers if those take longer. */
const RECENT_MS = 60_000;
const RECENT_ANSWERS = 16;
const LEAST_SHARE = 0.001;

/** Entries of a record that would be wrong if put back later: queue positions, a log's bookmarks, recovery notes. */
const PASSING_ENTRY = /^(wait|mark|late|restored):/;

/** Where a record's `lifted` entry has the time of the key's last reset. */
const RESET_AT = 2;

/** The last reading of one limit. */
export class LastReading {
  used = 0;
  resetMs = 0;
  /** How many of a concurrency limit's permits other processes held. */
  heldByOthers = 0;
  takenAt = -Infinity;

  constructor(public limit: Limit) {}

  /** When all that was in use has come back, at the latest. */
  get emptyAt(): number {
    const { limit, used, resetMs, takenAt } = this;
    return takenAt + (used && timedAlgorithmOf(limit).timeToExpiry(limit, used, resetMs));
  }

  /** How much of `used` is still in use at a time. Undefined if a sliding limit has freed an unknown amount by then. */
  usedAt(time: number): number | undefined {
    if (time < this.takenAt + this.resetMs) return this.used;
    const leftMs = this.emptyAt - time;
    return leftMs > 0 ? timedAlgorithmOf(this.limit).draining?.(this.limit, this.used, leftMs) : 0;
  }
}

/** What this process knows of one key from the store's answers. Its times are this process's. */
export class Snapshot extends KeyBlock implements TableRow {
  position = 0;
  takenAt = 0;
  readings: LastReading[] = [];
  /** Until then, some limit has no room for another call. */
  spentUntil = 0;
  /** Whether the snapshot has been put back since the store last came back empty. */
  isRestored = false;
  rejections: Rejections | undefined = undefined;
  private limits: readonly Limit[] = [];
  private calendars: Claim['calendars'] = undefined;
  private bytes: string | undefined = undefined;
  private stamp = 0;
  /** How far the store's clock is ahead of this process's. */
  clockOffset: number | undefined = undefined;
  private ownUse = 0;
  private othersUse = 0;
  private lastAmount = 1;

  constructor(
    readonly scope: Scope,
    readonly key: string,
  ) {
    super();
  }

  /**
   * This process's share of the key's recent use: 0.25 with 30 used here and 90 elsewhere. Our own use
   * counts as at least one call, so that a process that has served nothing lately still gets a share.
   */
  get share(): number {
    const own = Math.max(this.ownUse, this.lastAmount);
    return Math.max(LEAST_SHARE, own / (own + this.othersUse));
  }

  /** Notes an answer about the key. Only Redis's have a record. */
  update(record: StoredRecord | undefined, askedAt: number): void {
    this.takenAt = askedAt;
    if (this.rejections) this.rejections.cached = undefined;
    if (!record) return;
    this.bytes = record.bytes;
    this.stamp = record.answered.stamp;
    this.clockOffset = record.answered.time - askedAt;
  }

  override reset(): void {
    super.reset();
    this.spentUntil = 0;
    for (const reading of this.readings) if (!reading.limit.held) reading.used = 0;
  }

  /** Makes `readings` start with a claim's limits. Those of the key's other limits follow, while they are in use. */
  setLimits({ limits, calendars }: Claim): void {
    this.calendars = calendars;
    if (limits === this.limits) return;
    this.limits = limits;
    const own = limits.map((limit) =>
      Object.assign(this.readingOf(limit) ?? new LastReading(limit), { limit }),
    );
    const isKept = (other: LastReading) =>
      !own.includes(other) && !other.limit.held && other.emptyAt > this.takenAt;
    this.readings = [...own, ...this.readings.filter(isKept).slice(0, MAX_SHAPES)];
  }

  readingOf({ id }: Limit): LastReading | undefined {
    return this.readings.find(({ limit }) => limit.id === id);
  }

  /**
   * Updates the share from a new reading, before that replaces the last. Only use between two of our own
   * readings counts. What came before the first may be that of a process that a deploy has replaced.
   */
  updateShare(last: LastReading, { used }: Reading, own: number, askedAt: number): void {
    const before = last.limit.held
      ? 0
      : last.takenAt > -Infinity
        ? last.usedAt(askedAt)
        : undefined;
    if (before === undefined) return;
    const [mine, others] = [Math.max(0, own), Math.max(0, used - own - before)];
    // Only newer use takes the place of older, so a key that is idle keeps its share.
    if (mine + others === 0) return;
    const kept = 1 - Math.min(Math.max(0, askedAt - last.takenAt) / RECENT_MS, 1 / RECENT_ANSWERS);
    this.ownUse = this.ownUse * kept + mine;
    this.othersUse = this.othersUse * kept + others;
    if (mine > 0 && !last.limit.held) this.lastAmount = mine;
  }

  /** Gives the snapshot in the store's time, which is `clockOffset` ahead of this process's. */
  decode(clockOffset: number): Remembered {
    const { scope, key, calendars, bytes, stamp } = this;
    const limits = this.readings.map(({ limit }) => limit);
    const [block, pause] = [[this.blockedUntil + clockOffset], [this.pausedUntil + clockOffset]];
    const entries = bytes === undefined ? { block, pause } : entriesOf(bytes);
    const uses = this.readings.map((reading) => this.usesOf(reading, entries, clockOffset));
    return {
      stamp,
      entries,
      uses,
      claim: claimOn({ scope, key, limits, calendars }, -1, 0, 'none'),
    };
  }

  /**
   * Estimates the usage of a limit that the record doesn't describe. A reading tells only when the first permit
   * returns, so in the caller's favour all return then. The exception is a log's newest use, whose time is in
   * the record: of calls at 12:00, 12:20 and 12:40 on an hourly log, two return at 13:00 and one at 13:40.
   */
  private usesOf(reading: LastReading, entries: Remembered['entries'], clockOffset: number): Use[] {
    const { limit, used, takenAt, resetMs } = reading;
    if (limit.held) return [];
    const algorithm = timedAlgorithmOf(limit);
    const returnsAt = (algorithm.draining ? reading.emptyAt : takenAt + resetMs) + clockOffset;
    if (this.bytes === undefined) return used > 0 ? [[used, returnsAt]] : [];
    const newest = algorithm.logged && entries[limit.id]?.[0];
    if (!newest) return [];
    // A log's entry means nothing without its ledger, which these uses stand for.
    delete entries[limit.id];
    // The record may be newer than the reading. If the record shows a reset since, the reading is void.
    if ((entries.lifted?.[RESET_AT] ?? 0) > takenAt + clockOffset) return [];
    const older: Use = [used - 1, Math.min(returnsAt, newest)];
    return [older, [Math.min(used, 1), newest] as Use].filter(([amount]) => amount > 0);
  }
}

function entriesOf(bytes: string): Remembered['entries'] {
  const record = bytes ? (decode(Buffer.from(bytes, 'latin1')) as Remembered['entries']) : {};
  return Object.fromEntries(Object.entries(record).filter(([name]) => !PASSING_ENTRY.test(name)));
}

/** A claim for an amount of just one limit, or with an `at` of -1 of none. It starts no block and has no queue. */
export function claimOn(
  { scope, key, limits, calendars }: Owner & Pick<Claim, 'limits' | 'calendars'>,
  at: number,
  amount: number,
  pending: Claim['pending'],
): Claim {
  const amounts = limits.map((_, index) => (index === at ? amount : null));
  const terms = { maxDelayMs: 0, shadow: false, blockMs: 0, place: undefined };
  return { scope, key, limits, amounts, calendars, pending, ...terms };
}
