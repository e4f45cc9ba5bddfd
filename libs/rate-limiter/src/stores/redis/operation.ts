import { StoreFault, type Answer, type Claim, type Reading } from '../../engine/store.js';
import { algorithms } from '../../limits/algorithms/index.js';
import type { StoredRecord } from '../failover/recoverable-store.js';
import { NEVER_RAN } from './errors.js';
import type { Receipt } from './receipt.js';
import type { BatchId } from './reply-cache.js';
import type { Reply } from './reply.js';

export type OperationName =
  | 'acquire'
  | 'peek'
  | 'adjust'
  | 'record'
  | 'restore'
  | 'stand'
  | 'release'
  | 'renew'
  | 'reinstate'
  | 'alert'
  | 'block'
  | 'unblock'
  | 'reset';

/** A claim, or a bare key, as one operation takes it. */
export interface Operand {
  readonly key: string;
  readonly claim?: Claim;
  /** Names the permits and pending charges that it takes. */
  readonly holder?: string | undefined;
  /** What else the operation needs: its piece of Lua says what. A function is called at each sending. */
  readonly detail?: unknown;
  /** Whether it adds usage, and so must not be repeated in doubt. An `acquire` always does. */
  readonly adds?: boolean;
  /** The ledgers that it touches, beyond its claim's. */
  readonly suffixes?: readonly string[];
}

/**
 * An answer as the script gives it. A correction is `charged`, with `blockedMs` as well.
 * An operation that has nothing to tell `fits`, with no readings.
 */
export type RedisAnswer = Answer<Receipt> & {
  blockedMs?: number;
  record?: StoredRecord | undefined;
  batch?: BatchId;
};

/** A shaped script takes their number as one character of ASCII. */
const MAX_REPEATS = 127;
const HEAD = 3;
const PER_LIMIT = 3;
const FITS = 0;
const STARTED_BLOCK = -2;
const TOO_MANY_SHAPES = -3;
/** As a receipt's times, this lets a refund pass every check of when its charge was made. */
const FAR_FUTURE = 2 ** 48;

/** One step of a batch, with all who wait for it: several, if they made the very same claim. */
export class Operation {
  private readonly resolvers: ((answers: RedisAnswer[] | Promise<never>) => void)[] = [];

  readonly isLoneClaim: boolean;

  /** `keyIndex` is that of its first key in the batch. */
  constructor(
    readonly name: OperationName,
    readonly operands: readonly Operand[],
    readonly keyIndex: number,
  ) {
    this.isLoneClaim = name === 'acquire' && operands.length === 1;
  }

  get repeats(): number {
    return this.resolvers.length;
  }

  /** Whether a claim can be decided together with this one, as if it came right after. */
  takes(other: Claim): boolean {
    const { claim } = this.operands[0]!;
    return (
      this.isLoneClaim &&
      this.resolvers.length < MAX_REPEATS &&
      haveSameTerms(claim!, other) &&
      takeAlike(claim!, other) &&
      other.blockMs === 0 &&
      other.pending !== 'own' &&
      (this.resolvers.length > 1 ||
        other.limits.every(({ algorithm }) => algorithms[algorithm].mergeable))
    );
  }

  join(): Promise<RedisAnswer[]> {
    return new Promise((resolve) => this.resolvers.push(resolve));
  }

  resolve(reply: Reply, keyIndexes: ReadonlyMap<string, number>): void {
    const { name, operands, resolvers } = this;
    if (this.isLoneClaim) return this.resolveRepeats(reply);
    const read = READERS[name] ?? acknowledgementOf;
    resolvers[0]!(
      operands.map((each) => read(reply, each, reply.records[keyIndexes.get(each.key)! - 1])),
    );
  }

  /**
   * Doubt favours the caller. A charge counts as made, with a receipt by which it can be refunded.
   * Any other operation counts as not made, so that it is sent again.
   */
  assumeRan(): void {
    if (this.name !== 'acquire' && !this.operands[0]!.adds) {
      return this.reject(Promise.reject(new StoreFault(NEVER_RAN)));
    }
    for (const resolve of this.resolvers) resolve(this.operands.map(assumedChargeOf));
  }

  reject(failure: Promise<never>): void {
    for (const resolve of this.resolvers) resolve(failure);
  }

  abandon(cause: string): void {
    for (const resolve of this.resolvers.splice(0)) {
      resolve(Promise.reject(new StoreFault(cause, { late: this.join() })));
    }
  }

