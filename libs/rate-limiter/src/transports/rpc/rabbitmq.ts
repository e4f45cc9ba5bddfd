// An event waits in this process while it is unacked, which costs the broker nothing. It goes back to
// its queue only near the broker's time limit, as a quorum queue drops an event after 20 returns.

import type { EventEmitter } from 'node:events';
import type { Clock } from '../../engine/clock.js';
import { oncePer } from '../../options/recent.js';
import { Connection } from '../connection.js';
import { newHistory, type Delivery } from './delivery.js';

/** RabbitMQ closes a channel that keeps a message for 30 minutes. */
const LONGEST_MS = 25 * 60_000;
const FIRST_RETURN_MS = 1000;

interface Message {
  properties: { replyTo?: string; headers?: { 'x-delivery-count'?: unknown } };
}

type Verdict = 'ack' | 'nack' | 'reject';
type Channel = EventEmitter & Record<Verdict, (message: Message, ...rest: boolean[]) => void>;

interface RmqContext {
  getMessage(): Message;
  getChannelRef(): Channel;
}

/** The channels of servers with `noAck: false`. Nothing on a message or its channel says so. */
const ackedByHand = new WeakSet<object>();

export function watchRabbit(server: {
  handleMessage(message: never, channel: never): unknown;
}): void {
  // eslint-disable-next-line @typescript-eslint/unbound-method -- it is called on its server
  const original = server.handleMessage;
  server.handleMessage = function (this: typeof server & { noAck?: boolean }, message, channel) {
    if (!this.noAck) ackedByHand.add(channel);
    return original.call(this, message, channel);
  };
}

/** With `noAck: false`, a message that no handler gets has to be acked or nacked here. */
export function rabbitDelivery(args: unknown[], clock: Clock, isEvent: boolean): Delivery {
  const context = args[1] as RmqContext;
  const [message, channel] = [context.getMessage(), context.getChannelRef()];
  if (!ackedByHand.has(channel)) return {};
  const deadline = clock.now() + LONGEST_MS;
  const leftMs = () => Math.max(0, deadline - clock.now());
  const caller = connectionOf(channel);

  function send(verdict: Verdict, requeue = false): void {
    try {
      channel[verdict](message, false, requeue);
    } catch {
      // The channel has closed, which puts the message back.
    }
  }

  /** Each return takes twice as long as the last, so that 20 of them outlast a failing policy function. */
  function putBack(retryAfterMs = 0): undefined {
    if (returning.has(message)) return;
    returning.add(message);
    const returns = Number(message.properties.headers?.['x-delivery-count']) || 0;
    const delayMs = Math.max(retryAfterMs, FIRST_RETURN_MS * 2 ** Math.max(0, returns));
    clock.schedule(Math.min(delayMs, leftMs()), () => {
      returning.delete(message);
      send('nack', true);
    });
  }

  function giveUp(): string {
    if (answered.has(message)) return 'left to the app';
    send('nack');
    return 'nacked';
  }

  if (!isEvent && message.properties.replyTo) {
    const ack = () => void send('ack');
    return { caller, onRejected: ack, onFailed: ack };
  }
  const event = {
    get maxWaitMs() {
      return leftMs();
    },
    get longestWaitMs() {
      return leftMs();
    },
    holdsUpOthers: false,
    history: newHistory(),
    putBack,
    giveUp,
  };
  return {
    caller,
    // The broker no longer keeps an event that the app has acked.
    get event() {
      return answered.has(message) ? undefined : event;
    },
  };
}

/** The messages that have been acked or nacked. */
const answered = new WeakSet<Message>();
/** The messages whose return is scheduled. Another handler's ack must not take them away. */
const returning = new WeakSet<Message>();

/**
 * Also lets only a message's first ack or nack through. RabbitMQ closes the channel on a second, which an app's
 * exception filter might send for a message that we have answered.
 */
const connectionOf = oncePer((channel: Channel) => {
  for (const verdict of ['ack', 'nack', 'reject'] as const) {
    const original = channel[verdict];
    channel[verdict] = (message, ...rest) => {
      if (answered.has(message) || returning.has(message)) return;
      answered.add(message);
      original.call(channel, message, ...rest);
    };
  }
  let isClosed = false;
  channel.once('close', () => (isClosed = true));
  return new Connection(() => isClosed, channel, ['close']);
});
