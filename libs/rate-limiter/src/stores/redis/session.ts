// A session is the store's link to Redis, from `open` to `close`. Its rule is that batches go only to a
// server that has been checked since the connection was last lost. Every reconnect takes one path:
//
// 1. Read the data epochs, which tell whether the server has come back empty.
// 2. Read the reply keys, which tell what it has lost and which unanswered batches ran.
// 3. Send the other batches again, in order.
//
// Calls wait for all that until their deadline. If the deadline passes or the check fails, the session
// has a `fault`, and calls fail at once until a later check passes.
import { systemClock } from '../../engine/clock.js';
import { StoreFault } from '../../engine/store.js';
import type { Batch } from './batch.js';
import { backOff, CONNECT_MS } from './clients.js';
import { Connection, type ConnectionListener } from './connection.js';
import { DataEpochs, type EpochChange } from './data-epochs.js';
import { CLOSED, explain, isAnswer } from './errors.js';
import { ACL_CHECK_SCRIPT } from './lua/acl-check.js';
import type { RedisSettings } from './options.js';
import { Pipeline, type PipelineHost, type Recheck } from './pipeline.js';
import { ReplyCache } from './reply-cache.js';
import { scriptOf } from './scripts.js';
import type { Slots } from './slots.js';
import { Watchdog } from './watchdog.js';

const aclCheck = scriptOf(ACL_CHECK_SCRIPT);

export interface SessionListener {
  /** `noticedAt` is when the first sign of the change came. */
  onEpochChange(change: EpochChange, noticedAt: number): void;
  /** A new connection has been checked, and the reply keys say what its server lacks. */
  onReconnect(): void;
  onServer(server: { enforcesSlots: boolean; evictionPolicy: string | undefined }): void;
}

/** One connection to Redis, with the checks that keep batches from a server in an unknown state. */
export class Session implements ConnectionListener, PipelineHost {
  readonly connection: Connection;
  readonly pipeline: Pipeline;
  /** Until the first check has ended, a step may take as long as connecting does. */
  watchdog: Watchdog;
  /** How often the connection has been lost, counting the start as once. */
  disconnects = 1;
  private readonly usualWatchdog: Watchdog;
  /** However long calls may wait, a server that takes no connection for a while is down. */
  private readonly connectWatchdog = new Watchdog(CONNECT_MS);
  private cancelConnectDeadline: (() => void) | undefined;
  private readonly epochs: DataEpochs;
  /** Why calls fail at once, until a check has passed. */
  private fault: Error | undefined;
  /** What the next check has to look into. A check is due while this set is not empty. */
  private due = new Set<Recheck>(['connection']);
  /** The value of `disconnects` when a connection last chose its database, and when a check last passed. */
  private selectedAt = 0;
  private checkedAt = 0;
  /** Whether the server answered the last check with a refusal, as a full one does. Such a server can still be read. */
  private isRefusing = false;
  private isEmptied = false;
  private flushNoticedAt: number | undefined;
  private isChecking = false;
  private failures = 0;
  private cancelRetry: (() => void) | undefined;
  private readonly probes = new Set<(error?: Error) => void>();
  private state: 'starting' | 'running' | 'closed' = 'starting';

  constructor(
    readonly settings: RedisSettings,
    private readonly slots: Slots,
    private readonly listener: SessionListener,
  ) {
    const { source, timeoutMs } = settings;
    this.usualWatchdog = new Watchdog(timeoutMs);
    this.watchdog = new Watchdog(Math.max(timeoutMs, CONNECT_MS));
    this.connection = new Connection(source, timeoutMs, this);
    this.pipeline = new Pipeline(this, new ReplyCache(slots));
    this.epochs = new DataEpochs(this.connection, slots, (change) => this.onEpochChange(change));
  }

  send(batches: readonly Batch[]): void {
    if (this.fault) for (const batch of batches) batch.reject(this.fault);
    else this.pipeline.add(batches);
  }

  /** Passes once the server has been checked anew. */
  probe(): Promise<void> {
    if (this.state === 'closed') return Promise.reject(this.fault!);
    return new Promise((resolve, reject) => {
      const cancelDeadline = this.watchdog.start(() => this.giveUp());
      this.probes.add((error) => {
        cancelDeadline();
        if (error) reject(error);
        else resolve();
      });
      if (this.due.size === 0 && !this.isChecking) this.recheck('health');
      else if (this.fault) void this.check();
    });
  }

  /**
   * Sends commands that are safe to repeat and so need no batch, as a replicated map's are. Throws unless Redis
   * can be read. A failure here starts no outage, but if Redis is silent the connection is checked again.
   */
  async aside<T>(send: (connection: Connection) => Promise<T>): Promise<T> {
    if (this.state === 'starting' && !this.fault) await this.probe().catch(() => {});
    const isChecked = !this.fault && this.checkedAt === this.disconnects;
    const isReadable = this.isRefusing && this.selectedAt === this.disconnects;
    if (!isChecked && !isReadable) throw this.fault ?? this.silence();
    try {
      return await this.watchdog.watch(send(this.connection));
    } catch (error) {
      if (!isAnswer(error as Error)) this.recheck('health');
      throw error;
    }
  }

