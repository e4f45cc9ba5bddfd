import { randomBytes } from 'node:crypto';
import { StoreFault } from '../../engine/store.js';
import type { Batch } from './batch.js';
import type { Connection } from './connection.js';
import { explain, isAnswer } from './errors.js';
import { HAD_LANE, NOT_RUN, SERIAL_DIGITS, WROTE_LANE } from './lua/replies.js';
import type { Slots } from './slots.js';
import type { Deadline, Watchdog } from './watchdog.js';

/** Operations in flight: about 20 ms of Redis's time, so that our own line misses no deadline. */
const MAX_LOAD = 1024;

/** A key in which Redis keeps a reply. It carries one batch at a time. */
interface Lane {
  readonly key: string;
  isWritten: boolean;
}

/** A batch, from its place in line until it is known what became of it. */
class Flight {
  next: Flight | undefined = undefined;
  deadline: Deadline | undefined = undefined;
  lane!: Lane;
  serial = '';
  input = '';
  /** Whether it has ever been sent without an answer, and whether it is yet to be sent again. */
  mayHaveRun = false;
  isLost = false;
  /** Its calls have been failed, and only their late results wait for it. */
  isAbandoned = false;

  constructor(readonly batch: Batch) {}
}

export interface PipelineHost {
  readonly connection: Connection;
  readonly watchdog: Watchdog;
  inputOf(batch: Batch): string;
  /** Something is amiss, so the server has to be checked. */
  doubt(what: 'connection' | 'data'): void;
  /** A batch has missed its deadline, or Redis won't say what became of it. */
  giveUp(error?: Error): void;
}

/** Sends batches in order, a bounded number at a time, so that each runs once at most. */
export class Pipeline {
  private first: Flight | undefined;
  private last: Flight | undefined;
  private readonly flights = new Set<Flight>();
  private load = 0;
  private isPaused = true;
  private readonly name = randomBytes(9).toString('base64url');
  private serials = 0;
  private readonly lanes = new Map<number, { free: Lane[]; made: number }>();
  private readonly drains: (() => void)[] = [];
  private readonly onMiss = () => this.host.giveUp();

  constructor(
    private readonly host: PipelineHost,
    private readonly slots: Slots,
  ) {}

  get hasAbandoned(): boolean {
    return [...this.flights].some(({ isAbandoned }) => isAbandoned);
  }

  /** Whether any call waits for an answer. */
  get isBusy(): boolean {
    return this.first !== undefined || [...this.flights].some(({ isAbandoned }) => !isAbandoned);
  }

  add(batch: Batch): void {
    const flight = new Flight(batch);
    if (this.last) this.last.next = flight;
    else this.first = flight;
    this.last = flight;
    this.advance();
  }

  /** Waits until every call has an answer or has failed. */
  drain(): Promise<void> {
    return new Promise((resolve) => {
      this.drains.push(resolve);
      this.endDrains();
    });
  }

  pause(): void {
    this.isPaused = true;
    this.advance();
  }

  resume(): void {
    this.isPaused = false;
    for (const flight of this.flights) if (flight.isLost) this.send(flight);
    this.advance();
  }

  /** Fails every call. Those that Redis may have run get a late result. */
  failAll(error: Error): void {
    for (const flight of this.flights) {
      if (flight.isAbandoned) continue;
      flight.isAbandoned = flight.mayHaveRun = true;
      this.host.watchdog.stop(flight.deadline);
      flight.batch.abandon(error.message);
    }
    for (let flight = this.first; flight; flight = flight.next) {
      this.host.watchdog.stop(flight.deadline);
      flight.batch.reject(error);
    }
    this.first = this.last = undefined;
    this.endDrains();
  }

  /** Asks Redis what became of the abandoned batches. One that has not run never will. */
  async settleAbandoned(): Promise<void> {
    const abandoned = [...this.flights].filter(({ isAbandoned }) => isAbandoned);
    const ask = async (flight: Flight) =>
      this.land(flight, await this.host.connection.run([flight.lane.key], '', flight.serial));
    await Promise.all(abandoned.map(ask));
  }

  /** Ends the wait for late results. */
  close(error: Error): void {
    this.failAll(error);
    for (const flight of this.flights) if (this.remove(flight)) flight.batch.reject(error);
  }

  /** A batch's deadline starts when it is sent, or when it is first in a line that stands still. */
  private advance(): void {
    if (this.drains.length > 0) this.endDrains();
    for (let flight = this.first; flight; flight = this.first) {
      if (!this.isPaused && this.load >= MAX_LOAD) return;
      flight.deadline ??= this.host.watchdog.start(this.onMiss);
      if (this.isPaused) return;
      this.first = flight.next;
      flight.next = undefined;
      if (!this.first) this.last = undefined;
      flight.lane = this.takeLane(flight.batch.slot);
      flight.serial = String(++this.serials).padStart(SERIAL_DIGITS, '0');
      flight.input = this.host.inputOf(flight.batch);
      flight.batch.keys.push(flight.lane.key);
      this.flights.add(flight);
      this.load += flight.batch.size;
      this.send(flight);
    }
  }

  private send(flight: Flight): void {
    flight.isLost = false;
    this.host.connection.run(flight.batch.keys, flight.input, flight.serial).then(
      (reply) => this.land(flight, reply),
      (error: Error) => this.crash(flight, error),
    );
  }

  private land(flight: Flight, reply: number[]): void {
    if (!this.remove(flight)) return;
    const { lane, batch } = flight;
    const flags = reply.at(-1)!;
    if (lane.isWritten && !(flags & HAD_LANE)) this.host.doubt('data');
    lane.isWritten = (flags & (HAD_LANE | WROTE_LANE)) !== 0;
    if (flags & NOT_RUN) batch.reject(new StoreFault('the call never reached Redis'));
    else batch.resolve(reply);
    this.advance();
  }

  private crash(flight: Flight, error: Error): void {
    if (!this.flights.has(flight) || flight.isAbandoned) return;
    if (!isAnswer(error)) {
      flight.mayHaveRun = flight.isLost = true;
      return this.host.doubt('connection');
    }
    // That a second try was refused says nothing of the first.
    if (flight.mayHaveRun) return this.host.giveUp(error);
    this.remove(flight);
    flight.batch.reject(explain(error));
    this.advance();
  }

  private remove(flight: Flight): boolean {
    if (!this.flights.delete(flight)) return false;
    this.host.watchdog.stop(flight.deadline);
    this.load -= flight.batch.size;
    this.lanes.get(flight.batch.slot)!.free.push(flight.lane);
    return true;
  }

  private endDrains(): void {
    if (!this.isBusy) for (const resolve of this.drains.splice(0)) resolve();
  }

  private takeLane(slot: number): Lane {
    let lanes = this.lanes.get(slot);
    if (!lanes) this.lanes.set(slot, (lanes = { free: [], made: 0 }));
    return (
      lanes.free.pop() ?? {
        key: this.slots.keyIn(slot, `reply:${this.name}.${lanes.made++}`),
        isWritten: false,
      }
    );
  }
}
