import type { EventEmitter } from 'node:events';
import { Connection, connectionOf } from '../connection.js';
import type { Delivery, DeliveryHost } from './delivery.js';

const SHORTEST_MS = 100;
const UNKNOWN_MS = 1000;
/** RabbitMQ closes a channel that keeps a message for 30 minutes. */
const LONGEST_MS = 600_000;
/** The least delay for each event that is held already, or a backlog would go round without rest. */
const SPACING_MS = 2;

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
export function deliveryOf(args: unknown[], host: DeliveryHost, isEvent: boolean): Delivery {
  const context = args[1] as RmqContext;
  const [message, channel] = [context.getMessage(), context.getChannelRef()];
  if (!host.acksByHand(channel)) return {};
  const caller = connectionOf(channel, () => watch(channel));

  function send(verdict: Verdict, requeue = false): void {
    try {
      channel[verdict](message, false, requeue);
    } catch {
      // The channel has closed, which puts the message back.
    }
  }

  function putBack(retryAfterMs = UNKNOWN_MS): boolean {
    if (settled.has(message)) return returning.has(message);
    settled.add(message);
    returning.add(message);
    const count = (change: number) => held.set(channel, (held.get(channel) ?? 0) + change);
    const delayMs = Math.max(retryAfterMs, SHORTEST_MS, count(1).get(channel)! * SPACING_MS);
    host.clock.schedule(Math.min(delayMs, LONGEST_MS), () => {
      count(-1);
      settled.delete(message);
      send('nack', true);
    });
    return true;
  }

  function giveUp(): string {
    if (settled.has(message)) return 'left to the app';
    send('nack');
    return 'nacked';
  }

  if (!isEvent && message.properties.replyTo) {
    const ack = () => void send('ack');
    return { caller, onRejected: ack, onFailed: ack };
  }
  return { caller, event: { putBack, giveUp } };
}

const settled = new WeakSet<Message>();
/** Those of them that we have put back, as one of an event's several handlers may find. */
const returning = new WeakSet<Message>();
const held = new WeakMap<Channel, number>();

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
