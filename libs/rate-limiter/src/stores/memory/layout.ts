import type { TimedAlgorithm } from '../../limits/algorithm.js';
import { algorithms } from '../../limits/algorithms/index.js';
import type { Limit } from '../../limits/limit.js';
import { oncePer } from '../../options/recent.js';

/** How many cells a row has before its first column. `shard.ts` shows what they hold. */
export const HEADER = 2;

/** Where one limit's usage lies in a row. */
export interface Column {
  readonly id: string;
  readonly algorithm: TimedAlgorithm;
  readonly offset: number;
  readonly width: number;
  /** The column's place among those of its row, from 0. */
  readonly index: number;
  /** Whether the column's times are wall-clock times, as a calendar window's are. */
  readonly calendar: boolean;
}

/** Reads a limit's id, such as `s60000x6` or `f1moa`: its algorithm's code, its segments, and `a` for a calendar. */
const SHAPE = /^(?:@[^.]*\.)?([a-z])\d+(?:mo)?(?:x(\d+))?(a)?/;
const byCode = new Map(
  Object.values(algorithms).map((each) => [each.code, each as TimedAlgorithm]),
);

/**
 * The limits that a row holds, in order. A row keeps only the layout's `text`, which lists the limits'
 * ids, and all else follows from that. So if a `limits` function gives each key a limit with a name of
 * its own, that costs each key one short string and no object.
 */
export class Layout {
  readonly text: string;
  readonly columns: Column[] = [];
  readonly width: number;

  constructor(ids: readonly string[]) {
    let offset = HEADER;
    for (const [index, id] of ids.entries()) {
      const [, code, segments = 0, calendar] = SHAPE.exec(id)!;
      const algorithm = byCode.get(code!)!;
      const width = 1 + algorithm.fields + Number(segments);
      this.columns.push({ id, algorithm, offset, width, index, calendar: calendar !== undefined });
      offset += width;
    }
    this.text = [...ids, ''].join();
    // Each width needs a table, so widths are rounded up to one of eight for each doubling: 33 becomes 36.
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

/** The layout of a new row for a claim's limits, and each limit's column. A concurrency limit has none. */
export interface Placement {
  readonly layout: Layout;
  readonly columns: readonly (Column | undefined)[];
}

export const placementOf = oncePer((limits: readonly Limit[]): Placement => {
  const layout = new Layout(limits.filter(({ held }) => !held).map(({ id }) => id));
  return { layout, columns: limits.map(({ id }) => layout.find(id)) };
});
