// Keeps new calls from passing waiters. A permit that comes back must go to the first waiter, and not to
// a request that happens to reach the store before the queue's next ask. `askInOrder` consults this
// class twice. Before the ask, `holdsBack` says whether the call may be charged at all. After the answer,
// `refuseIfBehind` catches a waiter that has joined meanwhile. The waiters of other processes are the
// store's business: `placeOf` gives it what it needs to rank the claim.

import { queueWaitsOut } from '../admission/may-wait.js';
import { untimed } from '../admission/refusal.js';
import type { Ranking, Stage } from '../admission/stage.js';
import type { Ticket } from '../admission/ticket.js';
import type { Clock } from '../clock.js';
import { idOf, type Claim, type Place } from '../store.js';
import type { Position } from './wait-order.js';
import { hasFleetOrder, type WaitQueue } from './wait-queue.js';
import { positionOf, type Waiter } from './waiter.js';

export class Precedence implements Ranking {
  /** The position of nearly all new calls. It is one object, so that a store can batch their claims. */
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

  /** Whether a waiter has to go first. Room that is kept can be judged only by fresh readings: `hasPeeked`. */
  holdsBack(stage: Stage, hasPeeked: boolean): boolean {
    if (this.queues.size === 0) return false;
    return stage.tickets.some((ticket) => {
      const queue = this.mustKeepOrder(stage, ticket) && this.queueOf(ticket);
      if (!queue) return false;
      if (queue.keepingRoom.size > 0 && (!hasPeeked || needsKeptRoom(queue, ticket))) return true;
      return (
        !this.isAskedByQueue(stage, ticket) &&
        queue.holdsBack(this.positionIn(stage, ticket), ticket)
      );
    });
  }

  /** Refuses each ticket of a stage that the store has answered, if the call would pass a waiter there. */
  refuseIfBehind(stage: Stage, claims: readonly Claim[], isCharged: boolean): void {
    if (this.queues.size === 0) return;
    const isRefused = stage.refused !== undefined;
    stage.asked.forEach((ticket, at) => {
      const queue = this.queueOf(ticket);
      if (!queue || ticket.blockedMs > 0 || ticket.demand.shadow) return;
      const isBehind = isCharged
        ? claims[at]!.place !== undefined && this.hasOvertaken(queue, stage, ticket)
        : this.isBehind(queue, stage, ticket, isRefused);
      if (isBehind) {
        const rejectedBy = queue.order.first?.ticket.refusal?.rejectedBy;
        const refusal = ticket.refusal ?? untimed('limit', rejectedBy);
        ticket.refusal = { ...refusal, isBehind };
      }
      if (ticket.refusal && hasOtherWaiters(queue, stage) && queueWaitsOut(ticket)) {
        ticket.refusal = { ...ticket.refusal, isContested: true };
      }
    });
  }

  private hasOvertaken(queue: WaitQueue, stage: Stage, ticket: Ticket): boolean {
    // A round keeps the order in which it was asked, whoever has joined since.
    if (this.isAskedByQueue(stage, ticket) && !queue.hasRefusal) return false;
    return queue.isOvertakenBy(this.positionIn(stage, ticket), stage);
  }

  private isBehind(queue: WaitQueue, stage: Stage, ticket: Ticket, isRefused: boolean): boolean {
    if (!this.mustKeepOrder(stage, ticket)) return false;
    const isElsewhere = this.waiters.has(stage) && !this.isAskedByQueue(stage, ticket);
    // A leaky bucket's last turn went unused, so its callers wait for the next before they give up.
    if (isRefused && !isElsewhere && this.clock.now() < queue.nextTurnAt) return true;
    return needsKeptRoom(queue, ticket) || queue.order.isAheadOf(this.positionIn(stage, ticket));
  }

  /**
   * Whether the ticket has to mind its queue's order. It has had its turn there if room is kept
   * for it, or if it only tops up what the middleware has charged.
   */
  private mustKeepOrder(stage: Stage, ticket: Ticket): boolean {
    if (!ticket.queue || ticket.demand.shadow || !stage.needs(ticket)) return false;
    const entry = this.waiters.get(stage)?.entryOf(ticket);
    return entry ? entry.state !== 'keepingRoom' : !ticket.owesTopUp;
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
 * Whether the ticket fits only in room that is kept for others. A call of a higher priority than all of those
 * may have that room too, up to once more the limit, so it needn't wait for them to be served.
 */
function needsKeptRoom(
  { keepingRoom, keptTotals }: WaitQueue,
  { demand, readings }: Ticket,
): boolean {
  if (!keepingRoom.first) return false;
  const isHigher = demand.priority > keepingRoom.first.priority;
  return demand.limits.all.some((limit, at) => {
    if (limit.paced) return keepingRoom.size > (isHigher ? 1 : 0);
    const kept = Math.max(0, keptTotals.of(limit) - (isHigher ? limit.capacity : 0));
    return (readings[at]?.used ?? 0) + kept + demand.amounts[at]! > limit.capacity;
  });
}
