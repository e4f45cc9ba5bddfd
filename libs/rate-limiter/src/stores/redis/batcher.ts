import { detached } from '../../engine/clock.js';
import { Batch } from './batch.js';
import type { Operand, OperationName } from './operation.js';
import type { RedisAnswer } from './reply.js';
import { ANY_SLOT, type Slots } from './slots.js';

/**
 * Gathers the operations of one turn of the event loop into batches, in order. A batch leaves at the end
 * of the turn, or as soon as it is full. On a Cluster each slot has its own, as no script spans slots.
 */
export class Batcher {
  /** Whether a batch keeps to one slot. That is always safe, so it holds until the server has said otherwise. */
  keepsToSlots = true;
  /** Replaced at each flush and not cleared, for the reason that `removeFrom` gives. */
  private open = new Map<number, Batch>();
  private readonly flushSoon = () => setImmediate(() => this.flush());

  constructor(
    private readonly slots: Slots,
    private readonly send: (batches: readonly Batch[]) => void,
  ) {}

  add(name: OperationName, operands: readonly Operand[]): Promise<RedisAnswer[]> {
    if (this.open.size === 0) detached(this.flushSoon);
    const slot = this.keepsToSlots ? this.slots.of(operands[0]!.key) : ANY_SLOT;
    let batch = this.open.get(slot);
    if (!batch || batch.isFull) this.open.set(slot, (batch = new Batch(slot)));
    const answers = batch.add(name, operands);
    if (batch.isFull) this.send([batch]);
    return answers;
  }

  /** Sends the batches that are still being gathered. */
  flush(): void {
    const batches = [...this.open.values()].filter((it) => it.operations.length > 0 && !it.isFull);
    this.open = new Map();
    if (batches.length > 0) this.send(batches);
  }
}
