// Every call of an app that waits: for a limit under a `queue`, for a leaky bucket's turn, or for the
// end of a pause. There is one `WaitQueue` for each policy and key that has waiters.
//
// A refused stage joins the queue of a policy that refuses it. That queue asks the store again, for
// all of the stage's policies at once. The answer grants the stage, rejects it, or moves it to another
// policy's queue. A grant may be for a leaky bucket's turn a few milliseconds ahead, and the waiter
// is then `booked` until that moment.

import type { RejectionReason } from '../admission/lease.js';
import type { Stage } from '../admission/stage.js';
import type { Ticket } from '../admission/ticket.js';
import type { MaybePromise } from '../maybe-promise.js';
import { MAX_WAITERS } from '../policy/policy.js';
import type { Reporter } from '../report/reporter.js';
import type { SafeStore } from '../safe-store.js';
import { idOf, type Owner } from '../store.js';
import { overflowOf, type Overflow } from './overflow.js';
import { hasOtherWaiters, Precedence } from './precedence.js';
import { SLICE, Slices } from './slices.js';
import { WaitQueue, type QueueOwner } from './wait-queue.js';
import { Waiter, type EntryState, type QueueEntry } from './waiter.js';

/** What is to be done with a stage next. */
export type Next<T> = (stage: Stage) => MaybePromise<T>;

export interface Asker {
  ask<T>(stage: Stage, next: Next<T>): MaybePromise<T>;
}

export class WaitingRoom implements QueueOwner {
  readonly slices: Slices;
  readonly precedence: Precedence;
  private isClosed = false;
  private readonly queues = new Map<string, WaitQueue>();
  private readonly waiters = new Map<Stage, Waiter>();

  constructor(
    private readonly asker: Asker,
    readonly store: SafeStore,
    private readonly reporter: Reporter,
    readonly process: string,
  ) {
    this.slices = new Slices(store.clock);
    this.precedence = new Precedence(this.queues, this.waiters, store.clock, process);
  }

  get queueCount(): number {
    return this.queues.size;
  }

  /** Records a new call's limits on its keys' queues, so that their waiters notice a change of plan. */
  noteLimits(tickets: readonly Ticket[]): void {
    for (const ticket of tickets) {
      const queue = this.queues.get(idOf(ticket.demand));
      if (!queue) continue;
      queue.plans.latest = ticket.baseLimits;
      if (queue.order.first) queue.plans.lookUpIfDue(queue.order.first, this.now());
    }
  }

  /** Has a ticket's quotas count the turns that this process's waiters will take of a leaky bucket. */
  countWaiters(ticket: Ticket): void {
    const { limits } = ticket.demand;
    const queue = limits.isPaced && this.queues.get(idOf(ticket.demand));
    if (!queue) return;
    ticket.readings = ticket.readings.map((reading, at) => {
      const limit = limits.all[at]!;
      return limit.paced ? { ...reading, used: reading.used + queue.waiting.of(limit) } : reading;
    });
  }

  /** Lets a stage wait in the queue of this ticket, until it passes or is turned away. */
  wait<T>(stage: Stage, ticket: Ticket, next: Next<T>): MaybePromise<T> {
    const waiter = this.waiters.get(stage) ?? new Waiter(stage);
    const { caller } = waiter;
    if (caller.hasLeft) stage.failure = { error: caller.reason };
    else if (this.isClosed) stage.turnedAway = { ticket, reason: 'shutdown' };
    if (stage.failure || stage.turnedAway) return next(stage);
    this.waiters.set(stage, waiter);
    if (stage.refused) stage.giveUpEarlierPermits();
    if (stage.refused && !this.join(waiter, ticket)) return next(stage);
    const result = this.suspend(waiter, ticket, next);
    // A listener to the `queued` event may have aborted the call.
    if (!waiter.resume) return result;
    if (stage.refused) this.beginWait(waiter);
    else this.book(waiter, ticket, this.now() + stage.delayMs);
    return result;
  }

  /** The stage has its answer. */
  leave(stage: Stage): void {
    const waiter = this.waiters.size > 0 && this.waiters.get(stage);
    if (!waiter) return;
    this.waiters.delete(stage);
    for (const entry of waiter.entries) this.move(entry, 'out');
  }

  wake(owner: Owner): void {
    if (this.queues.size > 0) this.queues.get(idOf(owner))?.wake();
  }

  /** Wakes each queue whose first waiter's override has changed. */
  followOverrides(): void {
    for (const queue of [...this.queues.values()]) {
      if (queue.order.first?.ticket.isOutdated) queue.wake(SLICE);
    }
  }

  /** Answers every waiter, and lets nobody wait from now on. */
  close(): Promise<void> {
    this.isClosed = true;
    // Newest first, as a leaky bucket takes back only its last turn.
    for (const waiter of [...this.waiters.values()].reverse()) {
      this.slices.run(() => this.turnAway(waiter, 'shutdown'));
    }
    return new Promise((resolve) => this.slices.run(resolve));
  }

