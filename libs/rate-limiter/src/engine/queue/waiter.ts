import type { AsyncResource } from 'node:async_hooks';
import type { LimitSet } from '../../limits/limit-set.js';
import type { Caller } from '../admission/caller.js';
import { nextArrival, type Stage, type Step } from '../admission/stage.js';
import type { Ticket } from '../admission/ticket.js';
import type { Demand } from '../policy/applied-policy.js';
import { idOf } from '../store.js';
import type { Position } from './wait-order.js';

/**
 * - `waiting`: in the queue's order.
 * - `asking`: likewise, and the store's answer for it is on its way.
 * - `booked`: charged, and starts at a leaky bucket's turn in a few milliseconds.
 * - `keepingRoom`: waits in another queue, while this one keeps room for it.
 * - `out`: not in the queue, but it keeps its position in case it comes back.
 */
export type EntryState = 'waiting' | 'asking' | 'booked' | 'keepingRoom' | 'out';

/** A waiter as the queue of one of its tickets knows it. */
export interface QueueEntry extends Position {
  readonly waiter: Waiter;
  readonly ticket: Ticket;
  readonly queueId: string;
  /** When it first joined this queue. */
  readonly since: number;
  state: EntryState;
  /** How often it has joined this queue. */
  visits: number;
  /** The demand that the queue's totals include. */
  counted?: Demand;
  /** The latest limits of another call that made it look its own up again. */
  comparedWith?: LimitSet;
  /** When its limits were last looked up. */
  lookedUpAt: number;
  /** The queue doesn't ask the store for this entry before this time, as its limits are being looked up. */
  lookUpDeadline: number;
}

/** A stage from its first wait to its answer. It waits in one queue at a time. */
export class Waiter {
  /** As it was when the wait began. A request that is answered meanwhile has left. */
  readonly caller: Caller;
  /** The waiter's entry in each queue that it has been in, so that it keeps its position if it returns. */
  readonly entries: QueueEntry[] = [];
  /** The entry that it waits at. */
  current: QueueEntry | undefined = undefined;
  /** When it first came to the front of a queue. */
  atFront: { arrival: number; since: number } | undefined = undefined;
  /** Set by the first queue with a `maxWait` that it joins. */
  deadline = Infinity;
  /** When the turn that it has booked comes. */
  startsAt = 0;
  /** Cancels the timer of its deadline, or of that turn. */
  cancelTimer: (() => void) | undefined = undefined;
  /** Ends the wait with a step. Undefined while the stage isn't waiting. */
  resume: ((step: Step) => void) | undefined = undefined;

  /** The call's async context, if anybody has to be told of the wait in it. */
  context: AsyncResource | undefined = undefined;

  constructor(readonly stage: Stage) {
    this.caller = stage.holder.caller;
  }

  noteFront(now: number): void {
    this.atFront ??= { arrival: nextArrival(), since: now };
  }

  entryOf(ticket: Ticket): QueueEntry | undefined {
    return this.entries.find((entry) => entry.ticket === ticket);
  }

  /**
   * A call that comes from another queue counts as having arrived when it got to the front there.
   * With its first arrival, all of a tenant's old backlog would pass the others in a shared queue.
   */
  entryFor(ticket: Ticket, now: number): QueueEntry {
    let entry = this.entryOf(ticket);
    if (entry) return entry;
    const first = this.entries.length === 0 ? this.stage.arrival : nextArrival();
    const { arrival, since } = this.atFront ?? { arrival: first, since: now };
    const known = { waiter: this, ticket, queueId: idOf(ticket.demand), since };
    entry = {
      ...positionOf(ticket, arrival),
      ...known,
      state: 'out',
      visits: 0,
      lookedUpAt: now,
      lookUpDeadline: 0,
    };
    this.entries.push(entry);
    return entry;
  }

  /**
   * Whether another policy keeps room for the call while it waits at `current`. The caller's own key
   * does so beside a shared queue, so that a tenant with 5 permits has 5 calls at most in there.
   * Other policies do once the call has had to come back, as it might else never find both free.
   */
  keepsRoomFor(ticket: Ticket): boolean {
    const { ticket: awaited, visits } = this.current!;
    if (!ticket.queue || ticket.refusal || ticket.demand.shadow) return false;
    if (!this.stage.needs(ticket)) return false;
    if (ticket.hasSharedKey !== awaited.hasSharedKey) return awaited.hasSharedKey;
    // All calls reserve in one order of policies, so no two of them can wait for each other.
    const lead = Number(ticket.needsTurn) - Number(awaited.needsTurn);
    return visits > 1 && (lead === 0 ? ticket.policy.name < awaited.policy.name : lead > 0);
  }
}

export function positionOf({ demand }: Ticket, arrival: number): Position {
  const { priority, group, cost, amounts } = demand;
  const turns = typeof cost === 'number' ? cost : Math.max(...amounts);
  return { priority, group, arrival, cost: Math.max(1, turns) };
}
