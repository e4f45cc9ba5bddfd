// A stage is the tickets that pass or fail together: all of a call's policies before auth, or all of
// those after it. One ask carries a claim for each ticket, and the store charges all or none of them.
// When the store answers or a wait ends, the stage works out a `Step`, which says what happens next.

import { MAX_WAIT } from '../../limits/exact-math.js';
import { SettingError } from '../../options/setting.js';
import type { Decision, PolicyClaim } from '../safe-store.js';
import { MAX_SHAPES, type Place } from '../store.js';
import type { RejectionReason } from './lease.js';
import { queueWaitsOut, ticketToWaitFor, waitsForAnyLimit } from './may-wait.js';
import { severityOf } from './refusal.js';
import { NO_TICKETS, type Holder, type Ticket } from './ticket.js';

/** What a stage may do. */
export interface Mode {
  readonly mayWait: boolean;
  /** False if permits are left for a later stage. */
  readonly withPermits: boolean;
}

export const AT_ONCE: Mode = { mayWait: false, withPermits: true };
export const WAITING: Mode = { mayWait: true, withPermits: true };
export const WAITING_WITHOUT_PERMITS: Mode = { mayWait: true, withPermits: false };

export type Step =
  /** The stage is new, or its wait has ended. It asks the store for whatever it still lacks. */
  | { readonly kind: 'ask' }
  /** Nothing refuses the stage. It may start after `delayMs`, at the turn that a leaky bucket has booked. */
  | { readonly kind: 'granted'; readonly delayMs: number }
  /** The stage is refused, and may wait in this ticket's queue. */
  | { readonly kind: 'wait'; readonly ticket: Ticket }
  /** With no `turnedAway`, the stage's most severe refusal says why. */
  | { readonly kind: 'rejected'; readonly turnedAway?: TurnAway }
  /** The call ends with an error, as when its caller has left. */
  | { readonly kind: 'failed'; readonly error: unknown };

export const ASK = { kind: 'ask' } as const;
const GRANTED: Answered = { kind: 'granted', delayMs: 0 };

/** The steps that an answer of the store can come to. */
export type Answered = Exclude<Step, typeof ASK>;

/** Why a queue has rejected a call: the queue is full, the deadline has come, or the app shuts down. */
export interface TurnAway {
  /** The ticket whose queue it is. */
  readonly ticket: Ticket;
  readonly reason: RejectionReason;
  /** When a full queue next has room, if that is known. */
  readonly roomInMs?: number | undefined;
}

/** Gives a ticket's position among the processes that wait for its key. */
export interface Ranking {
  placeOf(stage: Stage, ticket: Ticket): Place | undefined;
}

let asks = 0;
let arrivals = 0;

/** A number that is higher than that of every call so far. */
export function nextArrival(): number {
  return arrivals++;
}

export class Stage {
  readonly arrival = nextArrival();
  /** The tickets of the latest ask. */
  asked = NO_TICKETS;
  /** The latest ask's serial number among all the asks of this process, or 0 before this stage has asked. */
  askNumber = 0;

  constructor(
    public tickets: readonly Ticket[],
    readonly holder: Holder,
    readonly mode: Mode,
  ) {}

  get isComplete(): boolean {
    for (const ticket of this.tickets) if (this.needs(ticket)) return false;
    return true;
  }

  /** The ticket with the most severe refusal, if any is refused. On a tie a caller's own limit wins. */
  get refused(): Ticket | undefined {
    let mostSevere: Ticket | undefined;
    for (const ticket of this.asked) {
      if (!isRefused(ticket)) continue;
      const lead = mostSevere ? this.severityOf(ticket) - this.severityOf(mostSevere) : 1;
      if (lead > 0 || (!lead && mostSevere!.hasSharedKey)) mostSevere = ticket;
    }
    return mostSevere;
  }

  /** Whether the ticket lacks something that this stage is to get. */
  needs(ticket: Ticket): boolean {
    return ticket.lacksCharge || (this.mode.withPermits && ticket.lacksPermits);
  }

  /** Takes up the plans and overrides that have changed while the stage waited. */
  updateLimits(): void {
    if (this.askNumber === 0) return;
    for (const ticket of this.tickets) if (isLacking(ticket)) ticket.updateLimits();
  }

