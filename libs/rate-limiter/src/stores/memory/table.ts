import { hashOf } from './key-index.js';
import { Shard, type Host } from './shard.js';

/** Rows of one width, spread over shards by their key's hash. */
export class Table {
  readonly shards: (Shard | undefined)[];

  constructor(
    private readonly host: Host,
    readonly width: number,
  ) {
    this.shards = Array.from({ length: host.shardCount }, () => undefined);
  }

  get isEmpty(): boolean {
    return this.shards.every((shard) => !shard?.size);
  }

  /** The shard with the key's row, with its cursor on that row. */
  find(key: string): Shard | undefined {
    const hash = hashOf(key);
    const shard = this.shards[this.shardFor(hash)];
    return shard?.seek(key, hash) ? shard : undefined;
  }

  insert(key: string, layout: string, counts: number): Shard {
    const hash = hashOf(key);
    const shard = (this.shards[this.shardFor(hash)] ??= new Shard(this.host, this.width));
    shard.insert(key, hash, layout, counts);
    return shard;
  }

  /** Uses the hash's high bits, because the shard's index uses the low ones. */
  private shardFor(hash: number): number {
    return (hash >>> 26) & (this.shards.length - 1);
  }
}
