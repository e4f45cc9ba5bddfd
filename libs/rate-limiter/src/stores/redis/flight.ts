import type { Batch, Command } from './batch.js';
import type { Deadline } from './watchdog.js';

/** A key in which Redis keeps a reply. It carries one batch at a time. */
interface Lane {
  readonly key: string;
  isWritten: boolean;
}

/** The lanes of one slot, and the latest batch that is in one of them. */
export interface Lanes {
  readonly free: Lane[];
  made: number;
  newest: Flight | undefined;
  parked: number;
}

/** A batch, from its place in line until it is known what became of it. */
export class Flight {
  next: Flight | undefined = undefined;
  deadline: Deadline | undefined = undefined;
  lane!: Lane;
  serial = '';
  command!: Command;
  /** Its neighbours among the unanswered batches of its slot, which run in order. */
  before: Flight | undefined = undefined;
  after: Flight | undefined = undefined;
  /** Whether it has ever been sent without an answer, and whether it is yet to be sent again. */
  mayHaveRun = false;
  isLost = false;
  /** It came too early, or would, and waits for the batch before it to end. */
  isParked = false;
  /** Its calls have been failed, and only their late results wait for it. */
  isAbandoned = false;

  constructor(readonly batch: Batch) {}
}
