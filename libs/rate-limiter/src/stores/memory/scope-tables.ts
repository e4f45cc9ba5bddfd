import type { Limit } from '../../limits/limit.js';
import { Table, type TableHost } from './table.js';

const BLOCKS = { algorithm: 'fixedWindow', segments: 0, calendar: false } as const;

/** The tables of one scope: one for each limit it has met, and one for its blocks. */
export class ScopeTables {
  blocks: Table | undefined;
  private readonly byLimit = new Map<string, Table>();
  // Most policies bring the same list of limits to every call.
  private lastLimits: readonly Limit[] | undefined;
  private lastTables: Table[] = [];

  constructor(
    private readonly host: TableHost,
    readonly id: string,
  ) {}

  of(limits: readonly Limit[]): Table[] {
    if (limits !== this.lastLimits) {
      this.lastLimits = limits;
      this.lastTables = limits.map((limit) => {
        if (!this.byLimit.has(limit.id)) this.byLimit.set(limit.id, new Table(this.host, limit));
        return this.byLimit.get(limit.id)!;
      });
    }
    return this.lastTables;
  }

  ofBlocks(): Table {
    return (this.blocks ??= new Table(this.host, BLOCKS));
  }

  all(): Table[] {
    return [...this.byLimit.values(), ...(this.blocks ? [this.blocks] : [])];
  }

  dropEmpty(): void {
    const isEmpty = (table: Table) => table.shards.every((shard) => !shard?.size);
    if (this.blocks && isEmpty(this.blocks)) this.blocks = undefined;
    for (const [id, table] of this.byLimit) if (isEmpty(table)) this.byLimit.delete(id);
    this.lastLimits = undefined;
  }
}
