import { inSequence, type MaybePromise } from '../maybe-promise.js';
import type { Decision, SafeStore } from '../safe-store.js';
import type { Rejection } from './lease.js';
import { refusalOf } from './refusal.js';
import type { Ticket } from './ticket.js';

/**
 * Corrects a rejection whose retry time lies past the end of an override, as other limits will judge
 * that retry. A cost that only an override rules out gets a time too.
 */
export function pastOverrides(
  rejection: Rejection,
  tickets: readonly Ticket[],
  mayWait: boolean,
  store: SafeStore,
): MaybePromise<Rejection> {
  if (!tickets.some(({ demand }) => demand.base)) return rejection;
  return inSequence(askAhead(rejection, tickets, mayWait, store));
}

function* askAhead(
  rejection: Rejection,
  tickets: readonly Ticket[],
  mayWait: boolean,
  store: SafeStore,
): Generator<unknown, Rejection, unknown> {
  const now = store.clock.now();
  let demands = tickets.map(({ demand }) => demand);
  let waitMs = rejection.reason === 'tooCostly' ? Infinity : rejection.retryAfterMs;
  for (;;) {
    const endsAt = Math.min(...demands.map(({ base }) => base?.overrideEndsAt ?? Infinity));
    if (waitMs === undefined || endsAt === Infinity || now + waitMs < endsAt) break;
    demands = demands.map((demand) => demand.applied.overrides.apply(demand, endsAt));
    const claims = demands
      .map((demand, at) => tickets[at]!.claimUnder(demand, mayWait))
      .filter(({ shadow }) => !shadow);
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
