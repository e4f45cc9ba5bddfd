// Every call of an app that waits: for a limit under a `queue`, for a leaky bucket's turn, or for the
// end of a pause. There is one `WaitQueue` for each policy and key that has waiters.
//
// A refused stage joins the queue of a policy that refuses it. That queue asks the store again, for
// all of the stage's policies at once. The answer grants the stage, rejects it, or moves it to another
// policy's queue. A grant may be for a leaky bucket's turn a few milliseconds ahead, and the waiter
// is then `booked` until that moment.

import { AsyncResource } from 'node:async_hooks';
import type { Limit } from '../../limits/limit.js';
import type { RejectionReason } from '../admission/lease.js';
import { findsPermitsTaken } from '../admission/may-wait.js';
import { ASK, type Answered, type Stage, type Step, type TurnAway } from '../admission/stage.js';
import type { Ticket } from '../admission/ticket.js';
import type { MaybePromise } from '../maybe-promise.js';
import { MAX_WAITERS } from '../policy/policy.js';
import type { Reporter } from '../report/reporter.js';
import type { SafeStore } from '../safe-store.js';
import { idOf, type Owner } from '../store.js';
import { askInOrder, type Ask, type Next } from './ask.js';
import { overflowOf, type Overflow } from './overflow.js';
import { hasOtherWaiters, Precedence } from './precedence.js';
import { SLICE, Slices } from './slices.js';
import { LEAD_MS, WaitQueue, type QueueOwner } from './wait-queue.js';
import { Waiter, type EntryState, type QueueEntry } from './waiter.js';

const FIRST_ASK: Ask = { horizonMs: LEAD_MS };

export class WaitingRoom implements QueueOwner {
  readonly slices: Slices;
  private readonly precedence: Precedence;
  private isClosed = false;
  private readonly queues = new Map<string, WaitQueue>();
  private readonly waiters = new Map<Stage, Waiter>();

