// kafkajs finishes every batch of a fetch before it fetches again, so an event that waits holds up all
// partitions and topics of its broker. An event therefore waits in place for a second at most. After that
// its partition is paused, and the event is fetched again when its limit has room.

import { callerWith } from '../../engine/admission/caller.js';
import { systemClock, type Clock } from '../../engine/clock.js';
import { EventTurnedDown, newHistory, type Delivery, type EventHistory } from './delivery.js';

const IN_PLACE_MS = 1000;
/** A paused event looks this often whether a reset or an override has made room. */
const LONGEST_PAUSE_MS = 30_000;
/** kafkajs itself sends one only every `heartbeatInterval`. */
const BEAT_MS = 250;
const STOPPED = 'The consumer stopped while a message waited for a rate limit.';
const UNCOMMITTED = 'An event has to wait for a rate limit. It stays uncommitted.';

interface Consumer extends Record<'stop' | 'disconnect', () => Promise<void>> {
  on(name: 'consumer.end_batch_process', listener: (event: { payload: Place }) => void): unknown;
}

interface Place {
  topic: string;
  partition: number;
}

/** What kafkajs gives to `eachMessage`. `pause` returns the function that resumes. */
interface Payload {
  message: { offset: string };
  heartbeat: object;
  pause(): () => void;
}

interface KafkaContext {
  getMessage(): { offset: string; headers?: Record<string, unknown> };
  getTopic(): string;
  getPartition(): number;
  getConsumer(): Consumer;
  getHeartbeat(): () => Promise<void>;
}

interface Partition {
  /** The event that was delivered last. */
  event?: { offset: string; history: EventHistory };
  /** How long its events have waited in place since the other partitions last had their turn. */
  waitedMs: number;
  /** Set while it is paused only until the end of its batch. */
  resume?: (() => void) | undefined;
}

/** By their heartbeat function, which is all that a handler's context has of a payload. */
const payloads = new WeakMap<object, Payload>();

export function watchKafka(server: { getMessageHandler(): (payload: never) => unknown }): void {
  // eslint-disable-next-line @typescript-eslint/unbound-method -- it is called on its server
  const original = server.getMessageHandler;
  server.getMessageHandler = function () {
    const handle = original.call(this);
    return (payload: Payload) => {
      payloads.set(payload.heartbeat, payload);
      return handle(payload as never);
    };
  };
}

export function kafkaDelivery(args: unknown[], clock: Clock, isEvent: boolean): Delivery {
  const context = args[1] as KafkaContext;
  const { offset, headers } = context.getMessage();
  const isAnswered = !isEvent && headers?.kafka_correlationId && headers.kafka_replyTopic;
  // A server of the app's own may not use `eachMessage`. Its events wait in place, however long.
  const payload = payloads.get(context.getHeartbeat());
  const consumer = stateOf(context.getConsumer());
  const place = { topic: context.getTopic(), partition: context.getPartition() };
  const partition = consumer.partitionAt(place);
  if (partition.event?.offset !== offset) partition.event = { offset, history: newHistory() };
  const controller = new AbortController();

  /** Ends the partition's batch after this event. A short pause would only make it miss the next fetch. */
  function pause(ms: number): void {
    const resume = payload!.pause();
    partition.waitedMs = 0;
    partition.resume = ms <= IN_PLACE_MS ? resume : undefined;
    clock.schedule(Math.min(Math.max(ms, IN_PLACE_MS), LONGEST_PAUSE_MS), resume);
  }

  function putBack(retryAfterMs = IN_PLACE_MS + 1): Error | undefined {
    if (!payload) return new Error(UNCOMMITTED);
    // kafkajs marks this field's offset as done. A `seek` would take that back only at the next
    // fetch, and a shutdown or a rebalance before it would lose the event.
    payload.message.offset = String(BigInt(offset) - 1n);
    return void pause(retryAfterMs);
  }

  function leave(error: unknown): void {
    const cause = isAnswered || !payload ? error : putBack(0);
    controller.abort(new EventTurnedDown('', { cause }));
  }

  /** Short waits add up to a beat. */
  let leftMs = BEAT_MS;

  async function during<T>(step: PromiseLike<T>): Promise<T> {
    const startedAt = systemClock.now();
    let dueAt = startedAt + leftMs;
    const beat = () => {
      if (consumer.stops > 0) return leave(new Error(STOPPED));
      // It fails in a rebalance, which waits for us.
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
      // At 10 a second, a batch of 1,000 events would else keep the other partitions for 100 s.
      partition.waitedMs += systemClock.now() - startedAt;
      const isPutBack = payload?.message.offset !== offset;
      if (partition.waitedMs > IN_PLACE_MS && !isPutBack) pause(0);
    }
  }

  const event = {
    patienceMs: payload ? IN_PLACE_MS : Infinity,
    longestWaitMs: Infinity,
    history: partition.event.history,
    place: `${place.topic}, partition ${place.partition}, offset ${offset}`,
    putBack,
    giveUp: () => 'passed over',
  };
  return { caller: callerWith(controller.signal), during, event: isAnswered ? undefined : event };
}

class ConsumerState {
  /** How many calls are stopping the consumer. */
  stops = 0;
  private readonly partitions = new Map<string, Partition>();

  constructor(consumer: Consumer) {
    consumer.on('consumer.end_batch_process', ({ payload }) => {
      const partition = this.partitionAt(payload);
      partition.resume?.();
      Object.assign(partition, { resume: undefined, waitedMs: 0 });
    });
    // A consumer waits for its handlers before it says that it stops, and Nest stops it before any hook runs.
    for (const name of ['stop', 'disconnect'] as const) {
      const original = consumer[name];
      consumer[name] = () => {
        this.stops++;
        return original.call(consumer).finally(() => this.stops--);
      };
    }
  }

  partitionAt({ topic, partition }: Place): Partition {
    const id = `${partition}:${topic}`;
    if (!this.partitions.has(id)) this.partitions.set(id, { waitedMs: 0 });
    return this.partitions.get(id)!;
  }
}

const states = new WeakMap<Consumer, ConsumerState>();

function stateOf(consumer: Consumer): ConsumerState {
  if (!states.has(consumer)) states.set(consumer, new ConsumerState(consumer));
  return states.get(consumer)!;
}
