// The order of one queue's waiters, with no timers and no store: higher priority first, within a
// priority the groups in turn, and within a group by arrival.
//
// Groups take turns by a virtual clock, which counts cost and not seconds. Each priority has its own
// clock, and each group has the time of its next turn there. Serving a call moves that time on by the
// call's cost. So after a call of 5, the group waits while a group with calls of 1 is served five
// times. A group is forgotten with its last waiter.

import { OrderedMap } from '@js-sdsl/ordered-map';

/** What decides a call's position among the waiters. */
export interface Position {
  readonly priority: number;
  readonly group: string;
  /** Unique, and higher for later calls. */
  readonly arrival: number;
  /** At least 1. */
  readonly cost: number;
}

interface Turn {
  readonly priority: number;
  time: number;
  /** Of two turns at one time, the one that was given out earlier goes first. */
  serial: number;
}

interface Group<T> extends Turn {
  /** By `keyOf`, so the front is served first and the back is evicted first. */
  readonly waiters: OrderedMap<number, T>;
  backKey: number;
}

interface Level<T> {
  readonly groups: Map<string, Group<T>>;
  /** The time and cost of the turn that was served last. */
  time: number;
  cost: number;
}

export class WaitOrder<T extends Position> {
  size = 0;
  /** The waiter to serve next. */
  first: T | undefined;
  private readonly levels = new Map<number, Level<T>>();
  private readonly byTurn = new OrderedMap<Group<T>, void>([], compareTurns);
  private readonly byEviction = new OrderedMap<Group<T>, void>([], compareForEviction);
  private serial = 0;

  constructor(private readonly isNewestFirst: boolean) {}

  /** The waiter that a full queue rejects: the last of the longest group in the lowest priority. */
  get victim(): T | undefined {
    return this.byEviction.front()?.[0].waiters.back()![1];
  }

  add(waiter: T): void {
    const { priority, cost } = waiter;
    let level = this.levels.get(priority);
    if (!level) this.levels.set(priority, (level = { groups: new Map(), time: 0, cost: 0 }));
    let group = level.groups.get(waiter.group);
    if (group) this.byEviction.eraseElementByKey(group);
    else {
      // A new group joins the end of the round. If it got the present time instead, a stream of
      // new groups would stop that time, and starve the groups that have been served before.
      const time = level.time + Math.min(level.cost, cost);
      group = { priority, time, serial: this.serial++, waiters: new OrderedMap(), backKey: 0 };
      level.groups.set(waiter.group, group);
      this.byTurn.setElement(group);
    }
    group.waiters.setElement(this.keyOf(waiter), waiter);
    this.size++;
    this.update(group);
  }

  /** Only a waiter that `isServed` uses up its group's turn. */
  remove(waiter: T, isServed: boolean): void {
    const level = this.levels.get(waiter.priority)!;
    const group = level.groups.get(waiter.group)!;
    this.byEviction.eraseElementByKey(group);
    this.byTurn.eraseElementByKey(group);
    group.waiters.eraseElementByKey(this.keyOf(waiter));
    this.size--;
    if (isServed) {
      level.time = Math.max(level.time, group.time);
      level.cost = waiter.cost;
      group.time += waiter.cost;
      group.serial = this.serial++;
    }
    if (group.waiters.empty()) level.groups.delete(waiter.group);
    else this.byTurn.setElement(group);
    if (level.groups.size === 0) this.levels.delete(waiter.priority);
    this.update(group);
  }

  /** Whether a call at this position would have to let a waiter go first. */
  isAheadOf(call: Position): boolean {
    const { first } = this;
    if (!first || first === call) return false;
    if (first.priority !== call.priority) return first.priority > call.priority;
    if (first.group !== call.group || this.levels.get(call.priority)!.groups.size > 1) return true;
    return this.keyOf(first) < this.keyOf(call);
  }

  /** The waiters in the order in which they would be served. Nothing may change meanwhile. */
  *[Symbol.iterator](): Generator<T> {
    type LaterTurn = Turn & { rest: Iterator<[number, T], void> };
    const laterTurns = new OrderedMap<LaterTurn, void>([], compareTurns);
    const groups = this.byTurn[Symbol.iterator]();
    let group = groups.next().value?.[0];
    for (let { serial } = this; group || !laterTurns.empty(); serial++) {
      let turn = laterTurns.front()?.[0];
      if (group && (!turn || compareTurns(group, turn) < 0)) {
        turn = { ...group, rest: group.waiters[Symbol.iterator]() };
        group = groups.next().value?.[0];
      } else laterTurns.eraseElementByKey(turn!);
      const waiter = turn!.rest.next().value?.[1];
      if (!waiter) continue;
      yield waiter;
      laterTurns.setElement({ ...turn!, time: turn!.time + waiter.cost, serial });
    }
  }

  private update(group: Group<T>): void {
    if (!group.waiters.empty()) {
      group.backKey = group.waiters.back()![0];
      this.byEviction.setElement(group);
    }
    this.first = this.byTurn.front()?.[0].waiters.front()![1];
  }

  private keyOf({ arrival }: Position): number {
    return this.isNewestFirst ? -arrival : arrival;
  }
}

function compareTurns(one: Turn, other: Turn): number {
  return other.priority - one.priority || one.time - other.time || one.serial - other.serial;
}

function compareForEviction(one: Group<unknown>, other: Group<unknown>): number {
  const longer = other.waiters.size() - one.waiters.size();
  return one.priority - other.priority || longer || other.backKey - one.backKey;
}
