// kafkajs finishes every batch of a fetch before it fetches again, so an event that waits holds up all
// partitions and topics of its broker. An event therefore waits in place for a second at most. After that
// its partition is paused, and the event is fetched again when its limit has room.
//
// kafkajs marks a message's `offset` as done once `eachMessage` has returned. So an event is put back by
// lowering that field, for the event and for the rest of its batch, which no handler gets. A `seek` would
// act only at the next fetch, and a shutdown or a rebalance before that would lose the event.

import { callerWith } from '../../engine/admission/caller.js';
import { systemClock, type Clock } from '../../engine/clock.js';
import { oncePer } from '../../options/recent.js';
import { EventTurnedDown, newHistory, type Delivery, type EventHistory } from './delivery.js';

const IN_PLACE_MS = 1000;
/** A paused event looks this often whether a reset or an override has made room. */
const LONGEST_PAUSE_MS = 30_000;
/** How often a waiting event asks for a heartbeat. kafkajs sends one only every `heartbeatInterval`. */
const BEAT_MS = 250;
const STOPPED = 'The consumer stopped while a message waited for a rate limit.';
const UNCOMMITTED = 'An event has to wait for a rate limit. It stays uncommitted.';

type Consumer = Record<'stop' | 'disconnect', () => Promise<void>>;

/** What kafkajs gives to `eachMessage`. The events of a batch share one `pause`, which returns `resume`. */
interface Payload {
  message: { offset: string };
  heartbeat: object;
  pause?: () => () => void;
}

interface KafkaContext {
  getMessage(): { offset: string; headers?: Record<string, unknown> };
  getTopic(): string;
  getPartition(): number;
  getConsumer(): Consumer;
  getHeartbeat(): () => Promise<void>;
}

interface Batch {
  /** How long the batch's events have waited in place. */
  waitedMs: number;
  /** Set once the rest of the batch is left for a later fetch: the last offset that is done. */
  stoppedAt?: string;
}

interface Partition {
  /** The event that was delivered last. */
  event?: { offset: string; batch: Batch; history: EventHistory };
  cancelResume?: () => void;
}

/** The payloads, by their heartbeat function, which is all that a handler's context has of a payload. */
const fetched = new WeakMap<object, { payload: Payload; batch: Batch }>();
/** The batches, by the `pause` function that their events share. */
const batches = new WeakMap<object, Batch>();

/** Wraps Nest's `eachMessage` callback, to get at each payload and to skip the rest of a batch that was stopped. */
export function watchKafka(server: { getMessageHandler(): (payload: never) => unknown }): void {
  // eslint-disable-next-line @typescript-eslint/unbound-method -- it is called on its server
  const original = server.getMessageHandler;
  server.getMessageHandler = function () {
    const handle = original.call(this);
    return async (payload: Payload) => {
      const { message, pause } = payload;
      if (!pause) return handle(payload as never);
      const { offset } = message;
      const batch = batches.get(pause) ?? { waitedMs: 0 };
      if (batch.stoppedAt !== undefined) return void (message.offset = batch.stoppedAt);
      batches.set(pause, batch);
      fetched.set(payload.heartbeat, { payload, batch });
      await handle(payload as never);
      // At 10 a second, a batch of 1,000 events would keep the other partitions waiting for 100 s.
      const hadItsTurn = batch.waitedMs > IN_PLACE_MS;
      if (message.offset !== offset || hadItsTurn) batch.stoppedAt = message.offset;
      return undefined;
    };
  };
}

export function kafkaDelivery(args: unknown[], clock: Clock, isEvent: boolean): Delivery {
  const context = args[1] as KafkaContext;
  const { offset, headers } = context.getMessage();
  const isRequest = !isEvent && headers?.kafka_correlationId && headers.kafka_replyTopic;
  // With a server of the app's own, or kafkajs before 2.1, events wait in place, however long.
  const { payload, batch = { waitedMs: 0 } } = fetched.get(context.getHeartbeat()) ?? {};
  const consumer = stateOf(context.getConsumer());
  const place = `${context.getTopic()}, partition ${context.getPartition()}`;
  const partition = consumer.partitionAt(place);
  const controller = new AbortController();

  function putBack(retryAfterMs = IN_PLACE_MS + 1): Error | undefined {
    if (!payload) return new Error(UNCOMMITTED);
    payload.message.offset = String(BigInt(offset) - 1n);
    // A short pause would make the partition miss the next fetch, which may take 5 s.
    if (retryAfterMs <= IN_PLACE_MS) return undefined;
    partition.cancelResume?.();
    const pauseMs = Math.min(retryAfterMs, LONGEST_PAUSE_MS);
    partition.cancelResume = clock.schedule(pauseMs, payload.pause!());
    return undefined;
  }

  function leave(error: unknown): void {
    const cause = isRequest || !payload ? error : putBack(0);
    controller.abort(new EventTurnedDown('', { cause }));
  }

  /** The time to the next heartbeat. It is carried across waits, so that five of 50 ms send one. */
  let leftMs = BEAT_MS;

  async function during<T>(step: PromiseLike<T>): Promise<T> {
    const startedAt = systemClock.now();
    let dueAt = startedAt + leftMs;
    const beat = () => {
      if (consumer.stops > 0) return leave(new Error(STOPPED));
      // A heartbeat fails during a rebalance. The whole group then waits for this handler, so stop waiting.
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
      batch.waitedMs += systemClock.now() - startedAt;
    }
  }

  const event = {
    maxWaitMs: payload ? IN_PLACE_MS : Infinity,
    longestWaitMs: Infinity,
    holdsUpOthers: true,
    history: historyOf(partition, offset, batch),
    place: `${place}, offset ${offset}`,
    putBack,
    giveUp: () => 'passed over',
  };
  return { caller: callerWith(controller.signal), during, event: isRequest ? undefined : event };
}

/** Only an event that was put back keeps its history. One that kafkajs retries, or the app seeks, starts afresh. */
function historyOf(partition: Partition, offset: string, batch: Batch): EventHistory {
  const last = partition.event;
  const wasPutBack = last?.batch.stoppedAt !== undefined && last.batch.stoppedAt !== offset;
  const isSame = last?.offset === offset && (last.batch === batch || wasPutBack);
  partition.event = { offset, batch, history: isSame ? last.history : newHistory() };
  return partition.event.history;
}

class ConsumerState {
  /** How many calls are stopping the consumer. */
  stops = 0;
  private readonly partitions = new Map<string, Partition>();

  constructor(consumer: Consumer) {
    // A consumer waits for its handlers before it says that it stops, and Nest stops it before any hook runs.
    for (const name of ['stop', 'disconnect'] as const) {
      const original = consumer[name];
      consumer[name] = () => {
        this.stops++;
        return original.call(consumer).finally(() => this.stops--);
      };
    }
  }

  partitionAt(place: string): Partition {
    if (!this.partitions.has(place)) this.partitions.set(place, {});
    return this.partitions.get(place)!;
  }
}

const stateOf = oncePer((consumer: Consumer) => new ConsumerState(consumer));