  /** Starts an ask. `horizonMs` is how far ahead a leaky bucket may book the call's turn. */
  claims(ranking: Ranking, horizonMs: number): PolicyClaim[] {
    const { tickets, mode } = this;
    this.asked = tickets.every(isLacking) ? tickets : tickets.filter(isLacking);
    this.askNumber = ++asks;
    return this.asked.map((ticket) => {
      const { queue, demand } = ticket;
      return ticket.claim({
        amounts: ticket.amountsOwed(mode.withPermits),
        // In shadow nobody waits, so the bucket itself holds the turns of those who would.
        maxDelayMs: !mode.mayWait ? 0 : demand.shadow ? MAX_WAIT : horizonMs,
        // No block while the call may still queue, or its first refusal would block the key.
        mayBlock: !(mode.mayWait && queue) && !ticket.owesTopUp,
        place: queue && ranking.placeOf(this, ticket),
      });
    });
  }

  /** Takes in the store's answers to those claims. */
  applyResults(claims: readonly PolicyClaim[], answers: readonly Decision[], wasPeek: boolean) {
    const { asked } = this;
    for (let at = 0; at < asked.length; at++) asked[at]!.applyResult(claims[at]!, answers[at]!);
    if (wasPeek || this.refused) return;
    for (let at = 0; at < asked.length; at++) {
      if (answers[at]!.status !== 'charged') asked[at]!.skip();
    }
  }

  /** What those answers come to. `current` is the ticket in whose queue the call has been waiting. */
  stepAfter(answers: readonly Decision[], current?: Ticket): Answered {
    let delayMs = 0;
    for (let at = 0; at < answers.length; at++) {
      const answer = answers[at]!;
      const { demand, policy, issuer } = this.asked[at]!;
      if (answer.status === 'charged' && !demand.shadow) {
        delayMs = Math.max(delayMs, answer.delayMs);
      }
      if (answer.status !== 'refused' || !answer.hasTooManyShapes) continue;
      const error = tooManyShapes(policy.place);
      if (!demand.shadow) return { kind: 'failed', error };
      issuer.reporter.problem(`${policy.place} failed in shadow`, error);
    }
    if (!this.refused) return delayMs > 0 ? { kind: 'granted', delayMs } : GRANTED;
    const ticket = this.mode.mayWait && ticketToWaitFor(this.asked.filter(isRefused), current);
    return ticket ? { kind: 'wait', ticket } : { kind: 'rejected' };
  }

  /** Clears the stage's refusals, once it has taken over the turn of a waiter that left. */
  forgetRefusals(): void {
    for (const ticket of this.asked) if (isRefused(ticket)) ticket.refusal = undefined;
  }

  undo(): void {
    for (const ticket of this.tickets) ticket.undo();
  }

  /** A waiter holds no permits. So those of earlier stages go back, and this stage asks for them anew. */
  giveUpEarlierPermits(): void {
    const { issuer } = this.tickets[0]!;
    for (const ticket of this.holder.tickets) {
      if (!ticket.holdsPermits || ticket.issuer !== issuer) continue;
      if (!this.tickets.includes(ticket)) this.tickets = [...this.tickets, ticket];
      ticket.release();
    }
  }

  /** A leaky bucket that would only make the call wait is not what rejects it. */
  private severityOf(ticket: Ticket): number {
    const isOnlyTurn = this.mode.mayWait && !waitsForAnyLimit(ticket) && queueWaitsOut(ticket);
    return isOnlyTurn ? -1 : severityOf(ticket.refusal!);
  }
}

function isLacking(ticket: Ticket): boolean {
  return ticket.lacksCharge || ticket.lacksPermits;
}

/** A ticket in shadow refuses nothing. */
function isRefused({ refusal, demand }: Ticket): boolean {
  return refusal !== undefined && !demand.shadow;
}

function tooManyShapes(place: string): Error {
  return new SettingError(
    `${place}: limits: one key has ${MAX_SHAPES} limits of different shapes in use. Each ` +
      'window or name has a count of its own, so keep them the same from call to call. For a ' +
      "window that ends at a set time, use align: 'calendar'.",
  );
}
