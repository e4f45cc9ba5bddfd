import type { Charge } from '../admission/charge.js';
import type { Ticket } from '../admission/ticket.js';
import type { Clock } from '../clock.js';
import { andThen } from '../maybe-promise.js';
import { ArrivalList, type Listed } from './arrival-list.js';

/** How far to look for a sleeper and a turn that fit each other, where costs differ. */
const SEARCH = 64;

/** A start that leaky buckets have booked. Its arrival is the time at which it comes. */
interface Turn extends Listed<Turn> {
  /** The tickets that booked it, and what each booked. */
  readonly tickets: readonly Ticket[];
  readonly sizes: readonly number[];
  /** Set once it no longer belongs to those tickets. */
  charges?: Charge[];
  sleeper?: Sleeper | undefined;
  /** Set while it is among the spare ones. */
  spare?: Spare | undefined;
  /** Whether it is in the list of those that may go back to the bucket. */
  isListed: boolean;
  hasPassed: boolean;
  cancelTimer: () => void;
}

interface Spare extends Listed<Spare> {
  readonly turn: Turn;
}

interface Sleeper extends Listed<Sleeper> {
  readonly sizes: readonly number[];
  readonly start: () => void;
  turn: Turn;
}

/**
 * The turns that this process has booked for one key, and the calls that sleep until them. A bucket
 * takes back only its last turn, so when a sleeper leaves the others move up, and the last goes back.
 */
export class Turns {
  private readonly turns = new ArrivalList<Turn>();
  private readonly spares = new ArrivalList<Spare>();
  private readonly sleepers = new ArrivalList<Sleeper>();
  private count = 0;
  private arrivals = 0;

  constructor(
    private readonly clock: Clock,
    private readonly onEmpty: () => void,
  ) {}

  /**
   * Calls `start` at the turn that the tickets have booked, or at another that is handed out in their
   * order. A call that has slept in vain goes before the others. Returns a function that cancels.
   */
  sleep(tickets: readonly Ticket[], delayMs: number, start: () => void): () => void {
    const sizes = tickets.flatMap(({ demand }) =>
      demand.amounts.filter((_, at) => demand.limits.all[at]!.paced),
    );
    const turn: Turn = {
      arrival: this.clock.now() + delayMs,
      tickets,
      sizes,
      isListed: true,
      hasPassed: false,
      cancelTimer: this.clock.schedule(delayMs, () => this.come(turn), { keepAlive: true }),
    };
    const first = tickets[0]!;
    const arrival = first.hasSlept ? first.arrival - Number.MAX_SAFE_INTEGER : this.arrivals++;
    const sleeper: Sleeper = { arrival, sizes, start, turn };
    turn.sleeper = sleeper;
    this.count++;
    this.turns.add(turn);
    this.sleepers.add(sleeper);
    this.returnLastTurns();
    return () => {
      if (sleeper.turn.sleeper !== sleeper) return;
      this.sleepers.remove(sleeper);
      this.vacate(sleeper.turn);
      this.returnLastTurns();
    };
  }

  /** Leaves no timer behind. */
  close(): void {
    while (this.spares.oldest) this.drop(this.spares.oldest.turn);
  }

  private come(turn: Turn): void {
    const owner = turn.sleeper;
    const mayTake = (sleeper: Sleeper) =>
      sleeper === owner || (fits(sleeper, turn) && (!owner || fits(owner, sleeper.turn)));
    // With neither, it is on its way back to the bucket.
    const first = (owner ?? turn.spare) && (this.sleepers.find(mayTake, SEARCH) ?? owner);
    if (first && first !== owner) {
      const left = first.turn;
      this.vacate(left);
      if (owner) this.seat(owner, left);
      this.seat(first, turn);
    }
    if (first) this.sleepers.remove(first);
    turn.sleeper = undefined;
    this.drop(turn);
    this.returnLastTurns();
    first?.start();
  }

  private returnLastTurns(): void {
    while (this.spares.size > 0 && this.turns.newest) {
      const last = this.turns.newest;
      const { sleeper } = last;
      if (sleeper) {
        const spare = this.spares.find(
          ({ turn }) => turn.arrival <= last.arrival && fits(sleeper, turn),
          SEARCH,
        );
        if (!spare) return;
        this.vacate(last);
        this.seat(sleeper, spare.turn);
      }
      if (!this.giveBack(last)) return;
    }
  }

  /** False if the turn is known to have stayed: another process has booked a later one. */
  private giveBack(turn: Turn): boolean {
    this.unlist(turn);
    let answers = 0;
    let kept = 0;
    for (const charge of turn.charges!) {
      void andThen(charge.refund(), (adjusted) => {
        if (adjusted?.tookTurn === false) kept++;
        if (++answers < turn.charges!.length || turn.hasPassed) return;
        if (kept === answers) this.vacate(turn);
        else this.drop(turn);
      });
    }
    return !turn.spare;
  }

  private seat(sleeper: Sleeper, turn: Turn): void {
    disown(turn);
    if (turn.spare) this.spares.remove(turn.spare);
    turn.spare = undefined;
    turn.sleeper = sleeper;
    sleeper.turn = turn;
  }

  private vacate(turn: Turn): void {
    disown(turn);
    turn.sleeper = undefined;
    this.spares.add((turn.spare = { arrival: turn.arrival, turn }));
  }

  private unlist(turn: Turn): void {
    if (turn.spare) this.spares.remove(turn.spare);
    if (turn.isListed) this.turns.remove(turn);
    turn.spare = undefined;
    turn.isListed = false;
  }

  private drop(turn: Turn): void {
    this.unlist(turn);
    turn.hasPassed = true;
    turn.cancelTimer();
    if (--this.count === 0) this.onEmpty();
  }
}

function fits({ sizes }: Sleeper, turn: Turn): boolean {
  return sizes.every((size, at) => size <= turn.sizes[at]!);
}

/** From now on, no refund to the call that booked the turn may hand it back. */
function disown(turn: Turn): void {
  turn.charges ??= turn.tickets.map(({ charge }) => charge!.splitOffTurns());
}
