import { systemClock } from '../../engine/clock.js';
import { StoreFault } from '../../engine/store.js';
import type { Batch, Command } from './batch.js';
import type { SideCommands, SideLink } from './board-keys.js';
import { backOff, CONNECT_MS } from './clients.js';
import { Connection, type ConnectionListener } from './connection.js';
import { CLOSED, explain, isAnswer } from './errors.js';
import { LastAnswers } from './last-answers.js';
import { Markers, type Change } from './markers.js';
import type { RedisSettings } from './options.js';
import { Pipeline, type PipelineHost } from './pipeline.js';
import type { Slots } from './slots.js';
import { Watchdog, type Deadline } from './watchdog.js';

export interface SessionListener {
  /** `noticedAt` is when the first sign of it came. */
  onChange(change: Change, noticedAt: number): void;
  onSlots(areEnforced: boolean): void;
}

/**
 * Our link to Redis, from `open` to `close`. Batches go only to a server that has been checked
 * since the connection was last in doubt. They wait for that check, and for a new connection, until
 * their deadline.
 */
export class Session implements ConnectionListener, PipelineHost, SideLink {
  readonly connection: Connection;
  readonly watchdog: Watchdog;
  readonly lastAnswers: LastAnswers;
  /** Until the first check has ended, a step may take as long as connecting does. */
  private patience: Watchdog;
  /** However long calls may wait, a server that takes no connection for a while is down. */
  private readonly connecting = new Watchdog(CONNECT_MS);
  private reconnect: Deadline | undefined;
  private readonly pipeline: Pipeline;
  private readonly markers: Markers;
  /** Why calls fail at once, until a check has passed. */
  private fault: Error | undefined;
  /** Signs of trouble so far, and as of the last check that passed. */
  private doubts = 1;
  private cleared = 0;
  cuts = 1;
  private checkedCuts = 0;
  private selectedOn = 0;
  /** The `cuts` of a connection that works, to a server that failed the last check: a full one, say. */
  private refusedOn: number | undefined;
  private noticedAt: number | undefined;
  private areRightsInDoubt = false;
  private isChecking = false;
  private failures = 0;
  private cancelRetry: (() => void) | undefined;
  private readonly probes = new Set<(error?: Error) => void>();
  private state: 'starting' | 'running' | 'lingering' | 'closed' = 'starting';

  constructor(
    private readonly settings: RedisSettings,
    slots: Slots,
    private readonly listener: SessionListener,
  ) {
    const { source, timeoutMs, clock } = settings;
    this.watchdog = new Watchdog(timeoutMs);
    this.patience = new Watchdog(Math.max(timeoutMs, CONNECT_MS));
    this.connection = new Connection(source, timeoutMs, this);
    this.lastAnswers = new LastAnswers(this.connection, clock);
    this.pipeline = new Pipeline(this, slots);
    this.markers = new Markers(this.connection, slots, this.onChange);
  }

  get isClosed(): boolean {
    return this.state === 'closed';
  }

  get isBusy(): boolean {
    return this.pipeline.isBusy;
  }

  send(batches: readonly Batch[]): void {
    if (this.state === 'lingering') this.connection.keepAlive(true);
    if (this.fault) for (const batch of batches) batch.reject(this.fault);
    else this.pipeline.add(batches);
  }

  /** Passes once the server has been checked anew. */
  probe(): Promise<void> {
    if (this.state === 'closed') return Promise.reject(this.fault!);
    return new Promise((resolve, reject) => {
      const { patience } = this;
      const deadline = patience.start(() => this.giveUp());
      this.probes.add((error) => {
        patience.stop(deadline);
        if (error) reject(error);
        else resolve();
      });
      if (this.cleared === this.doubts) this.doubt('nothing');
      else if (this.fault) void this.check();
    });
  }

  /** A failure here starts no outage. But if Redis is silent, the connection is looked into. */
  async aside<T>(send: (commands: SideCommands) => Promise<T>): Promise<T> {
    if (this.state === 'starting' && !this.fault) await this.probe().catch(() => {});
    const isChecked = !this.fault && this.cuts === this.checkedCuts;
    if (!isChecked && this.refusedOn !== this.cuts) throw this.fault ?? this.silence();
    try {
      return await this.watchdog.watch(send(this.connection));
    } catch (error) {
      if (!isAnswer(error as Error)) this.doubt('nothing');
      throw error;
    }
  }

  drain(): Promise<void> {
    return this.pipeline.drain();
  }

  /** Stays open for permits that are still in use, but keeps no process alive. */
  linger(): void {
    if (this.fault) return this.close();
    this.state = 'lingering';
    this.connection.keepAlive(false);
  }