  attempt(entry: QueueEntry, queue: WaitQueue): MaybePromise<void> {
    const { waiter } = entry;
    if (this.endIfLeft(waiter)) return;
    if (this.isClosed) return this.turnAway(waiter, 'shutdown');
    // A turn is booked no further ahead than the waiter may wait.
    waiter.stage.horizonMs = Math.max(1, Math.min(2 * queue.leadMs, waiter.deadline - this.now()));
    return this.asker.ask(waiter.stage, () => this.applyAnswer(entry, queue));
  }

  timeOut({ waiter, state }: QueueEntry): void {
    if (state === 'waiting' || state === 'asking') this.turnAway(waiter, 'queueTimeout');
  }

  private applyAnswer(entry: QueueEntry, queue: WaitQueue): void {
    const { waiter, ticket } = entry;
    const { stage } = waiter;
    const startsAt = this.now() + stage.delayMs;
    if (waiter.resume) queue.noteAnswer(entry);
    if (!waiter.resume || waiter.caller.hasLeft) {
      this.handOver(entry, startsAt);
      return void (this.endIfLeft(waiter) || stage.undo());
    }
    if (stage.failure) return waiter.resume();
    if (!stage.refused) return this.book(waiter, ticket, startsAt);
    const awaited = stage.ticketToWaitFor(ticket);
    if (awaited === ticket) {
      return this.isInTime(waiter, ticket) ? this.updateReserved(waiter) : waiter.resume();
    }
    // The turn goes unused. Else one moment with no free permit would empty a leaky bucket's queue.
    if (stage.tickets.some((each) => each.findsPermitsTaken)) {
      queue.nextTurnAt = this.now() + ticket.turnLengthMs;
    }
    if (!awaited || !this.join(waiter, awaited)) return waiter.resume();
    this.beginWait(waiter);
  }

  /** Puts a waiter in a ticket's queue. False if that won't have it, and its stage then says why. */
  private join(waiter: Waiter, ticket: Ticket): boolean {
    const entry = waiter.entryFor(ticket, this.now());
    const maxWaitMs = ticket.holder.patienceMs ?? ticket.queue!.maxWaitMs;
    if (waiter.deadline === Infinity) waiter.deadline = this.now() + maxWaitMs;
    const queue = this.move(entry, 'waiting')!;
    const full = this.overflowOf(queue, ticket);
    if (full && queue.order.victim === entry) {
      waiter.stage.turnedAway = { ticket, reason: 'queueFull', ...full };
    } else if (this.isInTime(waiter, ticket)) {
      this.setCurrent(waiter, entry);
      return true;
    }
    this.move(entry, 'out');
    return false;
  }

  private overflowOf(queue: WaitQueue, ticket: Ticket): Overflow | undefined {
    return overflowOf(queue, ticket) ?? (this.waiters.size > MAX_WAITERS ? {} : undefined);
  }

  /** Whether a waiter may yet pass by its deadline. If not, its stage says so. */
  private isInTime(waiter: Waiter, ticket: Ticket): boolean {
    const { stage } = waiter;
    const queue = this.precedence.queueOf(ticket)!;
    const certainMs = Math.max(ticket.refusal!.certainMs, stage.refused!.refusal!.certainMs);
    const isInOrder = ticket.queue!.order === 'oldestFirst';
    const behindMs = isInOrder && queue.order.first!.waiter !== waiter ? queue.certainMs : 0;
    // A broker's event loses nothing by staying, and a reset or an override may yet make room.
    const staysAnyway = ticket.isKeptEvent && !ticket.holder.holdsUpOthers;
    const waitMs = staysAnyway ? 1 : Math.max(1, certainMs, behindMs);
    if (this.now() + waitMs <= waiter.deadline) return true;
    stage.turnedAway = { ticket, reason: 'queueTimeout' };
    return false;
  }

  /** Starts a waiter's time in the queue that it has joined, which may now have to reject others. */
  private beginWait(waiter: Waiter): void {
    const entry = waiter.current!;
    const queue = this.precedence.queueOf(entry.ticket)!;
    entry.visits++;
    this.setTimer(waiter, waiter.deadline, () => queue.expire(entry));
    this.updateReserved(waiter);
    for (let full; entry.state === 'waiting' && (full = this.overflowOf(queue, entry.ticket));) {
      const victim = queue.order.victim!;
      // A costly call that has pushed others out stays, or they would have gone for nothing.
      if (victim === entry) break;
      this.turnAway(victim.waiter, 'queueFull', full.roomInMs);
    }
    // Permits may have come back while its refusal was on the way, with nobody there to wake.
    if (queue.order.first === entry) queue.serveSoon();
  }

  private updateReserved(waiter: Waiter): void {
    for (const ticket of waiter.stage.tickets) {
      if (ticket === waiter.current?.ticket) continue;
      const isReserved = waiter.current !== undefined && waiter.keepsRoomFor(ticket);
      const entry = isReserved ? waiter.entryFor(ticket, this.now()) : waiter.entryOf(ticket);
      if (entry) this.move(entry, isReserved ? 'reserved' : 'out');
    }
  }

