import { isCheaper } from '../../limits/limit-set.js';
import type { Refusal } from '../admission/refusal.js';
import type { Stage } from '../admission/stage.js';
import type { Ticket } from '../admission/ticket.js';
import { andThen, isPromise, type MaybePromise } from '../maybe-promise.js';
import type { Queue } from '../policy/policy.js';
import type { SafeStore } from '../safe-store.js';
import type { Place } from '../store.js';
import { ArrivalList } from './arrival-list.js';
import { FleetPlace } from './fleet-place.js';
import { mayAsk, RoundPlanner } from './round.js';
import { SLICE, type Slices } from './slices.js';
import type { Spot, SpotHolder } from './waiter.js';

const FASTEST_POLL_MS = 2;
const USUAL_POLL_MS = 100;
/** The others have to wait for two of these polls before they know that a process is dead. */
const SLOW_POLL_MS = 500;
const LOOK_UPS_AHEAD = 32;

export interface LineOwner {
  readonly store: SafeStore;
  readonly process: string;
  readonly slices: Slices;
  readonly lineCount: number;
  /** Asks the store for a waiter. Afterwards it has moved on, or its refusal is up to date. */
  attempt(spot: Spot, line: Line): MaybePromise<void>;
  timeOut(spot: Spot): void;
}

/** This process's waiters for one key under one policy. */
export class Line implements SpotHolder {
  readonly spots = new ArrivalList<Spot>();
  /** The latest call for the key. Waiters whose limits are not like its own look theirs up again. */
  private newest: Ticket | undefined;
  /** The latest waiter whose limits let calls pass the first. While it waits, none of them may. */
  private lastOutgrowing: Spot | undefined;
  /** The first waiter's latest refusal, and when it came. */
  private refusal: Refusal | undefined;
  private refusedAt = 0;
  /** This process's turn: the rank at which it serves those who were waiting when it began. */
  private turn: { since: number; lastArrival: number; place?: Place } | undefined;
  private readonly planner: RoundPlanner;
  private readonly fleetPlace: FleetPlace | undefined;
  private overdue = new Set<Spot>();
  private asking = 0;
  /** For each limit, the most that any waiter is asking for. */
  private highestAsked: readonly number[] = [];
  private isServing = false;
  private isStale = false;
  private movedAt: number;
  private ahead = 0;
  /** Whether permits have come from this process alone, which wakes the line by itself. */
  private isFedLocally: boolean | undefined;
  private cancelTimer: (() => void) | undefined;

  constructor(
    readonly queue: Queue,
    private readonly owner: LineOwner,
    private readonly onEmpty: () => void,
  ) {
    this.movedAt = this.now();
    this.planner = new RoundPlanner(this.movedAt);
    if (this.isOrdered) this.fleetPlace = new FleetPlace(owner.store, owner.process);
  }

  /** Whether nobody may pass a waiter. */
  get isOrdered(): boolean {
    return this.queue.order === 'oldestFirst';
  }

  get first(): Spot | undefined {
    return this.isOrdered ? this.spots.oldest : this.spots.newest;
  }

  /** Time until the first waiter passes and makes room, if that is known. */
  get roomInMs(): number | undefined {
    const { refusal } = this;
    const isKnown = refusal?.isTimed && this.ahead === 0;
    return isKnown ? Math.max(1, this.leftOf(refusal.waitMs)) : undefined;
  }

  /** The least time until the first waiter passes. */
  get certainMs(): number {
    return this.leftOf(this.refusal?.certainMs);
  }

  /** The rank at which the line's own asks are made. */
  get place(): Place | undefined {
    return this.turn?.place;
  }

  /**
   * Whether a stage may not even be charged. Waiters whose asks are on their way are ahead of it
   * anyway, but a cheaper call could pass where they fail.
   */
  holdsBack(stage: Stage, ticket: Ticket): boolean {
    if (!this.startsBefore(stage, ticket)) return false;
    return this.asking < this.spots.size || isCheaper(ticket.demand.amounts, this.highestAsked);
  }

