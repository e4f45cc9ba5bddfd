import type { Rejected } from '../../engine/admission/rejection.js';
import { STAYING_CALLER, type Caller } from '../../engine/admission/caller.js';
import { NO_TICKETS, type Ticket } from '../../engine/admission/ticket.js';
import { WAITING } from '../../engine/admission/stage.js';
import { andThen, orElse, type MaybePromise } from '../../engine/maybe-promise.js';
import { ClientLeftException } from '../../transports/connection.js';
import { Call, type Work } from './call.js';

/**
 * An HTTP request. The guards take its permits, and the end of its response is its outcome. The
 * permits return once that end has come and no handler is running.
 */
export class RequestCall extends Call {
  private listensForClose = false;
  private isOver = false;
  private workers = 0;

  /** An app that has answered already, as for a webhook, wants the work done whoever stays. */
  override get caller(): Caller {
    const response = this.transport.response(this.args)!;
    return (response.raw ?? response).writableEnded ? STAYING_CALLER : super.caller;
  }

  /** Of two interceptors of ours, the outer one times the work. */
  override get timedTickets(): readonly Ticket[] {
    return this.workers > 1 ? NO_TICKETS : this.tickets;
  }

  run(work: Work): MaybePromise<void> {
    const end = this.startWork();
    this.hasFailed = false;
    // A webhook that was answered before its handler began has lost its permits, and takes them again.
    const { admission } = this.app;
    const lacking = this.tickets.filter((each) => each.lacksPermits && each.issuer === admission);
    const admitted = orElse(
      () => this.admit(lacking, WAITING),
      (error) => {
        end();
        throw error;
      },
    );
    const onEnd = (status: number | undefined) => {
      this.hasFailed ||= status !== undefined && status >= 400;
      end();
    };
    return andThen(admitted, () => work(this, onEnd));
  }

  /** Keeps the request's permits until the returned function is called. Throws if they are gone with the client. */
  startWork(): () => void {
    this.stopIfLeft();
    this.workers++;
    return () => {
      this.workers--;
      this.releaseIfDone();
    };
  }

  /** Ends tickets that have been charged after the request's end. */
  endIfOver(tickets: readonly Ticket[]): void {
    if (this.isOver) this.endTickets(tickets, undefined);
  }

  protected admitStage(tickets: Ticket[]): MaybePromise<true> {
    return this.admit(tickets, WAITING);
  }

  protected afterStage(stage: readonly Ticket[], rejected: Rejected | undefined): void {
    if (rejected) return;
    this.tickets = this.with(stage);
    this.endIfOver(stage);
    if (!this.listensForClose && stage.some(needsEnd)) {
      this.listensForClose = true;
      super.caller.onLeave((status) => {
        this.isOver = true;
        // A 404 or an unreadable body reached no handler, so its estimate goes back.
        if (status && status >= 400 && status < 500) this.refundsIfNeverStarted = true;
        // A file that fails halfway has its connection cut, which is not the client's doing.
        this.endTickets(this.tickets, status ?? (this.hasFailed ? 500 : undefined));
      });
    }
    if (this.listensForClose) this.stopIfLeft();
  }

  /** Permits and reservations last only as long as the client stays, so once it has left the handler may not start. */
  private stopIfLeft(): void {
    if (this.tickets.some(needsClient) && this.caller.hasLeft) throw new ClientLeftException();
  }

  private endTickets(tickets: readonly Ticket[], status: number | undefined): void {
    for (const ticket of tickets) this.finish(ticket, status);
    this.releaseIfDone();
  }

  private releaseIfDone(): void {
    if (this.isOver && this.workers === 0) this.endWork();
  }
}

function needsClient({ demand, reserves }: Ticket): boolean {
  return (demand.limits.holdsPermits || reserves) && !demand.shadow;
}

function needsEnd({ holdsPermits, reserves, awaitsOutcome }: Ticket): boolean {
  return holdsPermits || reserves || awaitsOutcome;
}
