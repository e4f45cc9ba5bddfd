import { SettingError } from '../../options/setting.js';
import type { Decision, PolicyClaim } from '../safe-store.js';
import { MAX_SHAPES, type Place } from '../store.js';
import type { Rejection, RejectionReason } from './lease.js';
import { severityOf } from './refusal.js';
import type { Holder, Ticket } from './ticket.js';

/** What a stage may do. */
export interface Mode {
  readonly mayWait: boolean;
  /** False if permits are left for a later stage. */
  readonly withPermits: boolean;
}

/** The end of a wait that brought no grant. */
export interface TurnAway {
  /** The ticket that was waited for. */
  readonly ticket: Ticket;
  readonly reason: RejectionReason;
  /** When the queue next has room, if it is full and that is known. */
  readonly roomInMs?: number | undefined;
}

/** Gives a ticket's rank among the processes that wait for its key. */
export interface Ranking {
  placeOf(stage: Stage, ticket: Ticket): Place | undefined;
}

/** How long before a leaky bucket's turn a call may book it. It covers a timer that fires late. */
export const LEAD_MS = 20;

let asks = 0;
let arrivals = 0;

/** A number that is higher than that of every call so far. */
export function nextArrival(): number {
  return arrivals++;
}

/** Tickets that are granted together, or not at all. */
export class Stage {
  readonly arrival = nextArrival();
  /** The tickets of the latest ask, and that ask's rank among all. */
  asked: readonly Ticket[];
  askNumber = 0;
  /** The ticket with the gravest refusal. Shadow tickets refuse nothing. */
  refused: Ticket | undefined = undefined;
  /** How far ahead its next ask may book a leaky bucket's turn. */
  horizonMs: number;
  /** Time from the latest answer to the turn that a leaky bucket booked. */
  delayMs = 0;
  /** Whether it has asked again after passing waiters who were asking anew. It does so once. */
  hasRetried = false;
  turnedAway: TurnAway | undefined = undefined;
  /** Set if the call ends with an error, rather than an answer. */
  failure: { readonly error: unknown } | undefined = undefined;

  constructor(
    public tickets: readonly Ticket[],
    readonly holder: Holder,
    readonly mode: Mode,
  ) {
    this.asked = tickets;
    this.horizonMs = mode.mayWait ? LEAD_MS : 0;
  }

  get isComplete(): boolean {
    for (const ticket of this.tickets) if (this.needs(ticket)) return false;
    return true;
  }

  /**
   * The ticket in whose queue a refused stage waits, or undefined if a policy rejects it. Permits are
   * needed only at a leaky bucket's turn, so until then their lack rejects nobody.
   */
  ticketToWaitFor(current?: Ticket): Ticket | undefined {
    if (!this.mode.mayWait) return undefined;
    const refused = this.asked.filter(isRefused);
    const turn = refused.find(({ awaitsTurn }) => awaitsTurn);
    if (!refused.every((it) => it.mayWait || (turn && it.lacksOnlyPermits))) return undefined;
    // A caller's own queue comes first, so that one tenant can't fill a queue that all share.
    // A waiter stays in its `current` queue while that refuses it, or two could swap without end.
    const byPreference = (one: Ticket, other: Ticket) =>
      Number(one.hasSharedKey) - Number(other.hasSharedKey) ||
      Number(other.awaitsTurn) - Number(one.awaitsTurn) ||
      Number(other === current) - Number(one === current) ||
      severityOf(other.refusal!) - severityOf(one.refusal!);
    return refused.filter((it) => it.mayWait || it === turn).sort(byPreference)[0];
  }

  /** Whether the ticket lacks something that this stage is to get. */
  needs(ticket: Ticket): boolean {
    return ticket.lacksCharge || (this.mode.withPermits && ticket.lacksPermits);
  }

  /** Plans and overrides may have changed while it waited. */
  updateLimits(): void {
    if (this.askNumber === 0) return;
    for (const ticket of this.tickets) if (isLacking(ticket)) ticket.updateLimits();
  }

  /** Starts an ask. */
  claims(ranking: Ranking): PolicyClaim[] {
    const { tickets, mode } = this;
    const asked = (this.asked = tickets.every(isLacking) ? tickets : tickets.filter(isLacking));
    this.askNumber = ++asks;
    const claims = new Array<PolicyClaim>(asked.length);
    for (let at = 0; at < asked.length; at++) {
      const ticket = asked[at]!;
      const place = ticket.queue && ranking.placeOf(this, ticket);
      claims[at] = ticket.claim(mode.withPermits, this.horizonMs, place);
    }
    return claims;
  }