  constructor(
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

  /** Asks the store for a stage that is not in a queue. */
  ask<T>(stage: Stage, next: Next<T>): MaybePromise<T> {
    return askInOrder(this.store, this.precedence, stage, FIRST_ASK, next);
  }

  /**
   * Lets a refused stage wait in this ticket's queue, until it passes or is turned away. With a `delayMs`,
   * the stage has been charged, and only waits for the turn that the ticket's leaky bucket has booked.
   */
  wait<T>(stage: Stage, ticket: Ticket, delayMs: number, next: Next<T>): MaybePromise<T> {
    const waiter = this.waiters.get(stage) ?? new Waiter(stage);
    if (waiter.caller.hasLeft) return next(stage, { kind: 'failed', error: waiter.caller.reason });
    if (this.isClosed) return next(stage, rejected({ ticket, reason: 'shutdown' }));
    this.waiters.set(stage, waiter);
    if (delayMs === 0) {
      stage.giveUpEarlierPermits();
      const turnedAway = this.join(waiter, ticket);
      if (turnedAway) return next(stage, rejected(turnedAway));
    }
    const result = this.suspend(waiter, ticket, next);
    // A listener to the `queued` event may have aborted the call.
    if (!waiter.resume) return result;
    if (delayMs === 0) this.beginWait(waiter);
    else this.book(waiter, ticket, this.now() + delayMs);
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
      if (!queue.order.first) continue;
      const { demand, presentDemand } = queue.order.first.ticket;
      const isSame =
        presentDemand.limits === demand.limits && presentDemand.shadow === demand.shadow;
      if (!isSame) queue.wake(SLICE);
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
    const horizonMs = Math.max(1, Math.min(2 * queue.leadMs, waiter.deadline - this.now()));
    const ask = { horizonMs, current: entry.ticket };
    return askInOrder(this.store, this.precedence, waiter.stage, ask, (_, step) =>
      this.takeStep(entry, queue, step),
    );
  }

  timeOut({ waiter, state }: QueueEntry): void {
    if (state === 'waiting' || state === 'asking') this.turnAway(waiter, 'queueTimeout');
  }

  /** Acts on the store's answer for a waiter, which may have timed out or left meanwhile. */
  private takeStep(entry: QueueEntry, queue: WaitQueue, step: Answered): void {
    const { waiter, ticket } = entry;
    const { stage, resume } = waiter;
    const startsAt = this.now() + (step.kind === 'granted' ? step.delayMs : 0);
    if (resume) queue.noteAnswer(entry);
    if (!resume || waiter.caller.hasLeft) {
      this.handOver(entry, startsAt);
      return void (this.endIfLeft(waiter) || stage.undo());
    }
    if (step.kind === 'failed') return resume(step);
    if (step.kind === 'granted') return this.book(waiter, ticket, startsAt);
    if (step.kind === 'wait' && step.ticket === ticket) {
      if (this.isInTime(waiter, ticket)) return this.updateKeptRoom(waiter);
      return resume(rejected({ ticket, reason: 'queueTimeout' }));
    }
    // No permit was free at this turn. The next waiter is held until its own turn, or all of a leaky
    // bucket's waiters would be rejected in this one moment.
    if (stage.tickets.some(findsPermitsTaken)) queue.nextTurnAt = this.now() + turnLengthOf(ticket);
    if (step.kind === 'rejected') return resume(step);
    const turnedAway = this.join(waiter, step.ticket);
    if (turnedAway) resume(rejected(turnedAway));
    else this.beginWait(waiter);
  }

  /** Puts a waiter in a ticket's queue, or says why that queue won't have it. */
  private join(waiter: Waiter, ticket: Ticket): TurnAway | undefined {
    const entry = waiter.entryFor(ticket, this.now());
    const { maxWaitMs } = ticket.holder.keptEvent ?? ticket.queue!;
    if (waiter.deadline === Infinity) waiter.deadline = this.now() + maxWaitMs;
    const queue = this.move(entry, 'waiting')!;
    const full = queue.order.victim === entry && this.overflowOf(queue, ticket);
    if (!full && this.isInTime(waiter, ticket)) return void this.setCurrent(waiter, entry);
    this.move(entry, 'out');
    return full ? { ticket, reason: 'queueFull', ...full } : { ticket, reason: 'queueTimeout' };
  }

  private overflowOf(queue: WaitQueue, ticket: Ticket): Overflow | undefined {
    return overflowOf(queue, ticket) ?? (this.waiters.size > MAX_WAITERS ? {} : undefined);
  }

  /** Whether a waiter may yet pass by its deadline. If it can't, waiting would only delay its 429. */
  private isInTime(waiter: Waiter, ticket: Ticket): boolean {
    const { stage } = waiter;
    const queue = this.precedence.queueOf(ticket)!;
    const certainMs = Math.max(ticket.refusal!.certainMs, stage.refused!.refusal!.certainMs);
    const isInOrder = ticket.queue!.order === 'oldestFirst';
    const behindMs = isInOrder && queue.order.first!.waiter !== waiter ? queue.certainMs : 0;
    // A broker's event loses nothing by staying, and a reset or an override may yet make room.
    const staysAnyway = ticket.isKeptEvent && !ticket.holder.keptEvent?.holdsUpOthers;
    const waitMs = staysAnyway ? 1 : Math.max(1, certainMs, behindMs);
    return this.now() + waitMs <= waiter.deadline;
  }

  /** Starts a waiter's time in the queue that it has joined, which may now have to reject others. */
  private beginWait(waiter: Waiter): void {
    const entry = waiter.current!;
    const queue = this.precedence.queueOf(entry.ticket)!;
    entry.visits++;
    this.setTimer(waiter, waiter.deadline, () => queue.expire(entry));
    this.updateKeptRoom(waiter);
    for (let full; entry.state === 'waiting' && (full = this.overflowOf(queue, entry.ticket));) {
      const victim = queue.order.victim!;
      // A costly call that has pushed others out stays, or they would have gone for nothing.
      if (victim === entry) break;
      this.turnAway(victim.waiter, 'queueFull', full.roomInMs);
    }
    // Permits may have come back while its refusal was on the way, with nobody there to wake.
    if (queue.order.first === entry) queue.serveSoon();
  }

  private updateKeptRoom(waiter: Waiter): void {
    for (const ticket of waiter.stage.tickets) {
      if (ticket === waiter.current?.ticket) continue;
      const keepsRoom = waiter.current !== undefined && waiter.keepsRoomFor(ticket);
      const entry = keepsRoom ? waiter.entryFor(ticket, this.now()) : waiter.entryOf(ticket);
      if (entry) this.move(entry, keepsRoom ? 'keepingRoom' : 'out');
    }
  }

  /** Starts a waiter whose ticket has been charged: now, or at the turn that it has booked. */
  private book(waiter: Waiter, ticket: Ticket, startsAt: number): void {
    const entry = waiter.entryFor(ticket, this.now());
    const { stage } = waiter;
    const isDue = startsAt <= this.now();
    waiter.startsAt = startsAt;
    this.setCurrent(waiter, entry);
    this.move(entry, isDue ? 'out' : 'booked', true);
    if (isDue) return waiter.resume?.(ASK);
    const start = () => void (this.endIfLeft(waiter) || waiter.resume?.(ASK));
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
    const queue = ticket.needsTurn && ticket.chargeState === 'charged' && this.queues.get(queueId);
    for (const heir of queue ? queue.order : []) {
      const { stage, caller } = heir.waiter;
      if (heir.state === 'asking' || heir.waiter === waiter) continue;
      if (caller.hasLeft || stage.mode.withPermits !== waiter.stage.mode.withPermits) return;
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
    const { measurements } = this.reporter;
    const waitedFor = ticket.refusal?.rejectedBy;
    if (measurements.observed) waiter.context ??= new AsyncResource('nestjs-sluice');
    const stopListening = caller.onLeave(() => this.slices.run(() => this.endIfLeft(waiter)));
    const result = new Promise<T>((resolve, reject) => {
      waiter.resume = (step) => {
        waiter.resume = undefined;
        waiter.cancelTimer?.();
        const entry = waiter.current!;
        this.setCurrent(waiter, undefined);
        stopListening();
        const result = resultOf(stage, step);
        const waitedMs = this.now() - since;
        waiter.context?.runInAsyncScope(() =>
          measurements.emit({ type: 'dequeued', policy, waitedFor, waitedMs, result }),
        );
        this.move(entry, 'out');
        try {
          resolve(next(stage, step));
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
    waiter.resume(rejected({ ticket, reason, roomInMs }));
  }

  /** Ends the wait if the caller has left, of which its event may not have told yet. */
  private endIfLeft(waiter: Waiter): boolean {
    const { caller, resume, current } = waiter;
    if (!resume || !caller.hasLeft) return false;
    if (current?.state === 'booked') this.handOver(current, waiter.startsAt);
    resume({ kind: 'failed', error: caller.reason });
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

function rejected(turnedAway: TurnAway): Step {
  return { kind: 'rejected', turnedAway };
}

/** How a wait has ended, for metrics. */
function resultOf(stage: Stage, step: Step): string {
  if (step.kind !== 'rejected') return step.kind === 'failed' ? 'aborted' : 'acquired';
  return step.turnedAway?.reason ?? stage.refused!.refusal!.reason;
}

/** How long a ticket's leaky bucket gives no other call a turn after this one's. 0 if it has none. */
function turnLengthOf({ demand: { limits, amounts } }: Ticket): number {
  const lengthOf = ({ paced, window, count }: Limit, at: number) =>
    paced && count > 0 ? Math.ceil((amounts[at]! * window) / count) : 0;
  return Math.max(0, ...limits.all.map(lengthOf));
}
