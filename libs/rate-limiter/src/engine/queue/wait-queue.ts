// This process's waiters for one key under one policy. The store knows nothing of them: the queue
// asks it for the first waiter, and for as many behind that one as may fit. That is a round. If the
// first waiter is refused, the queue rests until the refusal's time, a local release or its next poll.
//
// A leaky bucket is asked `leadMs` before its next turn, and books the turns that come within twice
// that time. So neither a round trip nor a late timer slows the pace.

import { isCheaper } from '../../limits/limit-set.js';
import type { Refusal } from '../admission/refusal.js';
import type { Stage } from '../admission/stage.js';
import type { Ticket } from '../admission/ticket.js';
import { isPromise, type MaybePromise } from '../maybe-promise.js';
import { isRanked, type Queue } from '../policy/policy.js';
import type { SafeStore } from '../safe-store.js';
import { FleetPosition } from './fleet-position.js';
import { PlanChanges } from './plan-changes.js';
import { Polling } from './polling.js';
import { RoundPlanner } from './round.js';
import { SLICE, type Slices } from './slices.js';
import { Totals } from './totals.js';
import { WaitOrder, type Position } from './wait-order.js';
import type { EntryState, QueueEntry } from './waiter.js';

/** How long before a leaky bucket's turn a call may book it. It covers a timer that fires late. */
export const LEAD_MS = 20;
/** A round trip that takes longer is a stall, and no reason to book further ahead. */
const LONGEST_TRIP_MS = 100;

export interface QueueOwner {
  readonly store: SafeStore;
  readonly process: string;
  readonly slices: Slices;
  readonly queueCount: number;
  /** Asks the store for a waiter. Afterwards it has moved on, or its refusal is up to date. */
  attempt(entry: QueueEntry, queue: WaitQueue): MaybePromise<void>;
  timeOut(entry: QueueEntry): void;
}

export class WaitQueue {
  readonly order: WaitOrder<QueueEntry>;
  /** What the waiters in that order ask for. */
  readonly waiting = new Totals();
  /** The entries that wait in another queue, and what they ask for. */
  readonly keepingRoom = new WaitOrder<QueueEntry>(false);
  readonly keptTotals = new Totals();
  readonly plans = new PlanChanges((entry) => entry === this.order.first && this.wake(SLICE));
  /** `LEAD_MS` and the latest round trip. */
  leadMs = LEAD_MS;
  /** After a turn has gone unused for lack of a permit, the time of the next. Nobody leaves before it. */
  nextTurnAt = 0;
  /** Whether the store has refused a waiter of the round that is under way. */
  hasRefusal = false;
  private readonly planner: RoundPlanner;
  private readonly polling: Polling;
  private readonly fleetPosition: FleetPosition | undefined;
  /** The first waiter's latest refusal, when it came, and when to ask again if that is known. */
  private refused: { refusal: Refusal; at: number; askAt: number } | undefined;
  /**
   * A plain queue ranks its process by the first waiter's age. While it serves round after round, it keeps
   * the age at which that began, so that processes don't swap after each waiter. That ends with a refusal,
   * or once all who were waiting then, up to `lastArrival`, have been served.
   */
  private fleetAge: { since: number; lastArrival: number } | undefined;
  private lastArrival = 0;
  /** When a waiter last got its permits. Ranked queues serve the process that was served longest ago. */
  private servedAt: number;
  /** The most processes that have been ahead of this one since it was last served. */
  private processesAhead = 0;
  private askedAt = 0;
  private booked = 0;
  private asking = 0;
  /** For each limit, the most that any waiter is asking for. */
  private highestAsked: readonly number[] = [];
  /** The waiters whose deadline has come, and who get one last ask. */
  private overdue = new Set<QueueEntry>();
  private isServing = false;
  /** Whether anything has happened since the latest round that may let a waiter pass. */
  private mustAskAgain = false;
  private cancelTimer: (() => void) | undefined;

  constructor(
    private readonly settings: Queue,
    private readonly owner: QueueOwner,
    private readonly onEmpty: () => void,
  ) {
    const now = (this.servedAt = this.now());
    this.order = new WaitOrder(settings.order === 'newestFirst');
    this.planner = new RoundPlanner(now);
    this.polling = new Polling(owner, now);
    if (hasFleetOrder(settings)) this.fleetPosition = new FleetPosition(owner.store, owner.process);
  }

  /** The calls that count toward the queue's `limit`. */
  get length(): number {
    return this.order.size + this.booked;
  }