  /** Starts a waiter whose ticket has been charged: now, or at the turn that it has booked. */
  private book(waiter: Waiter, ticket: Ticket, startsAt: number): void {
    const entry = waiter.entryFor(ticket, this.now());
    const { stage } = waiter;
    const isDue = startsAt <= this.now();
    stage.delayMs = 0;
    ticket.hasWaited = true;
    waiter.startsAt = startsAt;
    this.setCurrent(waiter, entry);
    this.move(entry, isDue ? 'out' : 'booked', true);
    if (isDue) return waiter.resume?.();
    const start = () => void (this.endIfLeft(waiter) || waiter.resume?.());
    this.setTimer(waiter, startsAt, () => this.slices.run(start));
    for (const other of waiter.entries) {
      if (other !== entry && !stage.needs(other.ticket)) this.move(other, 'out');
    }
  }

  /**
   * Gives the turn of a waiter that has left to the next one. Under overload the first waiter is
   * always about to give up, and a bucket takes back only its last turn, so most would go unused.
   */
  private handOver({ ticket, waiter, queueId }: QueueEntry, startsAt: number): void {
    const queue = ticket.needsTurn && ticket.isNewlyCharged && this.queues.get(queueId);
    for (const heir of queue ? queue.order : []) {
      const { stage, caller } = heir.waiter;
      if (heir.state === 'asking' || heir.waiter === waiter) continue;
      if (caller.hasLeft || stage.mode !== waiter.stage.mode) return;
      if (!heir.ticket.takeChargeOf(ticket)) return;
      stage.forgetRefusals();
      return this.book(heir.waiter, heir.ticket, startsAt);
    }
  }

  /** Gives a promise that `waiter.resume` settles. The wait also ends if the caller leaves. */
  private suspend<T>(waiter: Waiter, ticket: Ticket, next: Next<T>): Promise<T> {
    const { stage, caller } = waiter;
    const policy = ticket.policy.name;
    const since = this.now();
    const stopListening = caller.onLeave(() => this.slices.run(() => this.endIfLeft(waiter)));
    const result = new Promise<T>((resolve, reject) => {
      waiter.resume = () => {
        waiter.resume = undefined;
        waiter.cancelTimer?.();
        const entry = waiter.current!;
        this.setCurrent(waiter, undefined);
        stopListening();
        const reason = stage.turnedAway?.reason ?? stage.refused?.refusal?.reason ?? 'acquired';
        const result = stage.failure ? 'aborted' : reason;
        const waitedMs = this.now() - since;
        this.reporter.measurements.emit({ type: 'dequeued', policy, waitedMs, result });
        this.move(entry, 'out');
        try {
          resolve(next(stage));
        } catch (error) {
          // eslint-disable-next-line @typescript-eslint/prefer-promise-reject-errors -- as it was thrown
          reject(error);
        }
      };
    });
    this.reporter.events.emit({ type: 'queued', policy });
    return result;
  }

  private turnAway(waiter: Waiter, reason: RejectionReason, roomInMs?: number): void {
    if (!waiter.resume) return;
    const { ticket } = waiter.current!;
    const queue = this.precedence.queueOf(ticket);
    // Only the first waiter's refusal is up to date, and those who stay may take what comes next.
    if (ticket.refusal && queue && hasOtherWaiters(queue, waiter.stage)) {
      ticket.refusal = { ...ticket.refusal, isContested: true, waitMs: 0 };
    }
    waiter.stage.turnedAway = { ticket, reason, roomInMs };
    waiter.resume();
  }

  /** Ends the wait if the caller has left, of which its event may not have told yet. */
  private endIfLeft(waiter: Waiter): boolean {
    const { stage, caller, resume, current } = waiter;
    if (!resume || !caller.hasLeft) return false;
    stage.failure = { error: caller.reason };
    if (current?.state === 'booked') this.handOver(current, waiter.startsAt);
    resume();
    return true;
  }

  private setCurrent(waiter: Waiter, entry: QueueEntry | undefined): void {
    if (waiter.current) waiter.current.ticket.policy.statistics.queued--;
    if (entry) entry.ticket.policy.statistics.queued++;
    waiter.current = entry;
  }

  private setTimer(waiter: Waiter, at: number, callback: () => void): void {
    waiter.cancelTimer?.();
    waiter.cancelTimer = this.store.clock.schedule(at - this.now(), callback, { keepAlive: true });
  }

  /** Puts an entry in another state, in a queue that is opened if need be. */
  private move(entry: QueueEntry, state: EntryState, isServed = false): WaitQueue | undefined {
    const id = entry.queueId;
    let queue = this.queues.get(id);
    if (entry.state === state) return queue;
    if (!queue) {
      queue = new WaitQueue(entry.ticket.queue!, this, () => this.queues.delete(id));
      this.queues.set(id, queue);
    }
    queue.move(entry, state, isServed);
    return queue;
  }

  private now(): number {
    return this.store.clock.now();
  }
}