  /** Whether a stage that the store has answered would pass a waiter. */
  isPassedBy(stage: Stage, ticket: Ticket): boolean {
    if (!this.startsBefore(stage, ticket)) return false;
    // A Cluster's answers may come in another order than they were given.
    const { isAsking, waiter } = this.first!;
    return !(isAsking && waiter.stage.askNumber < stage.askNumber);
  }

  hasOthersThan(stage: Stage): boolean {
    return this.spots.size > 1 || this.first!.waiter.stage !== stage;
  }

  noteLimits(ticket: Ticket): void {
    if (this.newest && ticket.arrival < this.newest.arrival) return;
    this.newest = ticket;
    this.resized(this.first);
  }

  add(spot: Spot): void {
    if (this.first && spot.ticket.outgrows(this.first.ticket)) this.lastOutgrowing = spot;
    this.spots.add(spot);
  }

  remove(spot: Spot): void {
    if (spot === this.lastOutgrowing) this.lastOutgrowing = undefined;
    const wasFirst = spot === this.first;
    this.spots.remove(spot);
    this.overdue.delete(spot);
    this.stopAsking(spot);
    if (wasFirst) this.refusal = undefined;
    const { first } = this;
    if (!first) {
      this.cancelTimer?.();
      this.fleetPlace?.giveUp();
      this.onEmpty();
    } else if (wasFirst && !first.isAsking) this.serveSoon();
  }

  /** A permit due at the very deadline still counts, so the line is served before anyone times out. */
  expire(spot: Spot): void {
    this.overdue.add(spot);
    this.serveSoon();
  }

  /** Something has changed in this process that may let so many waiters pass. */
  wake(waiters = 1): void {
    this.isFedLocally ??= true;
    this.planner.expectMore(this.now(), waiters);
    this.serveSoon();
  }

  /** Serves waiters until one has to go on waiting. */
  serveSoon(): void {
    this.isStale = true;
    if (!this.isServing) this.serve();
  }

  /** The store has answered for a waiter. */
  hear(spot: Spot): void {
    const { ticket } = spot;
    this.stopAsking(spot);
    this.planner.hear(ticket);
    if (ticket.refusal) this.turn = undefined;
    if (!ticket.refusal || ticket.ahead !== this.ahead) this.movedAt = this.now();
    this.ahead = ticket.ahead;
    if (this.ahead > 0) this.isFedLocally = false;
    if (spot !== this.first) return;
    this.refusal = ticket.refusal;
    this.refusedAt = this.now();
  }

  private serve(): void {
    this.isServing = true;
    while (this.isStale && this.first) {
      if (!this.owner.slices.take()) return this.owner.slices.later(() => this.serve());
      this.isStale = false;
      const round = this.askRound(this.first);
      if (isPromise(round)) {
        return void round.then(() => {
          this.timeOutOverdue();
          this.serve();
        });
      }
      this.timeOutOverdue();
    }
    this.isServing = false;
    if (this.first) this.rest(this.first);
  }

  /** Asks for the first waiter and, if the store takes time to answer, for all that may fit with it. */
  private askRound(first: Spot): MaybePromise<unknown> {
    const next = (spot: Spot) => this.resized(this.isOrdered ? spot.later : spot.earlier);
    if (this.resized(first)!.isLookingUp) {
      // Those behind it will need the same, and should not have to do it one by one.
      let spot: Spot | undefined = first;
      for (let left = LOOK_UPS_AHEAD; spot && left > 0; left--) spot = next(spot);
    }
    if (!mayAsk(first)) return undefined;
    if (!this.turn || first.arrival > this.turn.lastArrival) {
      this.turn = { since: first.waiter.since, lastArrival: this.spots.newest!.arrival };
    }
    this.turn.place = { process: this.owner.process, waitedMs: this.now() - this.turn.since };
    const asked = this.ask(first);
    if (!isPromise(asked)) return undefined;
    this.fleetPlace?.keep(first.ticket, this.turn.since, 0, this.usualPollMs);
    const followers = this.planner.followers(first, next);
    return Promise.all([asked, ...followers.map(async (spot) => this.ask(spot))]);
  }