  /** Time until the first waiter passes and makes room, if that is known. */
  get roomInMs(): number | undefined {
    const refusal = this.refused?.refusal;
    const isKnown = refusal?.isTimed && this.polling.ahead === 0;
    return isKnown ? Math.max(1, this.leftOf(refusal.waitMs)) : undefined;
  }

  /** The least time until the first waiter passes. */
  get certainMs(): number {
    return this.leftOf(this.refused?.refusal.certainMs);
  }

  /** The time by which the store ranks this process, when it asks for an entry. */
  sinceFor(entry: QueueEntry): number {
    if (isRanked(this.settings)) return this.servedAt;
    return (entry.state === 'asking' && this.fleetAge ? this.fleetAge : entry).since;
  }

  /**
   * Whether a call may not even be charged. Waiters whose asks are on their way are ahead of it
   * anyway, but a cheaper call could pass where they fail.
   */
  holdsBack(position: Position, { demand }: Ticket): boolean {
    if (!this.order.isAheadOf(position)) return false;
    return this.asking < this.order.size || isCheaper(demand.amounts, this.highestAsked);
  }

  /** Whether a call that the store has answered would pass a waiter. */
  isOvertakenBy(position: Position, stage: Stage): boolean {
    if (!this.order.isAheadOf(position)) return false;
    // A Cluster's answers may come in another order than they were given.
    const { state, waiter } = this.order.first!;
    return !(state === 'asking' && waiter.stage.askNumber < stage.askNumber);
  }

  /** Puts an entry in another state. `isServed` if it leaves the order with its permits. */
  move(entry: QueueEntry, state: EntryState, isServed = false): void {
    const { first } = this.order;
    const keptRoom = entry.state === 'keepingRoom';
    if (isServed) this.servedAt = this.now();
    this.count(entry, -1, isServed);
    entry.state = state;
    entry.counted = entry.ticket.demand;
    this.count(entry, 1, false);
    if (this.order.first !== first) {
      this.refused = undefined;
      this.order.first?.waiter.noteFront(this.now());
    }
    if (this.length + this.keepingRoom.size === 0) {
      this.cancelTimer?.();
      this.fleetPosition?.giveUp();
      return this.onEmpty();
    }
    // Whoever adds a waiter serves the queue, and so does the answer to an ask that is on its way.
    if (state === 'waiting' || this.order.first?.state === 'asking') return;
    if (this.order.first !== first || keptRoom || !first) this.serveSoon();
  }

  /** A permit due at the very deadline still counts, so the queue is served before anyone times out. */
  expire(entry: QueueEntry): void {
    this.overdue.add(entry);
    this.serveSoon();
  }

  /** Something has changed in this process that may let so many waiters pass. */
  wake(waiters = 1): void {
    this.polling.isFedLocally ??= true;
    this.planner.expectMore(this.now(), waiters);
    this.serveSoon();
  }

  /** Serves waiters until one has to go on waiting. */
  serveSoon(): void {
    this.mustAskAgain = true;
    if (!this.isServing) this.serve();
  }

  /** The store has answered for a waiter. */
  noteAnswer(entry: QueueEntry): void {
    const { ticket } = entry;
    const { refusal } = ticket;
    const now = this.now();
    entry.state = 'waiting';
    this.asking--;
    this.leadMs = LEAD_MS + Math.min(now - this.askedAt, LONGEST_TRIP_MS);
    this.planner.noteAnswer(ticket);
    this.polling.noteAnswer(refusal, now);
    this.processesAhead = refusal ? Math.max(this.processesAhead, refusal.ahead) : 0;
    this.hasRefusal ||= refusal !== undefined;
    if (!refusal || entry !== this.order.first) return;
    if (ticket.nextDemand) this.mustAskAgain = true;
    // Counted from the ask, so that the next ask reaches the store just as the wait ends.
    const waitMs = refusal.waitMs - (refusal.waitMs === refusal.turnInMs ? this.leadMs : 0);
    this.refused = { refusal, at: now, askAt: waitMs > 0 ? this.askedAt + waitMs : 0 };
    if (waitMs > 0 && this.refused.askAt <= now) this.mustAskAgain = true;
  }

  private count(entry: QueueEntry, sign: 1 | -1, isServed: boolean): void {
    const { state, counted } = entry;
    if (state === 'booked') this.booked += sign;
    if (state === 'asking') this.asking += sign;
    if (state === 'out' || state === 'booked') return;
    const keepsRoom = state === 'keepingRoom';
    const order = keepsRoom ? this.keepingRoom : this.order;
    (keepsRoom ? this.keptTotals : this.waiting).change(counted!, sign);
    this.overdue.delete(entry);
    this.lastArrival = Math.max(this.lastArrival, entry.arrival);
    if (sign > 0) order.add(entry);
    else order.remove(entry, isServed);
  }

