import type { RejectionReason } from '../admission/lease.js';
import { untimed } from '../admission/refusal.js';
import type { Ranking, Stage } from '../admission/stage.js';
import type { Ticket } from '../admission/ticket.js';
import type { MaybePromise } from '../maybe-promise.js';
import { MAX_WAITERS } from '../policy/policy.js';
import type { Reporter } from '../report/reporter.js';
import type { SafeStore } from '../safe-store.js';
import { idOf, type Owner, type Place } from '../store.js';
import { Keepers } from './keepers.js';
import { Line, type LineOwner } from './line.js';
import { SLICE, Slices } from './slices.js';
import { Turns } from './turns.js';
import { Waiter, type Spot } from './waiter.js';

/** What is to be done with a stage next. */
export type Next<T> = (stage: Stage) => MaybePromise<T>;

export interface Asker {
  ask<T>(stage: Stage, next: Next<T>, isFromLine: boolean): MaybePromise<T>;
}

/** Every call of an app that waits, in a queue or for a turn. It sits above the store. */
export class WaitingRoom implements LineOwner, Ranking {
  readonly slices: Slices;
  private readonly lines = new Map<string, Line>();
  private readonly turns = new Map<string, Turns>();
  private readonly keepers = new Keepers();
  private readonly waiters = new Map<Stage, Waiter>();
  private readonly newcomer: Place;
  isClosed = false;

  constructor(
    private readonly asker: Asker,
    readonly store: SafeStore,
    private readonly reporter: Reporter,
    readonly process: string,
  ) {
    this.slices = new Slices(store.clock);
    this.newcomer = { process, waitedMs: undefined };
  }

  get lineCount(): number {
    return this.lines.size;
  }

  /** Shows the waiters for a new call's keys its limits, as their own may have changed too. */
  noteLimits(stage: Stage): void {
    if (this.lines.size === 0) return;
    for (const ticket of stage.tickets) this.lineOf(ticket)?.noteLimits(ticket);
  }

  /** Puts new calls for a leaky bucket behind those that have waited out its pause. */
  lineUp(tickets: readonly Ticket[]): void {
    for (const ticket of tickets) {
      if (ticket.demand.limits.isPaced && this.lines.has(idOf(ticket.demand))) {
        ticket.waitOutPause();
      }
    }
  }

  /** Likewise for a call whose turn has come, if an earlier one has yet to book its own again. */
  keepBehindPaused(ticket: Ticket): void {
    if (this.lines.size === 0 || ticket.policy.queue || !ticket.demand.limits.isPaced) return;
    const first = this.lines.get(idOf(ticket.demand))?.first;
    if (!first || first.arrival > ticket.arrival) return;
    ticket.waitOutPause();
    ticket.refusal = untimed('limit');
  }

  placeOf(stage: Stage, ticket: Ticket): Place | undefined {
    const { queue } = ticket;
    if (queue?.order !== 'oldestFirst' || ticket.demand.shadow || !stage.needs(ticket)) {
      return undefined;
    }
    // Without a queue of its policy's, it stood in line only to book a turn.
    if (ticket.hasSlept && !ticket.lacksCharge && !ticket.policy.queue) return undefined;
    const waiter = this.waiters.get(stage);
    // A top-up has had its turn, in the middleware.
    if (!waiter) return ticket.isTopUp ? undefined : this.newcomer;
    const ofLine = waiter.current?.ticket === ticket ? this.lineOf(ticket)?.place : undefined;
    return ofLine ?? { process: this.process, waitedMs: this.now() - waiter.since };
  }

  /** Whether waiters in this process stand ahead of the stage, so that it may not be charged. */
  holdsBack(stage: Stage): boolean {
    if (this.lines.size === 0) return false;
    return stage.tickets.some((ticket) => this.holdsBackTicket(stage, ticket));
  }

  /**
   * Refuses a stage that the store has answered, if it would pass a waiter. True if it has to ask
   * again instead, because those who held it back are no longer in its way.
   */
  keepOrder(stage: Stage, wasHeldBack: boolean): boolean {
    if (this.lines.size === 0) return wasHeldBack && !stage.refused;
    const fits = !stage.refused;
    if (fits && wasHeldBack && !this.holdsBack(stage)) return true;
    for (const ticket of stage.asked) {
      const line = this.lineOf(ticket);
      if (!line?.hasOthersThan(stage) || ticket.blockedMs > 0 || ticket.demand.shadow) continue;
      if (ticket.refusal) ticket.refusal = { ...ticket.refusal, isContested: true };
      else if (
        wasHeldBack
          ? this.holdsBackTicket(stage, ticket)
          : ticket.place && line.isPassedBy(stage, ticket)
      ) {
        ticket.refusal = untimed('limit', line.first!.ticket.refusal?.rejectedBy);
      }
    }
    stage.findRefused();
    if (!fits || !stage.refused || wasHeldBack) return false;
    // The waiters are asking anew, as after a change of limits, and may be gone in a moment.
    // A call that can't wait for them tries once more.
    const mayRetry = !stage.mode.mayWait && !stage.hasRetried && !this.linesHoldBack(stage);
    stage.undo();
    stage.hasRetried ||= mayRetry;
    return mayRetry;
  }

