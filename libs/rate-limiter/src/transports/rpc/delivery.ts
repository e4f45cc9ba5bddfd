// Nest's transporters look alike to a guard, but a rejection means something else on each. On TCP the sender
// gets an error. On RabbitMQ the message has to be acked or nacked, and on Kafka a rejected event would be
// lost or retried at once. A `Delivery` is what one transporter needs done for one message, and `RpcCall` does it.
import type { Caller } from '../../engine/admission/caller.js';
import type { Lease } from '../../engine/admission/lease.js';
import type { Clock } from '../../engine/clock.js';
import type { Request } from '../transport.js';

/** Every member is optional. TCP and the other transporters with no adapter get `{}`. */
export interface Delivery {
  readonly caller?: Caller;
  readonly request?: Request;
  /** Set while a broker keeps the event, which it does until the event has been dealt with. */
  readonly event?: KeptEvent | undefined;
  /** Whether the call is a stream, which is open until `onHandled` calls back. */
  readonly isStream?: boolean;
  /** Wraps each wait, so that the broker doesn't take this consumer for dead and give the message to another. */
  during?<T>(step: PromiseLike<T>): Promise<T>;
  /** Called before a request is rejected. May give the error for the sender, in place of the usual one. */
  onRejected?(lease: Lease): object | undefined;
  /** Ends the call with an error. Set only where Nest would leave a thrown error unanswered. */
  readonly fail?: ((error: unknown) => void) | undefined;
  /** A policy's function has failed for a request, and so the handler will not run. */
  onFailed?(): void;
  /** Called just before the handler. Set only where needed, as watching for that moment has a cost. */
  readonly onHandlerStart?: (() => void) | undefined;
  /** The handler has ended. Calls back once the call has too, with no status if its caller left. */
  onHandled?(status: number | undefined, onEnd: (status: number | undefined) => void): void;
}

/** An event that its broker will deliver again unless it is dealt with, so it can wait for a limit and not be lost. */
export interface KeptEvent {
  /** How much longer the event may wait for its policies before it goes back to the broker. */
  readonly maxWaitMs: number;
  /** The same for a wait inside its handler, which can't be taken up again where it stopped. */
  readonly longestWaitMs: number;
  /** If so, the event goes back as soon as its wait is known to be too long. Otherwise it stays, as a reset may come. */
  readonly holdsUpOthers: boolean;
  /** What is known from the event's earlier deliveries. */
  readonly history: EventHistory;
  /** Hands the event back, to come again after about that time. May give an error to throw at Nest's server. */
  putBack(retryAfterMs: number | undefined): Error | undefined;
  /** Lets the consumer go on without the event. Gives the verb for the log. */
  giveUp(): string;
  /** Where the broker has the event, for the log. */
  readonly place?: string;
}

/** Several handlers may share an event's pattern, and all get it again if one puts it back. The sets hold their names. */
export interface EventHistory {
  /** The handlers that have run or have given the event up, and must not get it again. */
  readonly finished: Set<string>;
  /** The handlers in which a limiter's call has been rejected. */
  readonly rejected: Set<string>;
}

export function newHistory(): EventHistory {
  return { finished: new Set(), rejected: new Set() };
}

/** Gives the `Delivery` for a handler's arguments. `clock` is the store's. */
export type Adapter = (args: unknown[], clock: Clock, isEvent: boolean) => Delivery;

/** Ends the handling of an event that has been dealt with. With a `cause`, its server is told that. */
export class EventTurnedDown extends Error {}
