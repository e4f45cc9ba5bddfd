// Works out what a rejected call is told: which policy, why, and when a retry will pass. The retry time
// must be true to the millisecond, so none is given unless time alone is known to be enough for every
// policy of the stage. Most rejections need only the answers at hand. Three kinds ask the store again,
// with a peek: a call that a queue has rejected, a top-up, and a wait that outlasts an override.

import { MAX_WAIT } from '../../limits/exact-math.js';
import { andThen, inSequence, type MaybePromise } from '../maybe-promise.js';
import type { Decision, PolicyClaim, SafeStore } from '../safe-store.js';
import type { Rejection } from './lease.js';
import { findsPermitsTaken, queueWaitsOut } from './may-wait.js';
import { refusalOf } from './refusal.js';
import type { Stage, TurnAway } from './stage.js';
import type { Ticket } from './ticket.js';

/** A stage that did not pass. None of its tickets was charged. */
export interface Rejected {
  readonly ticket: Ticket;
  readonly rejection: Rejection;
}

export function explainRejection(
  stage: Stage,
  turnedAway: TurnAway | undefined,
  store: SafeStore,
): MaybePromise<Rejected> {
  return andThen(recheckAsRejected(stage, turnedAway, store), () => {
    const ticket = turnedAway?.ticket ?? stage.refused!;
    const rejection = rejectionBy(ticket, stage, turnedAway);
    if (!stage.tickets.some(({ demand }) => demand.base)) return { ticket, rejection };
    const corrected = inSequence(pastOverrides(rejection, stage, store));
    return andThen(corrected, (rejection) => ({ ticket, rejection }));
  });
}

/** The claim for a ticket's whole cost, as a new call or a retry makes it. */
export function wholeClaim(ticket: Ticket, mayWait: boolean, mayBlock: boolean): PolicyClaim {
  const { amounts } = ticket.demand;
  return ticket.claim({ amounts, maxDelayMs: mayWait ? MAX_WAIT : 0, mayBlock });
}

/**
 * Asks again for the tickets whose claims were made for a call that might yet pass. A claim that may
 * wait starts no block, so `blockFor` acts only now. And a top-up's retry has the whole cost to pay.
 */
function recheckAsRejected(
  { asked, mode }: Stage,
  turnedAway: TurnAway | undefined,
  store: SafeStore,
): MaybePromise<void> {
  if (turnedAway?.reason === 'shutdown') return;
  // With 10 s of a block left and 60 s of a window, the call is told 60 s. Its peek with a `blockMs`
  // has the store start no new block before then.
  const outlastsBlock = ({ blockedMs, refusal }: Ticket) =>
    blockedMs > 0 && refusal!.waitMs > blockedMs;
  const queueHasGivenUp = (ticket: Ticket) =>
    ticket === turnedAway?.ticket ||
    (mode.mayWait && (outlastsBlock(ticket) || (ticket.needsTurn && !queueWaitsOut(ticket))));
  const tickets = asked.filter(
    (it) =>
      it.refusal && (it.owesTopUp || (it.queue && it.demand.blockMs > 0 && queueHasGivenUp(it))),
  );
  if (tickets.length === 0) return;
  const claims = tickets.map((ticket) => {
    const mayBlock = !ticket.policy.queue || queueHasGivenUp(ticket);
    return wholeClaim(ticket, mode.mayWait && ticket !== turnedAway?.ticket, mayBlock);
  });
  return andThen(store.peek(claims), (answers) =>
    answers.forEach((answer, at) => {
      const ticket = tickets[at]!;
      const isNews = answer.status === 'refused' && (answer.blockedMs > 0 || ticket.owesTopUp);
      if (isNews) ticket.applyResult(claims[at]!, answer);
    }),
  );
}

function rejectionBy(ticket: Ticket, stage: Stage, turnedAway: TurnAway | undefined): Rejection {
  const { refusal, blockedMs } = ticket;
  const reason =
    refusal?.reason === 'blocked' ? 'blocked' : (turnedAway?.reason ?? refusal!.reason);
  const rejectedBy = refusal?.rejectedBy;
  if (reason === 'shutdown' || !refusal) return { reason, rejectedBy, retryAfterMs: undefined };
  const waitMs = Math.max(stage.refused?.refusal?.waitMs ?? 0, refusal.waitMs);
  if (turnedAway?.roomInMs !== undefined && blockedMs === 0) {
    return { reason, rejectedBy, retryAfterMs: Math.max(turnedAway.roomInMs, waitMs) };
  }
  // A retry that would only have to queue for another policy is not rejected by that policy.
  const isKnown = stage.asked.every(
    (other) =>
      isTimeEnoughFor(other) ||
      (other !== ticket && !turnedAway && stage.mode.mayWait && other.queue),
  );
  return { reason, rejectedBy, retryAfterMs: isKnown ? waitMs : undefined };
}

function isTimeEnoughFor(ticket: Ticket): boolean {
  const { refusal, demand } = ticket;
  if (demand.shadow) return true;
  return (!refusal || (refusal.isTimed && !refusal.isContested)) && !findsPermitsTaken(ticket);
}

/**
 * Corrects a retry time that lies past the end of an override, as other limits will judge that retry.
 * If a limit is lowered for 10 more seconds and its window has an hour to run, the time may be 10 s.
 * A cost that only an override rules out gets a time too.
 */
function* pastOverrides(
  rejection: Rejection,
  { tickets, mode }: Stage,
  store: SafeStore,
): Generator<unknown, Rejection, unknown> {
  const now = store.clock.now();
  let demands = tickets.map(({ demand }) => demand);
  let waitMs = rejection.reason === 'tooCostly' ? Infinity : rejection.retryAfterMs;
  for (;;) {
    const endsAt = Math.min(...demands.map(({ base }) => base?.overrideEndsAt ?? Infinity));
    if (waitMs === undefined || endsAt === Infinity || now + waitMs < endsAt) break;
    demands = demands.map((demand) => demand.applied.overrides.apply(demand, endsAt));
    const claims = demands.flatMap(({ limits, shadow }, at) =>
      shadow
        ? []
        : { ...wholeClaim(tickets[at]!, mode.mayWait, false), limits: limits.all, shadow },
    );
    const answers = claims.length > 0 ? ((yield store.peek(claims)) as Decision[]) : [];
    const refusals = answers.flatMap((answer, at) => refusalOf(claims[at]!, answer) ?? []);
    if (refusals.some(({ reason }) => reason === 'tooCostly')) waitMs = Infinity;
    else if (refusals.some(({ isTimed }) => !isTimed)) waitMs = undefined;
    else waitMs = Math.max(1, endsAt - now, ...refusals.map((refusal) => refusal.waitMs));
  }
  if (waitMs === Infinity) return { ...rejection, retryAfterMs: undefined };
  const reason = rejection.reason === 'tooCostly' ? 'limit' : rejection.reason;
  return { ...rejection, reason, retryAfterMs: waitMs };
}
