import { randomBytes } from 'node:crypto';
import { StoreFault } from '../../engine/store.js';
import type { Batch, Command } from './batch.js';
import type { Connection } from './connection.js';
import { explain, isAnswer, isForbidden } from './errors.js';
import { Flight, type Lanes } from './flight.js';
import type { LastAnswers } from './last-answers.js';
import { SERIAL_DIGITS, TOO_EARLY } from './lua/replies.js';
import { askingScript } from './scripts.js';
import type { Slots } from './slots.js';
import type { Watchdog } from './watchdog.js';

/** Operations in flight: about 20 ms of Redis's time, so that our own line misses no deadline. */
const MAX_LOAD = 1024;

export interface PipelineHost {
  readonly connection: Connection;
  readonly watchdog: Watchdog;
  readonly lastAnswers: LastAnswers;
  commandOf(batch: Batch): Command;
  /** Something is amiss, so the server has to be checked. */
  doubt(what: 'connection' | 'data' | 'rights'): void;
  /** A batch has missed its deadline, or Redis won't say what became of it. */
  giveUp(error?: Error): void;
}

/** Sends batches in order, a bounded number at a time, so that each runs once at most, and in its turn. */
export class Pipeline {
  private first: Flight | undefined;
  private last: Flight | undefined;
  private readonly flights = new Set<Flight>();
  private load = 0;
  private isPaused = true;
  private readonly name = randomBytes(9).toString('base64url');
  private serials = 0;
  private readonly lanes = new Map<number, Lanes>();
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

  add(batches: readonly Batch[]): void {
    for (const batch of batches) {
      const flight = new Flight(batch);
      if (this.last) this.last.next = flight;
      else this.first = flight;
      this.last = flight;
    }
    if (batches.length === 1) this.advance();
    else this.host.connection.together(() => this.advance());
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
    const ask = async (flight: Flight) => {
      const { batch, lane, serial } = flight;
      this.land(
        flight,
        await this.host.connection.run(askingScript, batch.slot, [lane.key], ['', serial], true),
      );
    };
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
      this.takeLane(flight);
      flight.serial = String(++this.serials).padStart(SERIAL_DIGITS, '0');
      flight.command = this.host.commandOf(flight.batch);
      this.flights.add(flight);
      this.load += flight.batch.size;
      if (this.lanesOf(flight).parked > 0) this.park(flight);
      else this.send(flight);
    }
  }

  private send(flight: Flight, lacksScript = false): void {
    const { batch, lane, before, command } = flight;
    const keys = before ? [...batch.keys, before.lane.key, lane.key] : [...batch.keys, lane.key];
    const args = [command.input, before ? flight.serial + before.serial : flight.serial];
    if (command.claims) args.push(command.claims);
    flight.isLost = false;
    this.host.connection.run(command.script, batch.slot, keys, args, lacksScript).then(
      (reply) => this.land(flight, reply),
      (error: Error) => this.crash(flight, error),
    );
  }

  /** Redis has answered meanwhile, so its deadline starts anew. */
  private sendAgain(flight: Flight, lacksScript = false): void {
    this.host.watchdog.stop(flight.deadline);
    flight.deadline = this.host.watchdog.start(this.onMiss);
    if (this.isPaused) flight.isLost = true;
    else this.send(flight, lacksScript);
  }

  private park(flight: Flight): void {
    this.host.watchdog.stop(flight.deadline);
    flight.isParked = true;
    this.lanesOf(flight).parked++;
  }

  /** Sends a batch that is now first in its slot, if it was parked, and those parked right behind it. */
  private unpark(first: Flight | undefined): void {
    for (let flight = first; flight?.isParked && !flight.isAbandoned; flight = flight.after) {
      flight.isParked = false;
      this.lanesOf(flight).parked--;
      this.sendAgain(flight);
    }
  }

  private land(flight: Flight, reply: Buffer | number): void {
    if (reply === TOO_EARLY) {
      if (!this.flights.has(flight) || flight.isAbandoned) return;
      return flight.before ? this.park(flight) : this.sendAgain(flight);
    }
    if (!this.remove(flight)) return;
    const { lane, batch } = flight;
    if (typeof reply === 'number') batch.reject(new StoreFault('the call never reached Redis'));
    else {
      const numbers = numbersIn(reply);
      if (lane.isWritten && numbers.at(-1)! < 0) this.host.doubt('data');
      this.host.lastAnswers.note(batch.slot, lane.key, flight.serial, numbers[0]!);
      batch.resolve(numbers);
    }
    lane.isWritten = true;
    this.advance();
  }

  private crash(flight: Flight, error: Error): void {
    if (!this.flights.has(flight) || flight.isAbandoned) return;
    if (error.message.startsWith('NOSCRIPT')) return this.sendAgain(flight, true);
    if (!isAnswer(error)) {
      flight.mayHaveRun = flight.isLost = true;
      return this.host.doubt('connection');
    }
    if (isForbidden(error)) this.host.doubt('rights');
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
    const lanes = this.lanesOf(flight);
    const { before, after } = flight;
    lanes.free.push(flight.lane);
    if (before) before.after = after;
    if (after) after.before = before;
    else lanes.newest = before;
    flight.before = flight.after = undefined;
    if (flight.isParked) lanes.parked--;
    if (!before) this.unpark(after);
    return true;
  }

  private endDrains(): void {
    if (!this.isBusy) for (const resolve of this.drains.splice(0)) resolve();
  }

  private lanesOf({ batch: { slot } }: Flight): Lanes {
    let lanes = this.lanes.get(slot);
    if (!lanes) this.lanes.set(slot, (lanes = { free: [], made: 0, newest: undefined, parked: 0 }));
    return lanes;
  }

  private takeLane(flight: Flight): void {
    const lanes = this.lanesOf(flight);
    flight.lane = lanes.free.pop() ?? {
      key: this.slots.keyIn(flight.batch.slot, `reply:${this.name}.${lanes.made++}`),
      isWritten: false,
    };
    flight.before = lanes.newest;
    if (lanes.newest) lanes.newest.after = flight;
    lanes.newest = flight;
  }
}

function numbersIn(reply: Buffer): number[] {
  const numbers = new Array<number>(reply.length / 8);
  // Lua has a negative zero too.
  for (let at = 0; at < numbers.length; at++) numbers[at] = reply.readDoubleLE(8 * at) + 0;
  return numbers;
}
