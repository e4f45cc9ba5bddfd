import type { Caller } from '../../engine/admission/caller.js';
import type { Lease } from '../../engine/admission/lease.js';
import type { Clock } from '../../engine/clock.js';
import type { MaybePromise } from '../../engine/maybe-promise.js';
import type { Request } from '../transport.js';

/** One message, as its transporter needs it to be treated. With no member, it is like TCP's. */
export interface Delivery {
  readonly caller?: Caller;
  readonly request?: Request;
  /** Set for an event that its broker keeps until it has been dealt with. */
  readonly event?: KeptEvent;
  /** Whether it is a stream, which is open until `onHandled` calls back. */
  readonly isStream?: boolean;
  /** Keeps the message ours while a step waits. */
  during?<T>(step: PromiseLike<T>): Promise<T>;
  /** A request is about to be answered with a rejection. It may give the error that says so. */
  onRejected?(lease: Lease): object | undefined;
  /** A policy's function has failed for a request, and so the handler will not run. */
  onFailed?(): void;
  /** The handler has ended. Calls back once the call has too, with no status if its caller left. */
  onHandled?(status: number | undefined, onEnd: (status: number | undefined) => void): void;
}

export interface KeptEvent {
  /** Hands it back for later. False if the app has dealt with it. Without this, it waits in the process. */
  putBack?(retryAfterMs: number | undefined): boolean;
  /** Lets the consumer go on without it. Gives the verb for the log. */
  giveUp(): string;
  /** Where the broker has it. */
  readonly place?: string;
}

/** What an adapter needs of its app. */
export interface DeliveryHost {
  readonly clock: Clock;
  /** Whether the consumer on this channel of RabbitMQ has `noAck: false`. */
  acksByHand(channel: object): boolean;
}

export type Adapter = (args: unknown[], host: DeliveryHost, isEvent: boolean) => Delivery;

/** Ends the handling of an event that has been dealt with. With a `cause`, its server is told that. */
export class EventTurnedDown extends Error {}

const has = (value: unknown, method: string) =>
  typeof (value as Record<string, unknown> | undefined)?.[method] === 'function';

const TRANSPORTERS = [
  { is: (args: unknown[]) => has(args[1], 'getHeartbeat'), load: () => import('./kafka.js') },
  { is: (args: unknown[]) => has(args[1], 'getChannelRef'), load: () => import('./rabbitmq.js') },
  {
    is: (args: unknown[]) => has(args[2], 'getPeer') || has(args[0], 'getPeer'),
    load: () => import('./grpc.js'),
  },
];

const adapters = new Map<object, MaybePromise<Adapter>>();

/** The adapter for a message's transporter, if that needs one. It is loaded at its first message. */
export function adapterFor(args: unknown[]): MaybePromise<Adapter> | undefined {
  const transporter = TRANSPORTERS.find(({ is }) => is(args));
  if (!transporter) return undefined;
  if (!adapters.has(transporter)) {
    adapters.set(
      transporter,
      transporter.load().then(({ deliveryOf }) => deliveryOf),
    );
  }
  return adapters.get(transporter);
}
