// Keeps calls from passing waiters. A call that has to let one go first is only read from the store,
// not charged. One that was charged while a waiter joined ahead of it is refused afterwards.

import { untimed } from '../admission/refusal.js';
import type { Ranking, Stage } from '../admission/stage.js';
import type { Ticket } from '../admission/ticket.js';
import type { Clock } from '../clock.js';
import { idOf, type Place } from '../store.js';
import type { Position } from './wait-order.js';
import { hasFleetOrder, type WaitQueue } from './wait-queue.js';
import { positionOf, type Waiter } from './waiter.js';

export class Precedence implements Ranking {
  /** The place of nearly all new calls. It is one object, so that a store can batch their claims. */
  private readonly newcomer: Place;

  constructor(
    private readonly queues: ReadonlyMap<string, WaitQueue>,
    private readonly waiters: ReadonlyMap<Stage, Waiter>,
    private readonly clock: Clock,
    private readonly process: string,
  ) {
    this.newcomer = { process, priority: 0, waitedMs: undefined };
  }

  queueOf({ queue, demand }: Ticket): WaitQueue | undefined {
    return queue && this.queues.size > 0 ? this.queues.get(idOf(demand)) : undefined;
  }

  placeOf(stage: Stage, ticket: Ticket): Place | undefined {
    if (!hasFleetOrder(ticket.queue!) || !this.mustKeepOrder(stage, ticket)) return undefined;
    const { priority } = ticket.demand;
    const waiter = this.waiters.get(stage);
    const entry = waiter?.entryOf(ticket);
    const queue = this.queueOf(ticket);
    const since = entry && queue ? queue.sinceFor(entry) : (entry ?? waiter?.atFront)?.since;
    if (since === undefined) return priority === 0 ? this.newcomer : { ...this.newcomer, priority };
    return { process: this.process, priority, waitedMs: this.clock.now() - since };
  }

  /** Whether the stage may not be charged. `hasPeeked` if its readings are from this very moment. */
  holdsBack(stage: Stage, hasPeeked: boolean): boolean {
    if (this.queues.size === 0) return false;
    return stage.tickets.some((ticket) => {
      const queue = this.mustKeepOrder(stage, ticket) && this.queueOf(ticket);
      if (!queue) return false;
      if (queue.reserved.size > 0 && (!hasPeeked || needsReserved(queue, ticket))) return true;
      return (
        !this.isAskedByQueue(stage, ticket) &&
        queue.holdsBack(this.positionIn(stage, ticket), ticket)
      );
    });
  }

  /**
   * Refuses a stage that the store has answered, if it would pass a waiter. True if it has to ask
   * again instead, because those who held it back are no longer in its way.
   */
  keepOrder(stage: Stage, wasHeldBack: boolean): boolean {
    const fits = !stage.refused;
    if (fits && wasHeldBack && !this.holdsBack(stage, true)) return true;
    if (this.queues.size === 0) return false;
    const isCharged = fits && !wasHeldBack;
    for (const ticket of stage.asked) {
      const queue = this.queueOf(ticket);
      if (!queue || ticket.blockedMs > 0 || ticket.demand.shadow) continue;
      const isBehind = isCharged
        ? this.hasPassed(queue, stage, ticket)
        : this.isBehind(queue, stage, ticket);
      if (isBehind) {
        ticket.isBehind = true;
        ticket.refusal ??= untimed('limit', limitThatRefuses(queue));
      }
      const { refusal } = ticket;
      if (refusal && hasOtherWaiters(queue, stage) && ticket.mayWait) {
        ticket.refusal = { ...refusal, isContested: true };
      }
    }
    stage.findRefused();
    if (!isCharged || !stage.refused) return false;
    // The waiters are asking anew, as after a change of limits, and may be gone in a moment.
    // A call that can't wait for them tries once more.
    const mayRetry = !stage.mode.mayWait && !stage.hasRetried && !this.holdsBack(stage, false);
    stage.undo();
    stage.hasRetried ||= mayRetry;
    return mayRetry;
  }

  private hasPassed(queue: WaitQueue, stage: Stage, ticket: Ticket): boolean {
    // A round keeps the order in which it was asked, whoever has joined since.
    if (this.isAskedByQueue(stage, ticket) && !queue.hasRefusal) return false;
    return ticket.place !== undefined && queue.isPassedBy(this.positionIn(stage, ticket), stage);
  }

  private isBehind(queue: WaitQueue, stage: Stage, ticket: Ticket): boolean {
    if (!this.mustKeepOrder(stage, ticket)) return false;
    const isElsewhere = this.waiters.has(stage) && !this.isAskedByQueue(stage, ticket);
    if (stage.refused && !isElsewhere && this.clock.now() < queue.nextTurnAt) return true;
    return needsReserved(queue, ticket) || queue.order.isAheadOf(this.positionIn(stage, ticket));
  }

  /**
   * Whether the ticket has to mind its queue's order. It has had its turn there if room is reserved
   * for it, or if it only tops up what the middleware has charged.
   */
  private mustKeepOrder(stage: Stage, ticket: Ticket): boolean {
    if (!ticket.queue || ticket.demand.shadow || !stage.needs(ticket)) return false;
    const entry = this.waiters.get(stage)?.entryOf(ticket);
    return entry ? entry.state !== 'reserved' : !ticket.isTopUp;
  }

  private isAskedByQueue(stage: Stage, ticket: Ticket): boolean {
    return this.waiters.get(stage)?.entryOf(ticket)?.state === 'asking';
  }

  private positionIn(stage: Stage, ticket: Ticket): Position {
    const waiter = this.waiters.get(stage);
    if (!waiter) return positionOf(ticket, stage.arrival);
    return waiter.entryOf(ticket) ?? positionOf(ticket, waiter.atFront?.arrival ?? Infinity);
  }
}

/** Whether others wait in the queue, who may take the room that a retry would need. */
export function hasOtherWaiters({ order }: WaitQueue, stage: Stage): boolean {
  return order.size > (order.first?.waiter.stage === stage ? 1 : 0);
}

/**
 * Whether the ticket fits only in room that is reserved. A call of a higher priority than all of those
 * may have that room too, up to once more the limit, so it needn't wait for them to be served.
 */
function needsReserved(
  { reserved, reservedTotals }: WaitQueue,
  { demand, readings }: Ticket,
): boolean {
  if (!reserved.first) return false;
  const isHigher = demand.priority > reserved.first.priority;
  return demand.limits.all.some((limit, at) => {
    if (limit.paced) return reserved.size > (isHigher ? 1 : 0);
    const kept = Math.max(0, reservedTotals.of(limit) - (isHigher ? limit.capacity : 0));
    return (readings[at]?.used ?? 0) + kept + demand.amounts[at]! > limit.capacity;
  });
}

function limitThatRefuses({ order }: WaitQueue): string | undefined {
  return order.first?.ticket.refusal?.rejectedBy;
}
