import { callerWith } from '../../engine/admission/caller.js';
import { systemClock } from '../../engine/clock.js';
import { EventTurnedDown, type Delivery } from './delivery.js';

/** kafkajs itself sends one only every `heartbeatInterval`. */
const BEAT_MS = 250;
const STOPPED =
  'The consumer stopped while a message waited for a rate limit. It stays uncommitted.';

type Consumer = Record<'stop' | 'disconnect', () => Promise<void>>;

interface KafkaContext {
  getMessage(): { offset: string; headers?: Record<string, unknown> };
  getTopic(): string;
  getPartition(): number;
  getConsumer(): Consumer;
  getHeartbeat(): () => Promise<void>;
}

/** A partition is read in order, so an event waits where it is. An error leaves it uncommitted. */
export function deliveryOf(args: unknown[], _host: unknown, isEvent: boolean): Delivery {
  const context = args[1] as KafkaContext;
  const { offset, headers } = context.getMessage();
  const isAnswered = !isEvent && headers?.kafka_correlationId && headers.kafka_replyTopic;
  const stops = stopsOf(context.getConsumer());
  const controller = new AbortController();
  const leave = (cause: unknown) => controller.abort(new EventTurnedDown('', { cause }));

  /** Short waits add up to a beat. */
  let leftMs = BEAT_MS;

  async function during<T>(step: PromiseLike<T>): Promise<T> {
    let dueAt = systemClock.now() + leftMs;
    const beat = () => {
      if (stops.count > 0) return leave(new Error(STOPPED));
      // It fails in a rebalance, which waits for us. kafkajs joins again when it gets that error back.
      context.getHeartbeat()().catch(leave);
      dueAt = systemClock.now() + BEAT_MS;
      cancel = systemClock.schedule(BEAT_MS, beat);
    };
    let cancel = systemClock.schedule(leftMs, beat);
    try {
      return await step;
    } finally {
      cancel();
      leftMs = Math.max(0, dueAt - systemClock.now());
    }
  }

  const event = {
    place: `${context.getTopic()}, partition ${context.getPartition()}, offset ${offset}`,
    giveUp: () => 'passed over',
  };
  return { caller: callerWith(controller.signal), during, event: isAnswered ? undefined : event };
}

const stopsByConsumer = new WeakMap<Consumer, { count: number }>();

/** A consumer waits for its handlers before it says that it stops, and Nest stops it before any hook runs. */
function stopsOf(consumer: Consumer) {
  const known = stopsByConsumer.get(consumer);
  if (known) return known;
  const stops = { count: 0 };
  stopsByConsumer.set(consumer, stops);
  for (const name of ['stop', 'disconnect'] as const) {
    const original = consumer[name];
    consumer[name] = () => {
      stops.count++;
      return original.call(consumer).finally(() => stops.count--);
    };
  }
  return stops;
}
