import type { TimedAlgorithm } from '../../limits/algorithm.js';
import { algorithms } from '../../limits/algorithms/index.js';
import type { Limit } from '../../limits/limit.js';

/** The cells that every row starts with: when it expires, and its marks. */
export const HEADER = 2;

/** Where one limit's usage lies in a row. */
export interface Column {
  readonly id: string;
  readonly algorithm: TimedAlgorithm;
  readonly offset: number;
  readonly width: number;
  /** Its place among the row's logs, if it has one. */
  readonly log: number;
  /** Whether its times are wall-clock times. */
  readonly calendar: boolean;
}

const SHAPE = /^(?:@[^.]*\.)?([a-z])\d+(?:mo)?(?:x(\d+))?(a)?/;
const byCode = new Map(
  Object.values(algorithms).map((each) => [each.code, each as TimedAlgorithm]),
);

/**
 * The limits that a row holds, in order. A row keeps only the `text`, their ids, from which all
 * else follows. So a limit with a name of its own for each key costs that key one short string.
 */
export class Layout {
  readonly text: string;
  readonly columns: Column[] = [];
  readonly width: number;

  constructor(ids: readonly string[]) {
    let offset = HEADER;
    let logs = 0;
    for (const id of ids) {
      const [, code, segments = 0, calendar] = SHAPE.exec(id)!;
      const algorithm = byCode.get(code!)!;
      const width = 1 + algorithm.fields + Number(segments);
      const log = algorithm.logged ? logs++ : -1;
      this.columns.push({ id, algorithm, offset, width, log, calendar: calendar !== undefined });
      offset += width;
    }
    this.text = [...ids, ''].join();
    // Few widths mean few tables, however many kinds of limit a function makes up.
    const step = 2 ** Math.max(0, Math.floor(Math.log2(offset)) - 3);
    this.width = Math.ceil(offset / step) * step;
  }

  static parse(text: string): Layout {
    return new Layout(text.split(',').slice(0, -1));
  }

  find(id: string): Column | undefined {
    return this.columns.find((column) => column.id === id);
  }
}

/** The layout of a new row for some limits, and the column of each. Concurrency has none. */
export interface Placement {
  readonly layout: Layout;
  readonly columns: readonly (Column | undefined)[];
}

const placements = new WeakMap<readonly Limit[], Placement>();

export function placementOf(limits: readonly Limit[]): Placement {
  let placement = placements.get(limits);
  if (!placement) {
    const layout = new Layout(limits.filter(({ held }) => !held).map(({ id }) => id));
    placements.set(
      limits,
      (placement = { layout, columns: limits.map(({ id }) => layout.find(id)) }),
    );
  }
  return placement;
}
