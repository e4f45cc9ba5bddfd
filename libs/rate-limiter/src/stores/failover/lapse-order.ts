/** A member of a `LapseOrder`, which keeps its place on it. */
export interface Lapsing {
  /** When it lapses, as last looked up, and its index in the heap. */
  notedLapse: number;
  heapIndex: number;
}

/** Finds what lapses first. Times may grow unannounced, as the first one is looked up again. */
export class LapseOrder<T extends Lapsing> {
  private readonly heap: T[] = [];

  constructor(private readonly lapseOf: (member: T) => number) {}

  add(member: T): void {
    member.notedLapse = this.lapseOf(member);
    this.settle(member, this.heap.push(member) - 1);
  }

  remove(member: T): void {
    const last = this.heap.pop()!;
    if (last !== member) this.settle(last, member.heapIndex);
  }

  /** The member that lapses first, if it does so by that time. */
  first(by = Infinity): T | undefined {
    for (let top = this.heap[0]; top && top.notedLapse <= by; top = this.heap[0]) {
      const lapsesAt = this.lapseOf(top);
      if (lapsesAt <= top.notedLapse) return top;
      top.notedLapse = lapsesAt;
      this.settle(top, 0);
    }
    return undefined;
  }

  /** Moves a member up or down from an index to where it belongs. */
  private settle(member: T, at: number): void {
    const { heap } = this;
    const moveFrom = (other: number) => {
      (heap[at] = heap[other]!).heapIndex = at;
      at = other;
    };
    while (at > 0 && heap[(at - 1) >> 1]!.notedLapse > member.notedLapse) moveFrom((at - 1) >> 1);
    for (let child = 2 * at + 1; child < heap.length; child = 2 * at + 1) {
      if (child + 1 < heap.length && heap[child + 1]!.notedLapse < heap[child]!.notedLapse) child++;
      if (heap[child]!.notedLapse >= member.notedLapse) break;
      moveFrom(child);
    }
    (heap[at] = member).heapIndex = at;
  }
}
