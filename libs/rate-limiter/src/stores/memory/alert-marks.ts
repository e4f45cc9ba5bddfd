import { hashOf } from './key-index.js';
import { HEADER } from './layout.js';
import { Tier } from './shard.js';
import { keepUntil, Table, type TableHost } from './table.js';

const MARK = { offset: HEADER, log: -1 };

/** One window of one key. A reset gives its row a new `serial`. */
export interface MarkedWindow {
  readonly name: string;
  readonly serial: number;
  readonly endsAt: number;
  readonly endsInMs: number;
}

/** The highest alert that each open window of one scope has had. */
export class AlertMarks {
  readonly table: Table;

  constructor(private readonly host: TableHost) {
    this.table = new Table(host, HEADER + 3);
  }

  /** Gives the mark that the window had before. */
  raise({ name, serial, endsAt, endsInMs }: MarkedWindow, mark: number, now: number): number {
    const hash = hashOf(name);
    const found = this.table.find(name, hash)?.enter(MARK);
    const before = found?.expiresAt === endsAt && found.since === serial ? found.used : 0;
    if (mark <= before) return before;
    const row = found ?? this.table.insert(name, hash, '', 1).enter(MARK);
    Object.assign(row, { expiresAt: endsAt, since: serial, used: mark, tier: Tier.blocked });
    keepUntil(this.host, row, now + endsInMs, now);
    return before;
  }
}
