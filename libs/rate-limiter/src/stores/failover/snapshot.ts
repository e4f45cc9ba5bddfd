// A snapshot is the store's last word on one key. From Redis it has the key's whole record, as bytes that
// are decoded only in an outage. A sliding log keeps its entries outside the record, and a custom store
// has no record at all, so the last reading of each limit is kept too.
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

/** Use counts as recent for about this long, and for about so many answers at least. */
const RECENT_MS = 60_000;
const RECENT_ANSWERS = 16;
const LEAST_SHARE = 0.001;

/** The entries of a record that describe a moment, and must not outlive it: queue positions and notes. */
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

  /** How much of `used` is still in use at a time. Undefined if a sliding limit has let go an unknown part. */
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
  /** Whether it has been put back since the store last came back empty. */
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

  /** Decodes the snapshot. `clockOffset` stands in for that of a store which has never told its time. */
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
   * A reading tells only when the first permit returns. In the caller's favour, all are taken to return
   * then, but for a log's newest, whose time the record has.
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
    // A block or another limit's answer brings a newer record, but no newer reading.
    if ((entries.lifted?.[RESET_AT] ?? 0) > takenAt + clockOffset) return [];
    const older: Use = [used - 1, Math.min(returnsAt, newest)];
    return [older, [Math.min(used, 1), newest] as Use].filter(([amount]) => amount > 0);
  }
}

function entriesOf(bytes: string): Remembered['entries'] {
  const record = bytes ? (decode(Buffer.from(bytes, 'latin1')) as Remembered['entries']) : {};
  return Object.fromEntries(Object.entries(record).filter(([name]) => !PASSING_ENTRY.test(name)));
}

/** A claim that takes an amount from one of another claim's limits, and may start nothing. */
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