  private serve(): void {
    this.isServing = true;
    while (this.mustAskAgain && this.order.first) {
      if (!this.owner.slices.take()) return this.owner.slices.later(() => this.serve());
      this.mustAskAgain = false;
      const round = this.askRound(this.order.first);
      if (isPromise(round)) {
        return void round.then(() => {
          this.timeOutOverdue();
          this.serve();
        });
      }
      this.timeOutOverdue();
    }
    this.isServing = false;
    this.rest();
  }

  /** Asks for the first waiter and, if the store takes time to answer, for all that may fit with it. */
  private askRound(first: QueueEntry): MaybePromise<unknown> {
    const now = this.now();
    this.plans.lookUpIfDue(first, now);
    if (now < first.lookUpDeadline) return undefined;
    if (!this.fleetAge || this.hasRefusal || first.arrival > this.fleetAge.lastArrival) {
      this.fleetAge = { since: first.since, lastArrival: this.lastArrival };
    }
    this.hasRefusal = false;
    this.askedAt = now;
    if (this.owner.store.isShared) this.keepPosition(0, 0);
    const asked = this.ask(first);
    if (!isPromise(asked)) return undefined;
    const round = this.planner.plan(this.order, 2 * this.leadMs);
    // When 10 permits come back together, each of 4 processes in turn takes only its share.
    const isSharedOut = isRanked(this.settings) && !first.ticket.needsTurn;
    if (isSharedOut) round.length = Math.ceil(round.length / (this.processesAhead + 1));
    // Look-ups begin for all of the round, so that its waiters needn't do them one by one.
    for (const entry of round) this.plans.lookUpIfDue(entry, now);
    const unready = round.findIndex(({ lookUpDeadline }) => now < lookUpDeadline);
    const followers = round.slice(1, unready < 0 ? undefined : unready);
    return Promise.all([asked, ...followers.map(async (entry) => this.ask(entry))]);
  }

  private ask(entry: QueueEntry): MaybePromise<void> {
    if (entry.state !== 'waiting') return;
    entry.state = 'asking';
    const others = this.asking++ === 0 ? [] : this.highestAsked;
    this.highestAsked = entry.ticket.demand.amounts.map((it, at) => Math.max(it, others[at] ?? 0));
    return this.owner.attempt(entry, this);
  }

  private timeOutOverdue(): void {
    // While waiters are getting through, an overdue one may be next.
    if (this.overdue.size === 0 || (this.mustAskAgain && this.overdue.has(this.order.first!))) {
      return;
    }
    const { overdue, owner } = this;
    this.overdue = new Set();
    for (const entry of overdue) owner.slices.run(() => owner.timeOut(entry));
  }

  /** Sets the timer for the next ask: when a known wait ends, or else at the next poll. */
  private rest(): void {
    const { polling, refused } = this;
    const now = this.now();
    this.cancelTimer?.();
    this.fleetAge = undefined;
    if (this.order.size + this.keepingRoom.size === 0) return this.fleetPosition?.giveUp();
    const waitMs = refused?.askAt ? Math.max(1, refused.askAt - now) : 0;
    const pollMs = this.order.first ? polling.nextMs(waitMs, now) : polling.baseMs;
    // If the turn was near but something else refused the call, ask again when that turn comes.
    const turnInMs = this.leftOf(refused?.refusal.turnInMs);
    const dueMs = waitMs || turnInMs || Math.max(0, this.nextTurnAt - now);
    const isDue = dueMs > 0 && dueMs <= pollMs;
    this.keepPosition(waitMs, pollMs);
    this.cancelTimer = this.owner.store.clock.schedule(isDue ? dueMs : pollMs, () => {
      if (isDue) this.planner.expectMore((polling.movedAt = this.now()));
      this.serveSoon();
    });
  }

  private keepPosition(waitMs: number, pollMs: number): void {
    const [keeper, first] = [this.keepingRoom.first, this.order.first];
    const entry = !keeper || (first && first.priority > keeper.priority) ? first! : keeper;
    const nextAskMs = Math.max(pollMs, this.polling.baseMs);
    this.fleetPosition?.keep(entry, this.sinceFor(entry), waitMs, nextAskMs);
  }

  private leftOf(waitMs = 0): number {
    return this.refused ? Math.max(0, this.refused.at + waitMs - this.now()) : 0;
  }

  private now(): number {
    return this.owner.store.clock.now();
  }
}

/** A plain `newestFirst` queue keeps its order within each process only. */
export function hasFleetOrder(settings: Queue): boolean {
  return settings.order === 'oldestFirst' || isRanked(settings);
}
