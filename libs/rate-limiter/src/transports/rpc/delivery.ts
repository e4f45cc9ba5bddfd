import type { Caller } from '../../engine/admission/caller.js';
import type { Lease } from '../../engine/admission/lease.js';
import type { Clock } from '../../engine/clock.js';
import type { Request } from '../transport.js';

/** One message, as its transporter needs it to be treated. With no member, it is like TCP's. */
export interface Delivery {
  readonly caller?: Caller;
  readonly request?: Request;
  /** Set while a broker keeps the event, which it does until the event has been dealt with. */
  readonly event?: KeptEvent | undefined;
  /** Whether it is a stream, which is open until `onHandled` calls back. */
  readonly isStream?: boolean;
  /** Keeps the message ours while a step waits. */
  during?<T>(step: PromiseLike<T>): Promise<T>;
  /** A request is about to be answered with a rejection. It may give the error that says so. */
  onRejected?(lease: Lease): object | undefined;
  /** Set if its server may leave an error unanswered. Ends the call with this one. */
  readonly fail?: ((error: unknown) => void) | undefined;
  /** A policy's function has failed for a request, and so the handler will not run. */
  onFailed?(): void;
  /** Set if it has to know when the handler is about to be called. */
  readonly onHandlerStart?: (() => void) | undefined;
  /** The handler has ended. Calls back once the call has too, with no status if its caller left. */
  onHandled?(status: number | undefined, onEnd: (status: number | undefined) => void): void;
}

export interface KeptEvent {
  /** How much longer it may wait for its policies before it goes back to the broker. */
  readonly maxWaitMs: number;
  /** The same for a wait inside its handler, which can't be taken up again where it stopped. */
  readonly longestWaitMs: number;
  /** If so, it goes back at once when its wait is known to be too long. Else it stays, as a reset may come. */
  readonly holdsUpOthers: boolean;
  /** What is known from its earlier deliveries. */
  readonly history: EventHistory;
  /** Hands it back, to come again after about that time. It may give an error for the server to get. */
  putBack(retryAfterMs: number | undefined): Error | undefined;
  /** Lets the consumer go on without it. Gives the verb for the log. */
  giveUp(): string;
  /** Where the broker has it. */
  readonly place?: string;
}

/** Each set has the names of handlers. */
export interface EventHistory {
  /** Those that have run or have given it up, while another handler of the same pattern had to wait. */
  readonly finished: Set<string>;
  /** Those that a limiter has rejected from inside. */
  readonly rejected: Set<string>;
}

export function newHistory(): EventHistory {
  return { finished: new Set(), rejected: new Set() };
}

/** Gives the `Delivery` for a handler's arguments. `clock` is the store's. */
export type Adapter = (args: unknown[], clock: Clock, isEvent: boolean) => Delivery;

/** Ends the handling of an event that has been dealt with. With a `cause`, its server is told that. */
export class EventTurnedDown extends Error {}
