// Which refusals a call may wait out, and in whose queue. A policy with a `queue` waits for any of its
// limits and for a pause, but not for a block. A leaky bucket with no `queue` waits only for its turn and
// for a pause. A broker's event waits for everything but a cost that can never fit.

import type { Limit } from '../../limits/limit.js';
import type { Reading } from '../store.js';
import { severityOf } from './refusal.js';
import type { Ticket } from './ticket.js';

/**
 * The one of these refused tickets in whose queue the call waits, or undefined if a policy rejects it.
 * Permits are needed only at a leaky bucket's turn, so until then their lack rejects nobody.
 */
export function ticketToWaitFor(refused: readonly Ticket[], current?: Ticket): Ticket | undefined {
  const turn = refused.find(awaitsTurn);
  if (!refused.every((it) => queueWaitsOut(it) || (turn && lacksOnlyPermits(it)))) return undefined;
  // A caller's own queue comes first, so that one tenant can't fill a queue that all share.
  // A waiter stays in its `current` queue while that refuses it, or two could swap without end.
  const byPreference = (one: Ticket, other: Ticket) =>
    Number(one.hasSharedKey) - Number(other.hasSharedKey) ||
    Number(awaitsTurn(other)) - Number(awaitsTurn(one)) ||
    Number(other === current) - Number(one === current) ||
    severityOf(other.refusal!) - severityOf(one.refusal!);
  return refused.filter((it) => queueWaitsOut(it) || it === turn).sort(byPreference)[0];
}

/** Whether a refused ticket's queue waits for all that refuses it. */
export function queueWaitsOut(ticket: Ticket): boolean {
  if (!ticket.queue || !isWaitable(ticket)) return false;
  return waitsForAnyLimit(ticket) || obstaclesOf(ticket).length === 0;
}

/** False for a leaky bucket with no `queue`. */
export function waitsForAnyLimit({ policy, isKeptEvent }: Ticket): boolean {
  return policy.queue !== undefined || isKeptEvent;
}

/** Whether a concurrency limit was last seen to have no room for the permits that a ticket lacks. */
export function findsPermitsTaken({ demand, readings, lacksPermits }: Ticket): boolean {
  const { limits, amounts } = demand;
  const isFull = ({ used }: Reading, at: number) =>
    limits.all[at]!.held && used + amounts[at]! > limits.all[at]!.capacity;
  return lacksPermits && readings.some(isFull);
}

function isWaitable({ refusal, isKeptEvent, queue }: Ticket): boolean {
  const { reason, isPaused } = refusal!;
  if (isKeptEvent) return reason !== 'tooCostly';
  return isPaused ? queue !== undefined : reason === 'limit';
}

function awaitsTurn({ needsTurn, refusal }: Ticket): boolean {
  const { turnInMs, isBehind, isPaused } = refusal!;
  return needsTurn && (turnInMs > 0 || isBehind || isPaused);
}

function lacksOnlyPermits(ticket: Ticket): boolean {
  return isWaitable(ticket) && obstaclesOf(ticket).every(({ held }) => held);
}

/** The limits that refuse a ticket, except a leaky bucket where it only has to wait for its turn. */
function obstaclesOf({ demand, readings }: Ticket): Limit[] {
  const { limits, amounts } = demand;
  return limits.all.filter(
    ({ paced, maxCharge }, at) => readings[at]?.waitMs && (!paced || amounts[at]! > maxCharge),
  );
}
