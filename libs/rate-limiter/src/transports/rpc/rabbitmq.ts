import type { EventEmitter } from 'node:events';
import type { Lease } from '../../engine/admission/lease.js';
import { Connection, connectionOf } from '../connection.js';
import type { Delivery, DeliveryHost } from './delivery.js';

const SHORTEST_MS = 100;
const UNKNOWN_MS = 1000;
/** RabbitMQ closes a channel that keeps a message for 30 minutes. */
const LONGEST_MS = 600_000;

interface Message {
  properties: { replyTo?: string };
}

type Verdict = 'ack' | 'nack' | 'reject';
type Channel = EventEmitter & Record<Verdict, (message: Message, ...rest: boolean[]) => void>;

interface RmqContext {
  getMessage(): Message;
  getChannelRef(): Channel;
}

/** With `noAck: false`, a message that no handler gets has to be acked or nacked here. */
export function deliveryOf(args: unknown[], host: DeliveryHost): Delivery {
  const context = args[1] as RmqContext;
  const [message, channel] = [context.getMessage(), context.getChannelRef()];
  if (!host.acksByHand(channel)) return {};
  const caller = connectionOf(channel, () => watch(channel));

  /** False if the app has dealt with it already. */
  function settle(verdict: Verdict, requeue = false, delayMs = 0): boolean {
    if (settled.has(message)) return false;
    settled.add(message);
    const send = () => {
      settled.delete(message);
      try {
        channel[verdict](message, false, requeue);
      } catch {
        // The channel has closed, which puts the message back.
      }
    };
    if (delayMs > 0) host.clock.schedule(delayMs, send);
    else send();
    return true;
  }

  function turnDown({ reason, retryAfterMs = UNKNOWN_MS }: Lease): string {
    const isHopeless = reason === 'tooCostly';
    const delayMs = Math.min(Math.max(retryAfterMs, SHORTEST_MS), LONGEST_MS);
    const isOurs = isHopeless ? settle('nack') : settle('nack', true, delayMs);
    if (!isOurs) return 'turned down an event that the app had acked or nacked';
    return isHopeless ? 'nacked an event that can never fit' : 'put an event back in its queue';
  }

  if (message.properties.replyTo) {
    const ack = () => void settle('ack');
    return { caller, onRejected: ack, onFailed: ack };
  }
  const onFailed = () => void settle('nack', true, UNKNOWN_MS);
  return { caller, onFailed, event: { isPatient: false, turnDown } };
}

const settled = new WeakSet<Message>();

/** RabbitMQ closes a channel on a message's second ack, as a filter of the app's might send. */
function watch(channel: Channel): Connection {
  for (const verdict of ['ack', 'nack', 'reject'] as const) {
    const original = channel[verdict];
    channel[verdict] = (message, ...rest) => {
      if (settled.has(message)) return;
      settled.add(message);
      original.call(channel, message, ...rest);
    };
  }
  let isClosed = false;
  channel.once('close', () => (isClosed = true));
  return new Connection(() => isClosed, channel, ['close']);
}
