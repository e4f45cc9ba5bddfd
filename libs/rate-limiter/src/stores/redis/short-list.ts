/**
 * A list whose members come and go within milliseconds. A `Set` would do, but each of its outgrown tables
 * points to the next. That keeps every past member alive until a full garbage collection.
 */
export class ShortList<T> {
  private readonly members: T[] = [];

  get size(): number {
    return this.members.length;
  }

  /** A copy, oldest first. */
  get all(): T[] {
    return this.members.slice();
  }

  add(member: T): void {
    this.members.push(member);
  }

  has(member: T): boolean {
    return this.members.includes(member);
  }

  /** Says whether the member was there. */
  delete(member: T): boolean {
    const at = this.members.indexOf(member);
    if (at >= 0) this.members.splice(at, 1);
    return at >= 0;
  }
}