  /** Takes in the store's answers to those claims. */
  applyResults(
    claims: readonly PolicyClaim[],
    answers: readonly Decision[],
    wasPeek: boolean,
  ): void {
    const { asked } = this;
    this.delayMs = 0;
    let isAllCharged = true;
    for (let at = 0; at < asked.length; at++) {
      const ticket = asked[at]!;
      const answer = answers[at]!;
      ticket.applyResult(claims[at]!, answer);
      if (answer.status !== 'charged') isAllCharged = false;
      else if (!ticket.demand.shadow) this.delayMs = Math.max(this.delayMs, answer.delayMs);
      if (answer.status === 'refused' && answer.hasTooManyShapes) this.failOnShapes(ticket);
    }
    this.refused = undefined;
    if (isAllCharged) return;
    this.findRefused();
    if (this.refused || wasPeek) return;
    asked.forEach((ticket, at) => answers[at]!.status !== 'charged' && ticket.excuse());
  }

  /** On a tie a caller's own limit wins. */
  findRefused(): void {
    let gravest: Ticket | undefined;
    for (const ticket of this.asked) {
      if (!isRefused(ticket)) continue;
      const lead = gravest ? this.gravityOf(ticket) - this.gravityOf(gravest) : 1;
      if (lead > 0 || (!lead && gravest!.hasSharedKey)) gravest = ticket;
    }
    this.refused = gravest;
  }

  /** Clears the stage's refusals, once it has taken over the turn of a waiter that left. */
  forgetRefusals(): void {
    this.refused = undefined;
    for (const ticket of this.asked) if (isRefused(ticket)) ticket.refusal = undefined;
  }

  undo(): void {
    this.delayMs = 0;
    for (const ticket of this.tickets) ticket.undo();
  }

  /** Frees the permits that earlier stages took, as the call is about to wait, and asks for them anew. */
  giveUpEarlierPermits(): void {
    const { issuer } = this.tickets[0]!;
    const { tickets, borrowed = [] } = this.holder;
    for (const ticket of [...tickets, ...borrowed]) {
      if (!ticket.holdsPermits || ticket.issuer !== issuer) continue;
      if (!this.tickets.includes(ticket)) this.tickets = [...this.tickets, ticket];
      ticket.release();
    }
  }

  /** What the call is told of a ticket's refusal, now that it is final. */
  rejectionBy(ticket: Ticket): Rejection {
    const { refusal, blockedMs } = ticket;
    const { turnedAway } = this;
    const reason =
      refusal?.reason === 'blocked' ? 'blocked' : (turnedAway?.reason ?? refusal!.reason);
    const rejectedBy = refusal?.rejectedBy;
    const waitMs = Math.max(this.refused?.refusal?.waitMs ?? 0, refusal?.waitMs ?? 0);
    if (reason === 'shutdown' || !refusal) return { reason, rejectedBy, retryAfterMs: undefined };
    if (turnedAway?.roomInMs !== undefined && blockedMs === 0) {
      return { reason, rejectedBy, retryAfterMs: Math.max(turnedAway.roomInMs, waitMs) };
    }
    // A retry that would only have to queue for another policy is not rejected by it.
    const isKnown = this.asked.every(
      (other) =>
        isTimeEnoughFor(other) ||
        (other !== ticket && !turnedAway && this.mode.mayWait && other.queue),
    );
    return { reason, rejectedBy, retryAfterMs: isKnown ? waitMs : undefined };
  }

  /** A leaky bucket that would only make the call wait is not what rejects it. */
  private gravityOf(ticket: Ticket): number {
    const isOnlyTurn = this.mode.mayWait && !ticket.waitsForAnyLimit && ticket.mayWait;
    return isOnlyTurn ? -1 : severityOf(ticket.refusal!);
  }

  private failOnShapes({ policy, demand, issuer }: Ticket): void {
    const error = new SettingError(
      `${policy.place}: limits: one key has ${MAX_SHAPES} limits of different shapes in use. Each ` +
        'window or name has a count of its own, so keep them the same from call to call. For a ' +
        "window that ends at a set time, use align: 'calendar'.",
    );
    if (demand.shadow) issuer.reporter.problem(`${policy.place} failed in shadow`, error);
    else this.failure = { error };
  }
}

function isLacking(ticket: Ticket): boolean {
  return ticket.lacksCharge || ticket.lacksPermits;
}

function isRefused({ refusal, demand }: Ticket): boolean {
  return refusal !== undefined && !demand.shadow;
}

function isTimeEnoughFor(ticket: Ticket): boolean {
  const { refusal, demand } = ticket;
  if (demand.shadow) return true;
  return (!refusal || (refusal.isTimed && !refusal.isContested)) && !ticket.findsPermitsTaken;
}
