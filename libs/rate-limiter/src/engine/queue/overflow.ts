import type { Ticket } from '../admission/ticket.js';
import type { WaitQueue } from './wait-queue.js';

export interface Overflow {
  /** When the queue next has room, if that is known. */
  readonly roomInMs?: number | undefined;
}

/**
 * Whether a queue is too long now that this ticket has joined it: by the queue's `limit` in calls,
 * or by a leaky bucket's `capacity` in turns.
 */
export function overflowOf(queue: WaitQueue, ticket: Ticket): Overflow | undefined {
  if (ticket.isKeptEvent) return undefined;
  if (queue.length > ticket.queue!.limit) return { roomInMs: queue.roomInMs };
  if (!ticket.needsTurn) return undefined;
  const { demand, readings } = ticket;
  const { turnInMs = 0, ahead = 0 } = ticket.refusal ?? {};
  for (const [at, limit] of demand.limits.all.entries()) {
    const waiting = queue.waiting.of(limit);
    // A bucket that an override has closed has no capacity to go by.
    if (!limit.paced || demand.amounts[at]! > limit.maxCharge) continue;
    if ((readings[at]?.used ?? 0) + waiting <= limit.capacity) continue;
    // The waiters' turns begin once the bucket has drained, and follow each other at its pace.
    const roomInMs = turnInMs + ((waiting - limit.capacity) * limit.window) / limit.count;
    return ahead === 0 && turnInMs > 0 ? { roomInMs: Math.max(1, Math.ceil(roomInMs)) } : {};
  }
  return undefined;
}
