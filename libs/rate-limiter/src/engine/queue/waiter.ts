import type { LimitSet } from '../../limits/limit-set.js';
import type { Caller } from '../admission/caller.js';
import type { Stage } from '../admission/stage.js';
import type { Ticket } from '../admission/ticket.js';
import type { Listed } from './arrival-list.js';

/** What a waiter's spot knows of its line. */
export interface SpotHolder {
  remove(spot: Spot): void;
}

/** A waiter's spot in the line of one of its tickets. */
export interface Spot extends Listed<Spot> {
  readonly waiter: Waiter;
  readonly ticket: Ticket;
  readonly line: SpotHolder;
  /** The latest limits of another call for which it has looked its own up again. */
  comparedWith?: LimitSet;
  /** Set during its first such look-up, which it waits for. Later ones could go on without end. */
  isLookingUp?: boolean;
  /** Whether its line has asked the store for it, and is waiting for the answer. */
  isAsking: boolean;
}

/** A stage from its first wait to its answer. In between it may queue, sleep, and queue again. */
export class Waiter {
  readonly caller: Caller;
  /** It keeps a spot in some lines while it waits in another, so that nobody passes it there. */
  spots: Spot[] = [];
  /** The spot whose line decides when it next asks. Undefined while it sleeps. */
  current: Spot | undefined = undefined;
  /** The ticket that its present wait is for. */
  ticket: Ticket | undefined = undefined;
  /** When it has to stop queueing. The first queue that it joins sets this. */
  deadline: number | undefined = undefined;
  /** Whether it has come out of a line, only to sleep for a turn. */
  hasSleptAfterLine = false;
  /** How long it has waited so far in the line of each ticket, if it has been in several. */
  private waitedMs: Map<Ticket, number> | undefined = undefined;
  /** When it joined the line of `current`. */
  private joinedAt = 0;
  /** Ends the present wait, and takes the stage's next step. */
  resume: (() => void) | undefined;

  constructor(
    readonly stage: Stage,
    readonly since: number,
  ) {
    this.caller = stage.holder.caller;
  }

  /** Goes on to wait at a spot, and leaves the lines in which it has no need to keep its own. */
  moveTo(spot: Spot, now: number): void {
    const { current } = this;
    if (current) {
      const waitedMs = (this.waitedMs ??= new Map<Ticket, number>());
      waitedMs.set(current.ticket, (waitedMs.get(current.ticket) ?? 0) + now - this.joinedAt);
    }
    this.current = spot;
    this.ticket = spot.ticket;
    this.joinedAt = now;
    this.leaveLines((other) => other === spot || this.keeps(other.ticket, spot.ticket));
  }

  /** Leaves all lines but those of the spots to `keep`. */
  leaveLines(keep: (spot: Spot) => boolean = () => false): void {
    const leaving = this.spots.filter((spot) => !keep(spot));
    this.spots = this.spots.filter(keep);
    for (const spot of leaving) spot.line.remove(spot);
  }

  /**
   * A waiter that needs two policies could lose each to newcomers while it waits for the other. But
   * a spot that it keeps holds up that whole line, so it keeps no more than it has to.
   */
  private keeps(kept: Ticket, awaited: Ticket): boolean {
    if (kept.queue!.order !== 'oldestFirst' || kept.demand.shadow) return false;
    if (isShared(kept) !== isShared(awaited)) return isShared(awaited);
    const awaitedMs = this.waitedMs?.get(awaited);
    return awaitedMs !== undefined && this.waitedMs!.get(kept)! >= awaitedMs;
  }
}

function isShared({ demand }: Ticket): boolean {
  return demand.scope.kind === 'shared';
}