  close(): void {
    this.state = 'closed';
    this.isRefusing = false;
    const error = new StoreFault(CLOSED);
    this.fail(error);
    this.pipeline.close(error);
    this.cancelRetry?.();
    this.connection.close();
  }

  retryDelay(attempt: number): number {
    // A server may take each connection and then refuse us, as a read-only one does.
    return backOff(attempt + this.failures);
  }

  onOpen(): void {
    this.cancelConnectDeadline?.();
    this.cancelConnectDeadline = undefined;
    void this.check();
  }

  onClose(): void {
    this.onNodeClose();
    // A call waits out a reconnect, but not the first connect or a known outage.
    if (this.state === 'starting' || this.fault) return this.fail(this.silence());
    this.cancelConnectDeadline ??= this.connectWatchdog.start(() => this.fail(this.silence()));
  }

  onNodeClose(): void {
    this.disconnects++;
    this.recheck('connection');
  }

  onSlotsMoved(): void {
    if (this.epochs.areMisplaced) this.recheck('health');
  }

  recheck(what: Recheck): void {
    this.due.add(what);
    if (what === 'data') this.flushNoticedAt ??= this.settings.clock.now();
    if (what === 'connection') this.pipeline.pause();
    if (this.failures === 0) void this.check();
  }

  giveUp(error?: Error): void {
    this.connection.dropSilent();
    this.fail(error ? explain(error) : this.silence());
    this.recheck('connection');
  }

  private onEpochChange(change: EpochChange): void {
    this.listener.onEpochChange(change, this.flushNoticedAt ?? this.settings.clock.now());
    if (change !== 'emptied') return;
    this.isEmptied = true;
    // The calls that wait were made before any snapshot was put back.
    this.pipeline.failAll(new StoreFault('it has restarted'));
  }

  private silence(): StoreFault {
    const { connection, watchdog } = this;
    return new StoreFault(connection.isOpen ? watchdog.silence : connection.lastError);
  }

  private fail(error: Error): void {
    this.fault = error;
    this.pipeline.failAll(error);
    this.endProbes(error);
  }

  private endProbes(error?: Error): void {
    this.watchdog = this.usualWatchdog;
    for (const end of this.probes) end(error);
    this.probes.clear();
  }

  private async check(): Promise<void> {
    if (this.isChecking || this.state === 'closed' || this.due.size === 0) return;
    this.cancelRetry?.();
    if (!this.connection.isOpen) return this.checkLater();
    const { due } = this;
    [this.due, this.isChecking] = [new Set(), true];
    const error = await this.checkServer(due).catch((failure: Error) => failure);
    this.isChecking = false;
    if ((this.state as string) === 'closed') return;
    this.isRefusing = !!error && isAnswer(error);
    if (error) {
      for (const what of due) this.due.add(what);
      if (isAnswer(error) || this.fault) this.fail(explain(error));
      return this.checkLater();
    }
    this.failures = 0;
    if (this.due.size > 0) return this.check();
    this.fault = this.flushNoticedAt = undefined;
    this.state = 'running';
    this.pipeline.resume();
    this.endProbes();
  }

  private async checkServer(due: Set<Recheck>): Promise<void> {
    const { watchdog, connection, epochs, pipeline, slots, disconnects } = this;
    const isNewConnection = disconnects !== this.checkedAt;
    if (isNewConnection) await watchdog.watch(connection.select());
    this.selectedAt = disconnects;
    const [server] = await watchdog.watch(
      Promise.all([
        isNewConnection && connection.describeServer(slots.twoApart),
        epochs.check(isNewConnection),
      ]),
    );
    if (server) this.listener.onServer(server);
    // Redis has refused a command. The epochs use only a few, so without this ACL check the outage would end
    // here and start again at the next call.
    if (due.has('acl')) {
      const keys = epochs.edgeSlots().map((slot) => slots.keyIn(slot, 'acl-check'));
      await watchdog.watch(Promise.all(keys.map((key) => connection.evaluate(aclCheck, [key]))));
    }
    if (due.has('connection')) {
      await pipeline.reconcile(this.isEmptied);
      this.isEmptied = false;
      this.listener.onReconnect();
    }
    await pipeline.settleAbandoned();
    this.checkedAt = disconnects;
  }

  private checkLater(): void {
    this.connection.dropSilent();
    this.connection.reconnect(++this.failures);
    this.cancelRetry = systemClock.schedule(backOff(this.failures), () => void this.check());
  }
}
