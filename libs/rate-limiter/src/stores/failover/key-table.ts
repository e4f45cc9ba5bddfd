import type { Owner } from '../../engine/store.js';

/** How many keys are compared to find one to drop. */
const SAMPLE = 32;

/** A member of a `KeyTable`. `position` is its index in `rows`, so that removing it needs no search. */
export interface TableRow extends Owner {
  position: number;
}

/** One row for each key. Like Redis's own eviction, it finds a row to drop by comparing a few. */
export class KeyTable<Row extends TableRow> {
  readonly rows: Row[] = [];
  private readonly byScope = new Map<string, Map<string, Row>>();
  private hand = 0;

  find({ scope, key }: Owner): Row | undefined {
    return this.byScope.get(scope.id)?.get(key);
  }

  add(row: Row): Row {
    const { id } = row.scope;
    this.byScope.set(id, (this.byScope.get(id) ?? new Map<string, Row>()).set(row.key, row));
    row.position = this.rows.push(row) - 1;
    return row;
  }

  remove(row: Row): void {
    this.byScope.get(row.scope.id)!.delete(row.key);
    const last = this.rows.pop()!;
    if (last !== row) this.rows[(last.position = row.position)] = last;
  }

  /** The row of least worth among the next few. A hand goes round, so every row gets its turn. */
  leastOf(worthOf: (row: Row) => number): Row {
    const { rows } = this;
    const next = () => rows[(this.hand = (this.hand + 1) % rows.length)]!;
    const sample = Array.from({ length: SAMPLE }, next);
    return sample.reduce((least, row) => (worthOf(row) < worthOf(least) ? row : least));
  }
}
