import { StoreFault, type Answer, type Claim, type Reading } from '../../engine/store.js';
import { algorithms } from '../../limits/algorithms/index.js';
import type { Receipt } from './receipt.js';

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
  /** What else the operation needs: its piece of Lua says what. */
  readonly detail?: unknown;
  /** The ledgers that it touches, beyond its claim's. */
  readonly suffixes?: readonly string[];
}

/** The script's flat reply, and how far it has been read. `lua/decisions.ts` has its layout. */
export interface Reply {
  readonly numbers: readonly number[];
  at: number;
}

/** An answer as the script gives it. A correction is `charged`, with these two as well. */
export type RedisAnswer = Answer<Receipt> & { blockedMs?: number; tookTurn?: boolean };

/** A shaped script takes their number as one character of ASCII. */
const MAX_REPEATS = 127;
const HEAD = 3;
const PER_LIMIT = 4;
const FITS = 0;
const STARTED_BLOCK = -2;
const TOO_MANY_SHAPES = -3;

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

  resolve(reply: Reply): void {
    const { name, operands, resolvers } = this;
    const isCorrection = name === 'adjust' || name === 'record' || name === 'alert';
    if (name !== 'acquire' && name !== 'peek' && !isCorrection) return resolvers[0]!([]);
    if (!this.isLoneClaim) {
      const read = isCorrection ? correctionAt : answerAt;
      return resolvers[0]!(operands.map((each) => read(reply.numbers, skip(reply, each), each)));
    }
    const operand = operands[0]!;
    let start = skip(reply, operand);
    const grants = reply.numbers[start]!;
    for (let turn = 0; turn < resolvers.length; turn++) {
      if (turn === grants && grants > 0) start = skip(reply, operand);
      resolvers[turn]!([answerAt(reply.numbers, start, operand, Math.max(0, grants - turn - 1))]);
    }
  }

  reject(failure: Promise<never>): void {
    for (const resolve of this.resolvers) resolve(failure);
  }

  abandon(cause: string): void {
    for (const resolve of this.resolvers.splice(0)) {
      resolve(Promise.reject(new StoreFault(cause, { late: this.join() })));
    }
  }
}

export function haveSameTerms(a: Claim, b: Claim): boolean {
  return (
    a.limits === b.limits &&
    a.mayWait === b.mayWait &&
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
  numbers: readonly number[],
  start: number,
  operand: Operand,
  later = 0,
): RedisAnswer {
  const status = numbers[start]!;
  if (status > FITS) return chargeAt(numbers, start, operand, later);
  const readings = operand.claim!.limits.map((_, index): Reading => {
    const at = start + HEAD + PER_LIMIT * index;
    const wait = numbers[at + 2]!;
    const waitMs = wait === -1 ? Infinity : wait < 0 ? -wait - 1 : wait;
    return {
      used: numbers[at]!,
      resetMs: numbers[at + 1]!,
      waitMs,
      isPending: wait < -1,
      emptyInMs: numbers[at + 3]!,
    };
  });
  if (status === FITS) return { status: 'fits', readings, stamp: stampOf(numbers) };
  return {
    status: 'refused',
    readings,
    ...blockAt(numbers, start),
    startedBlock: status === STARTED_BLOCK,
    ahead: numbers[start + 2]!,
    hasTooManyShapes: status === TOO_MANY_SHAPES,
    stamp: stampOf(numbers),
  };
}

function chargeAt(
  numbers: readonly number[],
  start: number,
  operand: Operand,
  later: number,
): RedisAnswer {
  const { key, claim, holder = '' } = operand;
  const { length } = claim!.limits;
  const readings = new Array<Reading>(length);
  const lapses = new Array<number>(length);
  for (let index = 0; index < length; index++) {
    const at = start + HEAD + PER_LIMIT * index;
    const used = numbers[at]! - later * (claim!.amounts[index] ?? 0);
    readings[index] = {
      used,
      resetMs: numbers[at + 1]!,
      waitMs: 0,
      isPending: false,
      emptyInMs: numbers[at + 3]!,
    };
    lapses[index] = numbers[at + 2]!;
  }
  const receipt = { key, holder, chargedAt: numbers[0]!, generation: numbers[start + 2]!, lapses };
  return {
    status: 'charged',
    readings,
    delayMs: numbers[start + 1]!,
    receipt,
    stamp: stampOf(numbers),
  };
}

function correctionAt(numbers: readonly number[], start: number, operand: Operand): RedisAnswer {
  const tookTurn = numbers[start] === 1;
  return { ...chargeAt(numbers, start, operand, 0), ...blockAt(numbers, start), tookTurn };
}

function stampOf(numbers: readonly number[]): number {
  return Math.abs(numbers[numbers.length - 1]!);
}

function blockAt(numbers: readonly number[], start: number) {
  const left = numbers[start + 1]!;
  return { blockedMs: Math.abs(left), isPaused: left < 0 };
}
