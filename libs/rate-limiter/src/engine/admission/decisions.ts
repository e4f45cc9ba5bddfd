import type { Lease, Rejection } from './lease.js';
import { queueWaitsOut } from './may-wait.js';
import { rejectionOf } from './refusal.js';
import type { Rejected } from './rejection.js';
import type { Mode } from './stage.js';
import { TicketLease } from './ticket-lease.js';
import type { Ticket } from './ticket.js';

/** What `onDecision` and traces are told when one policy has admitted or rejected one call. */
export interface Decided {
  readonly ticket: Ticket;
  readonly lease: Lease;
  /** Why the policy has rejected the call, or in shadow would have. */
  readonly rejection: Rejection | undefined;
}

/**
 * Call this before some tickets are admitted. The returned function gives their decisions afterwards.
 * If the stage is rejected, a policy that had room has decided nothing, as it has charged nothing.
 */
export function watchDecisions(
  tickets: readonly Ticket[],
  mode: Mode,
): (rejected: Rejected | undefined) => Decided[] {
  const unreported = tickets.filter(({ isReported }) => !isReported);
  return (rejected) => {
    if (!rejected) return unreported.filter(({ isReported }) => isReported).map(decisionByRefusal);
    const { ticket, rejection } = rejected;
    // A broker's event will be tried again.
    if (ticket.isKeptEvent && rejection.reason !== 'tooCostly') return [];
    // If two policies both refuse, the 429 names only one. The other may have started a block.
    const rejectsToo = (other: Ticket) =>
      other !== ticket &&
      other.refusal &&
      (other.demand.shadow || !mode.mayWait || !queueWaitsOut(other));
    return [decisionOf(ticket, rejection), ...unreported.filter(rejectsToo).map(decisionByRefusal)];
  };
}

function decisionByRefusal(ticket: Ticket): Decided {
  return decisionOf(ticket, ticket.refusal && rejectionOf(ticket.refusal));
}

function decisionOf(ticket: Ticket, rejection: Rejection | undefined): Decided {
  const { policy, holder, demand } = ticket;
  const lease = new TicketLease(policy.name, holder, ticket, demand.shadow ? undefined : rejection);
  return { ticket, lease, rejection };
}
