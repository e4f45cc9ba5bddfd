import { detached } from '../../engine/clock.js';
import { Batch } from './batch.js';
import type { Operand, OperationName } from './operation.js';
import type { RedisAnswer } from './reply.js';
import { ANY_SLOT, type Slots } from './slots.js';

/** Gathers the operations of one turn of the event loop into batches, in order. */
export class Batcher {
  /** Whether a batch keeps to one slot. That is always safe, so it holds until the server has said. */
  private isBySlot = true;
  /** Replaced at each flush, for the reason that `ShortList` gives. */
  private open = new Map<number, Batch>();
  private isScheduled = false;
  private readonly flushSoon = () => setImmediate(() => this.flush());

  constructor(
    private readonly slots: Slots,
    private readonly send: (batches: readonly Batch[]) => void,
  ) {}

  get keepsToSlots(): boolean {
    return this.isBySlot;
  }

  set keepsToSlots(isBySlot: boolean) {
    if (isBySlot !== this.isBySlot) this.flush();
    this.isBySlot = isBySlot;
  }

  add(name: OperationName, operands: readonly Operand[]): Promise<RedisAnswer[]> {
    const slot = this.isBySlot ? this.slots.of(operands[0]!.key) : ANY_SLOT;
    let batch = this.open.get(slot);
    if (!batch || batch.isFull) this.open.set(slot, (batch = new Batch(slot)));
    const answers = batch.add(name, operands);
    if (batch.isFull) {
      this.send([batch]);
    }
    if (!this.isScheduled) {
      this.isScheduled = true;
      detached(this.flushSoon);
    }
    return answers;
  }

  /** Sends what is open. */
  flush(): void {
    this.isScheduled = false;
    const batches = [...this.open.values()].filter(
      (batch) => batch.operations.length > 0 && !batch.isFull,
    );
    this.open = new Map();
    if (batches.length > 0) this.send(batches);
  }
}