  private ask(spot: Spot): MaybePromise<void> {
    if (!mayAsk(spot)) return;
    spot.isAsking = true;
    const others = this.asking++ === 0 ? [] : this.highestAsked;
    this.highestAsked = spot.ticket.demand.amounts.map((it, at) => Math.max(it, others[at] ?? 0));
    return this.owner.attempt(spot, this);
  }

  private stopAsking(spot: Spot): void {
    if (spot.isAsking) this.asking--;
    spot.isAsking = false;
  }

  /** Gives a waiter the newest call's limits, if its own `limits` function now gives the same. */
  private resized(spot: Spot | undefined): Spot | undefined {
    const { newest } = this;
    if (!spot || !newest || spot.ticket.arrival >= newest.arrival) return spot;
    const { ticket, comparedWith } = spot;
    const limits = newest.usualLimits;
    if (ticket.usualLimits.isLike(limits) || comparedWith?.isLike(limits)) return spot;
    spot.comparedWith = limits;
    const lookedUp = ticket.lookUpLimits();
    const isLate = isPromise(lookedUp);
    if (isLate && !comparedWith) spot.isLookingUp = true;
    void andThen(lookedUp, (own) => {
      const isResized = own?.isLike(this.newest!.usualLimits) && ticket.resize(own);
      const isNews = isResized || spot.isLookingUp;
      spot.isLookingUp = false;
      if (isNews && spot === this.first) this.wake(SLICE);
    });
    return spot;
  }

  private timeOutOverdue(): void {
    // While waiters are getting through, an overdue one may be next.
    if (this.overdue.size === 0 || (this.isStale && this.overdue.has(this.first!))) return;
    const { overdue, owner } = this;
    this.overdue = new Set();
    for (const spot of overdue) owner.slices.run(() => owner.timeOut(spot));
  }

  /** Nothing tells of what another process frees, so a line that has to wait also polls. */
  private rest(first: Spot): void {
    const waitMs = this.leftOf(this.refusal?.waitMs);
    const pollMs = this.pollMs(first, waitMs);
    const isDue = waitMs > 0 && waitMs <= pollMs;
    this.turn = undefined;
    this.fleetPlace?.keep(
      first.ticket,
      first.waiter.since,
      waitMs,
      Math.max(pollMs, this.usualPollMs),
    );
    this.cancelTimer?.();
    this.cancelTimer = this.owner.store.clock.schedule(isDue ? waitMs : pollMs, () => {
      if (isDue) this.planner.expectMore((this.movedAt = this.now()));
      this.serveSoon();
    });
  }

  private pollMs(first: Spot, waitMs: number): number {
    const usual = this.usualPollMs;
    if (waitMs > 0) {
      return Math.ceil(Math.max(usual, Math.min(SLOW_POLL_MS, waitMs / 64), waitMs / 1024));
    }
    if (this.isFedLocally || first.waiter.current !== first) return usual;
    // A permit that is kept for this process lies idle until it asks. Polling at an eighth of the
    // time since the line last moved keeps that loss to about a sixteenth.
    const share = Math.ceil(((this.now() - this.movedAt) * Math.max(1, this.ahead)) / 8);
    return Math.min(usual, Math.max(FASTEST_POLL_MS, Math.ceil(this.owner.lineCount / 10), share));
  }

  /** All lines together poll about 1,000 times a second at most, and ten times that while they move. */
  private get usualPollMs(): number {
    return Math.max(USUAL_POLL_MS, this.owner.lineCount);
  }

  private startsBefore(stage: Stage, ticket: Ticket): boolean {
    const first = this.first!;
    if (!this.isOrdered || first.arrival >= stage.arrival) return false;
    return this.lastOutgrowing !== undefined || !ticket.outgrows(first.ticket);
  }

  private leftOf(waitMs = 0): number {
    return Math.max(0, this.refusedAt + waitMs - this.now());
  }

  private now(): number {
    return this.owner.store.clock.now();
  }
}
