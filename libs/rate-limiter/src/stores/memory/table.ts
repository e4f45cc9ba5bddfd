import type { Algorithm } from '../../limits/algorithm.js';
import { algorithms } from '../../limits/algorithms/index.js';
import type { Limit } from '../../limits/limit.js';
import { Shard } from './shard.js';

/** The usage of one limit, or the blocks, for all keys of a scope. */
export class Table {
  readonly algorithm: Algorithm;
  /** Whether its times are wall-clock times. */
  readonly calendar: boolean;
  readonly shards: (Shard | undefined)[];
  private readonly fields: number;

  /** `shardCount` is a power of two. */
  constructor(
    readonly limit: Pick<Limit, 'id' | 'algorithm' | 'segments' | 'calendar'>,
    shardCount: number,
  ) {
    this.algorithm = algorithms[limit.algorithm];
    this.calendar = limit.calendar;
    this.fields = this.algorithm.fields + limit.segments;
    this.shards = Array.from({ length: shardCount }, () => undefined);
  }

  /** The shard for a key, with its cursor on the key's row. */
  seek(key: string): Shard {
    const index = spread(key) & (this.shards.length - 1);
    this.shards[index] ??= new Shard(this.fields, this.limit.algorithm === 'slidingLog');
    return this.shards[index].seek(key);
  }
}

/** A cheap hash of four characters. An uneven spread costs only time, when a big shard grows. */
function spread(key: string): number {
  const { length } = key;
  if (length < 4) return 0;
  const middle = key.charCodeAt(length >> 2) * 5 + key.charCodeAt(length - 4) * 3;
  return middle + key.charCodeAt(length - 2) * 10 + key.charCodeAt(length - 1);
}
