// Batches go to Redis in order, on one connection, without waiting for each other. When the connection
// is lost, the pipeline pauses. The session then checks the server, and calls `reconcile` and `resume`.
// A batch whose callers still wait is simply sent again, as its reply key makes it run only once. A batch
// that has missed its deadline is `abandoned`: its calls were decided without Redis, so all that matters
// is whether it ran, which their late results then say.
import { systemClock } from '../../engine/clock.js';
import { StoreFault } from '../../engine/store.js';
import type { Batch } from './batch.js';
import { commandOf } from './command.js';
import type { Connection } from './connection.js';
import { explain, isAnswer, isForbidden, NEVER_RAN } from './errors.js';
import type { RedisSettings } from './options.js';
import { isRecent, type BatchId, type ReplyCache } from './reply-cache.js';
import { Reply } from './reply.js';
import { askingScript } from './scripts.js';
import { ANY_SLOT } from './slots.js';
import { removeFrom, type Watchdog } from './watchdog.js';

/** Operations in flight: about 20 ms of Redis's time, so that our own queue misses no deadline. */
const MAX_LOAD = 1024;

/** What has to be checked again. Only a `connection` that may lead to another server holds batches back. */
export type Recheck = 'connection' | 'data' | 'acl' | 'health';

export interface PipelineHost {
  readonly connection: Connection;
  readonly watchdog: Watchdog;
  readonly settings: RedisSettings;
  recheck(what: Recheck): void;
  /** A batch has missed its deadline, or Redis won't say what became of it. */
  giveUp(error?: Error): void;
}

/** A batch, from its first sending until it is known what became of it. */
interface InFlightBatch {
  readonly batch: Batch;
  readonly id: BatchId;
  readonly cancelDeadline: () => void;
  /** `resent` follows `disconnected`. In any state but `sent`, the batch may have run already. */
  state: 'sent' | 'disconnected' | 'resent' | 'abandoned';
}

/** Sends batches in order, a bounded number at a time, so that each runs once at most. */
export class Pipeline {
  private isPaused = true;
  private readonly waiting: Batch[] = [];
  /** Cancels the deadline that runs while the pipeline is paused and a batch waits. */
  private cancelWait: (() => void) | undefined;
  private readonly inFlight: InFlightBatch[] = [];
  private load = 0;
  private dataCheckedAt = systemClock.now();
  private readonly drains: (() => void)[] = [];
  private readonly onMiss = () => this.host.giveUp();

  constructor(
    private readonly host: PipelineHost,
    private readonly replies: ReplyCache,
  ) {}

  /** Whether any call waits for an answer. */
  get isBusy(): boolean {
    return this.waiting.length > 0 || this.inFlight.some(({ state }) => state !== 'abandoned');
  }

  add(batches: readonly Batch[]): void {
    for (const batch of batches) this.waiting.push(batch);
    if (batches.length === 1) this.advance();
    else this.host.connection.together(() => this.advance());
  }

  /** Waits until every call has an answer or has failed. */
  drain(): Promise<void> {
    return new Promise((resolve) => {
      this.drains.push(resolve);
      this.advance();
    });
  }

  pause(): void {
    this.isPaused = true;
    this.advance();
  }

  /** Learns from the reply keys what the server has lost, and what became of the unanswered batches. */
  async reconcile(isEmptied: boolean): Promise<void> {
    const { connection, watchdog } = this.host;
    const unanswered = this.inFlight.filter(({ state }) => state !== 'sent');
    const unknown = await this.replies.compare(
      unanswered.map(({ id }) => id),
      isEmptied,
      (names) => watchdog.watch(Promise.all(names.map((name) => connection.get(name)))),
    );
    for (const each of unanswered) {
      if (!unknown.includes(each.id) || !this.remove(each)) continue;
      for (const operation of each.batch.operations) {
        if (each.state !== 'abandoned') operation.abandon('the reply of a call is gone');
        operation.assumeRan();
      }
    }
  }

  /** Asks Redis what became of the abandoned batches. A batch that has not run by then never will. */
  async settleAbandoned(): Promise<void> {
    const { connection, watchdog } = this.host;
    const ask = async (each: InFlightBatch) => {
      const { key, text } = each.id;
      this.onReply(each, await connection.run(askingScript, key.slot, [key.name], [text], true));
    };
    for (;;) {
      const abandoned = this.inFlight.filter(({ state }) => state === 'abandoned');
      if (abandoned.length === 0) return;
      await watchdog.watch(Promise.all(abandoned.map(ask)));
    }
  }