  /** Waits in the line of the policy that refuses the stage, until it passes or is turned away. */
  queue<T>(stage: Stage, next: Next<T>): MaybePromise<T> {
    const ticket = stage.refused!;
    const waiter = this.enter(stage, ticket);
    if (!waiter) return next(stage);
    stage.giveUpEarlierPermits();
    const deadline = (waiter.deadline ??= this.now() + ticket.queue!.maxWaitMs);
    if (!this.mayJoin(waiter)) return next(stage);
    const expire = () =>
      waiter.current && this.lineOf(waiter.current.ticket)!.expire(waiter.current);
    const cancel = this.store.clock.schedule(deadline - this.now(), expire, { keepAlive: true });
    const result = this.wait(waiter, ticket, cancel, next);
    this.join(waiter);
    return result;
  }

  /** Waits for the turn that a leaky bucket has booked. */
  sleep<T>(stage: Stage, next: Next<T>): MaybePromise<T> {
    const paced = stage.asked.filter(
      ({ demand, isNewlyCharged }) => demand.limits.isPaced && isNewlyCharged && !demand.shadow,
    );
    const waiter = this.enter(stage, paced[0]!);
    if (!waiter) return next(stage);
    stage.giveUpEarlierPermits();
    const turns = this.turnsOf(paced);
    const pool = waiter.spots.find(({ ticket }) => ticket.demand.limits.holdsPermits)?.ticket;
    const stopKeeping =
      pool && waiter.hasSleptAfterLine ? this.keepers.add(turns, pool) : undefined;
    waiter.hasSleptAfterLine ||= waiter.spots.length > 0;
    const start = () => void (this.endIfLeft(waiter) || waiter.resume?.());
    const cancel = turns.sleep(paced, stage.delayMs, () => this.slices.run(start));
    const wake = () => {
      stopKeeping?.();
      cancel();
    };
    stage.delayMs = 0;
    for (const ticket of paced) ticket.hasSlept = true;
    const result = this.wait(waiter, paced[0]!, wake, next);
    if (!stopKeeping) for (const ticket of stage.tickets) ticket.undoPermits();
    waiter.leaveLines();
    return result;
  }

  /** The stage has its answer. */
  leave(stage: Stage): void {
    if (this.waiters.size === 0) return;
    const waiter = this.waiters.get(stage);
    this.waiters.delete(stage);
    waiter?.leaveLines();
  }

  wake(owner: Owner): void {
    if (this.lines.size > 0) this.lines.get(idOf(owner))?.wake();
  }

  /** Has those ask again for whom an override has come or gone. */
  followOverrides(): void {
    for (const line of [...this.lines.values()]) {
      if (line.first?.ticket.isOutdated) line.wake(SLICE);
    }
  }

  /** Answers every waiter, and lets nobody wait from now on. */
  close(): Promise<void> {
    this.isClosed = true;
    // Newest first, which hands each leaky bucket its turns back.
    for (const waiter of [...this.waiters.values()].reverse()) {
      this.slices.run(() => this.turnAway(waiter, waiter.ticket!, 'shutdown'));
    }
    return new Promise((resolve) =>
      this.slices.run(() => resolve(this.turns.forEach((turns) => turns.close()))),
    );
  }

  attempt(spot: Spot, line: Line): MaybePromise<void> {
    const { waiter } = spot;
    if (this.endIfLeft(waiter)) return;
    if (this.isClosed) return this.turnAway(waiter, spot.ticket, 'shutdown');
    const heard = (stage: Stage) => {
      if (!waiter.resume) return stage.undo();
      line.hear(spot);
      if (this.endIfLeft(waiter)) return;
      const goesOn = stage.refused && !stage.failure && stage.mayQueue && this.mayJoin(waiter);
      return goesOn ? this.join(waiter) : waiter.resume();
    };
    return this.asker.ask(waiter.stage, heard, true);
  }

  timeOut(spot: Spot): void {
    if (spot.waiter.current === spot) this.turnAway(spot.waiter, spot.ticket, 'queueTimeout');
  }

  /** The stage's waiter, or undefined if it may not wait. The stage then says why. */
  private enter(stage: Stage, ticket: Ticket): Waiter | undefined {
    const known = this.waiters.get(stage);
    const waiter = known ?? new Waiter(stage, this.now());
    if (waiter.caller.hasLeft) stage.failure = { error: waiter.caller.reason };
    else if (this.isClosed) stage.turnedAway = { ticket, reason: 'shutdown' };
    else if (known || this.waiters.size < MAX_WAITERS) this.waiters.set(stage, waiter);
    else stage.turnedAway = { ticket, reason: 'queueFull' };
    return stage.failure || stage.turnedAway ? undefined : waiter;
  }