  close(): void {
    this.state = 'closed';
    this.refusedOn = undefined;
    const error = new StoreFault(CLOSED);
    this.fail(error);
    this.pipeline.close(error);
    this.cancelRetry?.();
    this.connection.close();
  }

  commandOf(batch: Batch): Command {
    const { clock, leaseTtlMs } = this.settings;
    return batch.command(clock === systemClock ? -1 : clock.now(), clock.wallTime(), leaseTtlMs);
  }

  retryDelay(attempt: number): number {
    // A server may take each connection and then refuse us, as a read-only one does.
    return backOff(attempt + this.failures);
  }

  onOpen(): void {
    this.connecting.stop(this.reconnect);
    this.reconnect = undefined;
    void this.check();
  }

  onClose(): void {
    if (this.state === 'lingering') return this.close();
    this.onNodeClose();
    // A call waits out a reconnect, but not the first connect or a known outage.
    if (this.state === 'starting' || this.fault) return this.fail(this.silence());
    this.reconnect ??= this.connecting.start(() => this.fail(this.silence()));
  }

  onSlotsMoved(): void {
    if (this.markers.areMisplaced) this.doubt('nothing');
  }

  onNodeClose(): void {
    this.cuts++;
    this.doubt('connection');
  }

  /** Only a connection that may lead to another server holds batches back. */
  doubt(what: 'connection' | 'data' | 'rights' | 'nothing'): void {
    if (what === 'rights') this.areRightsInDoubt = true;
    if (what === 'data') this.noticedAt ??= this.settings.clock.now();
    this.doubts++;
    if (what === 'connection') this.pipeline.pause();
    if (this.failures === 0) void this.check();
  }

  giveUp(error?: Error): void {
    this.connection.dropSilent();
    this.fail(error ? explain(error) : this.silence());
    this.doubt('connection');
  }

  private readonly onChange = (change: Change): void => {
    this.lastAnswers.forget(change);
    this.listener.onChange(change, this.noticedAt ?? this.settings.clock.now());
    // Calls that wait were made before anything was put back.
    if (change.kind === 'restarted') this.pipeline.failAll(new StoreFault('it has restarted'));
  };

  private silence(): StoreFault {
    const { connection, patience } = this;
    return new StoreFault(connection.isOpen ? patience.silence : connection.lastError);
  }

  private fail(error: Error): void {
    this.fault = error;
    this.pipeline.failAll(error);
    this.endProbes(error);
  }

  private endProbes(error?: Error): void {
    this.patience = this.watchdog;
    for (const end of this.probes) end(error);
    this.probes.clear();
  }

  private async check(): Promise<void> {
    if (this.isChecking || this.state === 'closed' || this.cleared === this.doubts) return;
    this.cancelRetry?.();
    if (!this.connection.isOpen) return this.checkLater();
    this.isChecking = true;
    const { doubts } = this;
    const error = await this.checkServer().catch((failure: Error) => failure);
    this.isChecking = false;
    if (this.isClosed) return;
    this.refusedOn = error && isAnswer(error) ? this.selectedOn : undefined;
    if (error) {
      if (isAnswer(error) || this.fault) this.fail(explain(error));
      return this.checkLater();
    }
    this.failures = 0;
    if (doubts !== this.doubts) return this.check();
    this.cleared = doubts;
    this.fault = this.noticedAt = undefined;
    if (this.state === 'starting') this.state = 'running';
    this.pipeline.resume();
    this.endProbes();
  }

  private async checkServer(): Promise<void> {
    const { patience, connection, markers, pipeline, cuts } = this;
    const wasCut = cuts !== this.checkedCuts;
    if (wasCut) await patience.watch(connection.select());
    this.selectedOn = cuts;
    const [areEnforced] = await patience.watch(
      Promise.all([wasCut && markers.enforcesSlots(), markers.check(wasCut)]),
    );
    if (wasCut) await patience.watch(this.lastAnswers.check(this.onChange));
    if (wasCut) this.listener.onSlots(areEnforced);
    this.checkedCuts = cuts;
    // The markers need only some of the commands, and a check must not pass where calls would fail.
    if (this.areRightsInDoubt) await patience.watch(markers.drill());
    this.areRightsInDoubt = false;
    while (pipeline.hasAbandoned) await patience.watch(pipeline.settleAbandoned());
  }

  private checkLater(): void {
    if (this.state === 'lingering') return this.close();
    this.connection.dropSilent();
    this.connection.reconnect();
    this.cancelRetry = systemClock.schedule(backOff(++this.failures), () => void this.check());
  }
}