  /** The reply has one answer for all repeats that were charged, and one for all that were not. */
  private resolveRepeats(reply: Reply): void {
    const { resolvers } = this;
    const operand = this.operands[0]!;
    const record = reply.records[this.keyIndex - 1];
    let start = skip(reply, operand);
    const grants = reply.numbers[start]!;
    for (let turn = 0; turn < resolvers.length; turn++) {
      if (turn === grants && grants > 0) start = skip(reply, operand);
      resolvers[turn]!([answerAt(reply, start, operand, record, Math.max(0, grants - turn - 1))]);
    }
  }
}

export function haveSameTerms(a: Claim, b: Claim): boolean {
  return (
    a.limits === b.limits &&
    a.maxDelayMs === b.maxDelayMs &&
    a.shadow === b.shadow &&
    a.blockMs === b.blockMs &&
    a.pending === b.pending &&
    a.place === b.place &&
    // The script keeps a key's usage on the terms while it decides the claims of one call.
    a.scope === b.scope
  );
}

/** Whether two claims have the very same amounts and calendars. */
export function takeAlike(a: Claim, b: Claim): boolean {
  if (a.amounts !== b.amounts) return false;
  return a.calendars === b.calendars || !!a.calendars?.every((it, at) => it === b.calendars?.[at]);
}

/** Moves past a claim's answer, and gives where it starts. */
function skip(reply: Reply, { claim }: Operand): number {
  const start = reply.at;
  reply.at += HEAD + PER_LIMIT * claim!.limits.length;
  return start;
}

/** `later` is the number of repeats that the reply counts, but that came after this one. */
function answerAt(
  reply: Reply,
  start: number,
  operand: Operand,
  record: StoredRecord | undefined,
  later = 0,
): RedisAnswer {
  const { numbers } = reply;
  const status = numbers[start]!;
  if (status > FITS) return chargeAt(reply, start, operand, record, later);
  const readings = operand.claim!.limits.map((_, index): Reading => {
    const at = start + HEAD + PER_LIMIT * index;
    const wait = numbers[at + 2]!;
    const waitMs = wait === -1 ? Infinity : wait < 0 ? -wait - 1 : wait;
    return { used: numbers[at]!, resetMs: numbers[at + 1]!, waitMs, isPending: wait < -1 };
  });
  if (status === FITS) return { status: 'fits', readings, record };
  return {
    status: 'refused',
    readings,
    ...blockAt(numbers, start),
    startedBlock: status === STARTED_BLOCK,
    ahead: numbers[start + 2]!,
    hasTooManyShapes: status === TOO_MANY_SHAPES,
    record,
  };
}

function chargeAt(
  { numbers, time, batch }: Reply,
  start: number,
  operand: Operand,
  record: StoredRecord | undefined,
  later: number,
): RedisAnswer {
  const { key, claim, holder = '' } = operand;
  const { length } = claim!.limits;
  const readings = new Array<Reading>(length);
  const lapses = new Array<number>(length);
  for (let index = 0; index < length; index++) {
    const at = start + HEAD + PER_LIMIT * index;
    const used = numbers[at]! - later * (claim!.amounts[index] ?? 0);
    readings[index] = { used, resetMs: numbers[at + 1]!, waitMs: 0, isPending: false };
    lapses[index] = numbers[at + 2]!;
  }
  const receipt = { key, holder, chargedAt: time, resetId: numbers[start + 2]!, lapses, batch };
  return { status: 'charged', readings, delayMs: numbers[start + 1]!, receipt, record };
}

function decisionOf(reply: Reply, operand: Operand, record: StoredRecord | undefined): RedisAnswer {
  return answerAt(reply, skip(reply, operand), operand, record);
}

function correctionOf(
  reply: Reply,
  operand: Operand,
  record: StoredRecord | undefined,
): RedisAnswer {
  const start = skip(reply, operand);
  return { ...chargeAt(reply, start, operand, record, 0), ...blockAt(reply.numbers, start) };
}

function acknowledgementOf(
  { batch }: Reply,
  _: Operand,
  record: StoredRecord | undefined,
): RedisAnswer {
  return { status: 'fits', readings: [], record, batch };
}

/** How each operation's part of the reply is read, if it has one. */
const READERS: Partial<Record<OperationName, typeof decisionOf>> = {
  acquire: decisionOf,
  peek: decisionOf,
  adjust: correctionOf,
  record: correctionOf,
  alert: correctionOf,
  restore: correctionOf,
};

function assumedChargeOf({ key, claim, holder = '' }: Operand): RedisAnswer {
  const lapses = claim!.limits.map(() => FAR_FUTURE);
  const receipt = { key, holder, chargedAt: FAR_FUTURE, resetId: 0, lapses, batch: undefined };
  return { status: 'charged', readings: [], delayMs: 0, receipt };
}

function blockAt(numbers: readonly number[], start: number) {
  const left = numbers[start + 1]!;
  return { blockedMs: Math.abs(left), isPaused: left < 0 };
}