  resume(): void {
    this.isPaused = false;
    for (const each of this.inFlight) {
      if (each.state !== 'disconnected') continue;
      each.state = 'resent';
      this.send(each);
    }
    this.advance();
  }

  /** Fails every call. The calls that Redis may have run get a late result. */
  failAll(error: Error): void {
    for (const each of this.inFlight) {
      if (each.state === 'abandoned') continue;
      each.state = 'abandoned';
      each.cancelDeadline();
      for (const operation of each.batch.operations) operation.abandon(error.message);
    }
    for (const batch of this.waiting.splice(0)) batch.reject(error);
    this.advance();
  }

  /** Ends the wait for late results. */
  close(error: Error): void {
    this.failAll(error);
    for (const each of [...this.inFlight]) if (this.remove(each)) each.batch.reject(error);
  }

  private advance(): void {
    const { waiting, host } = this;
    if (this.drains.length > 0 && !this.isBusy) for (const end of this.drains.splice(0)) end();
    if (this.isPaused && waiting.length > 0) this.cancelWait ??= host.watchdog.start(this.onMiss);
    else {
      this.cancelWait?.();
      this.cancelWait = undefined;
    }
    while (!this.isPaused && waiting.length > 0 && this.load < MAX_LOAD) {
      const batch = waiting.shift()!;
      const id = this.replies.take(batch.slot);
      const cancelDeadline = host.watchdog.start(this.onMiss);
      const each: InFlightBatch = { batch, id, cancelDeadline, state: 'sent' };
      this.inFlight.push(each);
      this.load += batch.operations.length;
      this.send(each);
    }
  }

  private send(each: InFlightBatch, lacksScript = false): void {
    const { batch, id } = each;
    const { script, args } = commandOf(batch, id.text, this.host.settings);
    const keys = [...batch.keyIndexes.keys(), id.key.name];
    this.host.connection.run(script, batch.slot, keys, args, lacksScript).then(
      (reply) => this.onReply(each, reply),
      (error: Error) => this.onError(each, error),
    );
  }

  private onReply(each: InFlightBatch, raw: Buffer | number): void {
    if (!this.remove(each)) return;
    const { id, batch } = each;
    if (typeof raw === 'number') batch.reject(new StoreFault(NEVER_RAN));
    else {
      const reply = new Reply(raw, id, batch.keyIndexes.size);
      if (!reply.foundReplyKey && id.key.serial > 0) this.suspectFlush(id);
      id.key.serial = id.serial;
      id.key.sentAt = id.sentAt;
      if (!batch.isPlain || batch.slot === ANY_SLOT) id.key.watchedAt = id.sentAt;
      batch.resolve(reply);
    }
    this.advance();
  }

  /** A reply key is gone after a flush. But a key that was idle for a minute has merely expired, which happens all the time. */
  private suspectFlush({ key, sentAt }: BatchId): void {
    if (!isRecent(key.sentAt) && isRecent(this.dataCheckedAt)) return;
    this.dataCheckedAt = sentAt;
    this.host.recheck('data');
  }

  private onError(each: InFlightBatch, error: Error): void {
    if (!this.inFlight.includes(each) || each.state === 'abandoned') return;
    // After a Cluster's last redirection, ioredis puts words of its own before the server's.
    const lacksScript = error.message.includes('NOSCRIPT');
    if (lacksScript && !this.isPaused) return this.send(each, true);
    if (lacksScript || !isAnswer(error)) {
      each.state = 'disconnected';
      return this.host.recheck('connection');
    }
    if (isForbidden(error)) this.host.recheck('acl');
    // Redis has refused the second try, but may have run the first.
    if (each.state === 'resent') return this.host.giveUp(error);
    this.remove(each);
    each.batch.reject(explain(error));
    this.advance();
  }

  private remove(each: InFlightBatch): boolean {
    if (!removeFrom(this.inFlight, each)) return false;
    each.cancelDeadline();
    this.load -= each.batch.operations.length;
    this.replies.release(each.id);
    return true;
  }
}