  /** Counts the wait and minds the caller, until `waiter.resume` takes the next step. */
  private wait<T>(waiter: Waiter, ticket: Ticket, cancel: () => void, next: Next<T>): Promise<T> {
    const { stage, caller } = waiter;
    const { name: policy, statistics } = ticket.policy;
    const since = this.now();
    waiter.ticket = ticket;
    statistics.queued++;
    this.reporter.events.emit({ type: 'queued', policy });
    const stopListening = caller.onLeave(() => this.slices.run(() => this.endIfLeft(waiter)));
    return new Promise<T>((resolve, reject) => {
      waiter.resume = () => {
        waiter.resume = waiter.current = undefined;
        cancel();
        stopListening();
        statistics.queued--;
        const reason = stage.turnedAway?.reason ?? stage.refused?.refusal?.reason ?? 'acquired';
        const result = stage.failure ? 'aborted' : reason;
        this.reporter.measurements.emit({
          type: 'dequeued',
          policy,
          waitedMs: this.now() - since,
          result,
        });
        try {
          resolve(next(stage));
        } catch (error) {
          // eslint-disable-next-line @typescript-eslint/prefer-promise-reject-errors -- as it was thrown
          reject(error);
        }
      };
    });
  }

  /** Whether the line of the policy that refuses a waiter will have it. If not, its stage says why. */
  private mayJoin(waiter: Waiter): boolean {
    const { stage } = waiter;
    const ticket = stage.refused!;
    const line = this.lineOf(ticket);
    const isIn = waiter.spots.some((spot) => spot.ticket === ticket);
    if (line?.isOrdered && !isIn && line.spots.size >= ticket.queue!.limit) {
      stage.turnedAway = { ticket, reason: 'queueFull', roomInMs: line.roomInMs };
      return false;
    }
    const behindMs = line?.isOrdered && line.first!.arrival < stage.arrival ? line.certainMs : 0;
    const leastMs = Math.max(1, ticket.refusal!.certainMs, behindMs);
    if (this.now() + leastMs <= waiter.deadline!) return true;
    stage.turnedAway = { ticket, reason: 'queueTimeout' };
    return false;
  }

  private join(waiter: Waiter): void {
    const ticket = waiter.stage.refused!;
    if (waiter.current?.ticket === ticket) return;
    const line = this.lineOf(ticket) ?? this.openLine(ticket);
    let spot = waiter.spots.find((each) => each.ticket === ticket);
    if (!spot) {
      const { arrival } = waiter.stage;
      spot = { arrival, waiter, ticket, line, isAsking: false };
      waiter.spots.push(spot);
      line.add(spot);
    }
    waiter.moveTo(spot, this.now());
    if (!line.isOrdered && line.spots.size > line.queue.limit) {
      const oldest = line.spots.oldest!;
      this.turnAway(oldest.waiter, oldest.ticket, 'queueFull', line.roomInMs);
    }
    // Permits may have come back while its refusal was on the way, with nobody in line to wake.
    if (line.first === spot) line.serveSoon();
  }

  private turnAway(
    waiter: Waiter,
    ticket: Ticket,
    reason: RejectionReason,
    roomInMs?: number,
  ): void {
    if (!waiter.resume) return;
    // Only the first waiter's refusal is up to date, and those who stay may take what comes next.
    const isContested = this.lineOf(ticket)?.hasOthersThan(waiter.stage) ?? false;
    if (ticket.refusal && isContested) {
      ticket.refusal = { ...ticket.refusal, isContested, waitMs: 0 };
    }
    waiter.stage.turnedAway = { ticket, reason, roomInMs };
    waiter.resume();
  }

  /** Ends the wait if the caller has left, of which its event may not have told yet. */
  private endIfLeft(waiter: Waiter): boolean {
    const { caller, stage, resume } = waiter;
    if (!resume || !caller.hasLeft) return false;
    stage.failure = { error: caller.reason };
    resume();
    return true;
  }

  private holdsBackTicket(stage: Stage, ticket: Ticket): boolean {
    const line = stage.needs(ticket) && !ticket.demand.shadow ? this.lineOf(ticket) : undefined;
    // A line asks for its own waiters in their order.
    return !!line?.holdsBack(stage, ticket) && this.waiters.get(stage)?.current?.ticket !== ticket;
  }

  private linesHoldBack(stage: Stage): boolean {
    return stage.asked.some((ticket) => this.lineOf(ticket)?.holdsBack(stage, ticket));
  }

  private lineOf({ queue, demand }: Ticket): Line | undefined {
    return queue && this.lines.get(idOf(demand));
  }

  private openLine({ queue, demand }: Ticket): Line {
    const id = idOf(demand);
    const line = new Line(queue!, this, () => this.lines.delete(id));
    this.lines.set(id, line);
    return line;
  }

  /** Calls can take each other's turns only if they book them in the very same buckets. */
  private turnsOf(paced: readonly Ticket[]): Turns {
    const buckets = paced.map(({ demand }) => [
      idOf(demand),
      ...demand.limits.all.map(({ id }) => id),
    ]);
    const id = JSON.stringify(buckets);
    let turns = this.turns.get(id);
    if (!turns) {
      this.turns.set(id, (turns = new Turns(this.store.clock, () => this.turns.delete(id))));
    }
    return turns;
  }

  private now(): number {
    return this.store.clock.now();
  }
}
