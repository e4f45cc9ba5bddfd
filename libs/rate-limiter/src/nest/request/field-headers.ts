import type { Lease } from '../../engine/admission/lease.js';
import { leastRemaining, quotasOf } from '../../engine/admission/quotas.js';
import type { Ticket } from '../../engine/admission/ticket.js';

const byResponse = new WeakMap<object, FieldHeaders>();

/** What the fields of one GraphQL request have been told, as they share one set of headers. */
export class FieldHeaders {
  /** The one that has to wait longest, or for a time that isn't known. */
  rejection: Lease | undefined = undefined;
  /** For each policy, the ticket with the least left. */
  private readonly tightest = new Map<object, Ticket>();

  static of(response: object): FieldHeaders {
    let headers = byResponse.get(response);
    if (!headers) byResponse.set(response, (headers = new FieldHeaders()));
    return headers;
  }

  get tickets(): Ticket[] {
    return [...this.tightest.values()];
  }

  add(tickets: readonly Ticket[], rejection: Lease | undefined): void {
    for (const ticket of tickets) {
      const other = this.tightest.get(ticket.policy);
      if (!other || leftOf(ticket) <= leftOf(other)) this.tightest.set(ticket.policy, ticket);
    }
    if (rejection && waitOf(rejection) >= waitOf(this.rejection)) this.rejection = rejection;
  }
}

function leftOf({ demand: { limits }, readings, blockedMs }: Ticket): number {
  return leastRemaining(limits, quotasOf(limits, readings, blockedMs));
}

function waitOf(rejection: Lease | undefined): number {
  return rejection ? (rejection.retryAfterMs ?? Infinity) : 0;
}
