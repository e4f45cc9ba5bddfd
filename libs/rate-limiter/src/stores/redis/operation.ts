import { StoreFault, type Claim } from '../../engine/store.js';
import { algorithms } from '../../limits/algorithms/index.js';
import { NEVER_RAN } from './errors.js';
import type { RedisAnswer, Reply } from './reply.js';

/** Each but `acquire` is a function in `lua/operations.ts`. */
export type OperationName =
  | ('acquire' | 'peek')
  | ('adjust' | 'record' | 'restore' | 'alert')
  | ('release' | 'renew' | 'reinstate')
  | ('stand' | 'block' | 'unblock' | 'reset');

/** A claim, or a bare key, as an operation takes it. Only `acquire` takes several. */
export interface Operand {
  readonly key: string;
  readonly claim?: Claim;
  /** Names the permits and pending charges that the claim takes. */
  readonly holder?: string | undefined;
  /** The operation's other arguments, which its Lua lists. A function is called each time the batch is sent. */
  readonly detail?: unknown;
  /** Whether the operation adds usage, and so must not be repeated if it may have run. An `acquire` always does. */
  readonly adds?: boolean;
  /** The ledgers that the operation touches, beyond its claim's. */
  readonly suffixes?: readonly string[];
}

/** A plain script takes the number of repeats as one character of ASCII. */
const MAX_REPEATS = 127;
/** As a receipt's times, this lets a refund pass every check of when its charge was made. */
const FAR_FUTURE = 2 ** 48;

/**
 * One step of a batch, and the calls that wait for its answer. Calls that make the very same claim are
 * repeats of one operation, so 64 calls on a hot key cost Redis one decision.
 */
export class Operation {
  private readonly resolvers: ((answers: RedisAnswer[] | Promise<never>) => void)[] = [];

  constructor(
    readonly name: OperationName,
    readonly operands: readonly Operand[],
  ) {}

  get repeats(): number {
    return this.resolvers.length;
  }

  /** Whether a call with only this claim, on the operation's key, can be one more repeat. */
  canMerge(other: Claim): boolean {
    const claim = this.operands[0]!.claim!;
    return (
      this.name === 'acquire' &&
      this.operands.length === 1 &&
      this.repeats < MAX_REPEATS &&
      haveSameTerms(claim, other) &&
      claim.amounts === other.amounts &&
      (claim.calendars?.every((it, at) => it === other.calendars?.[at]) ?? !other.calendars) &&
      other.blockMs === 0 &&
      other.pending !== 'own' &&
      (this.repeats > 1 || other.limits.every(({ algorithm }) => algorithms[algorithm].mergeable))
    );
  }

  join(): Promise<RedisAnswer[]> {
    return new Promise((resolve) => this.resolvers.push(resolve));
  }

  resolve(reply: Reply, keyIndexes: ReadonlyMap<string, number>): void {
    const { name, operands, resolvers } = this;
    const recordOf = ({ key }: Operand) => reply.records[keyIndexes.get(key)! - 1];
    if (resolvers.length === 1) {
      return resolvers[0]!(operands.map((each) => answerTo(name, each, recordOf(each), reply)));
    }
    // The reply has one answer for all repeats that were charged, and one for all that were not.
    const [claim, record] = [operands[0]!.claim!, recordOf(operands[0]!)];
    const grants = reply.next(claim);
    resolvers.forEach((resolve, turn) => {
      if (turn === grants && grants > 0) reply.next(claim);
      resolve([reply.decision(claim, '', record, Math.max(0, grants - turn - 1))]);
    });
  }

  /**
   * For when nobody can say whether Redis ran the operation. The caller gets the benefit: a charge counts as
   * made, with a receipt by which it can be refunded. Anything else counts as not made, and so is sent again.
   */
  assumeRan(): void {
    if (this.name !== 'acquire' && !this.operands[0]!.adds) {
      return this.reject(new StoreFault(NEVER_RAN));
    }
    for (const resolve of this.resolvers) resolve(this.operands.map(assumedChargeOf));
  }

  reject(error: Error): void {
    for (const resolve of this.resolvers) resolve(Promise.reject(error));
  }

  /**
   * Fails the calls now. Each fault's `late` result then waits for `resolve` or `assumeRan`, or for `reject`,
   * which means that Redis never ran the operation.
   */
  abandon(cause: string): void {
    for (const resolve of this.resolvers.splice(0)) {
      resolve(Promise.reject(new StoreFault(cause, { late: this.join() })));
    }
  }
}

/** Whether two claims differ only in their keys, amounts and calendars. */
export function haveSameTerms(a: Claim, b: Claim): boolean {
  return (
    a.limits === b.limits &&
    a.maxDelayMs === b.maxDelayMs &&
    a.shadow === b.shadow &&
    a.blockMs === b.blockMs &&
    a.pending === b.pending &&
    a.place === b.place &&
    // The script keeps a claim's state on its terms, so the claims of one call must not share them.
    a.scope === b.scope
  );
}

function answerTo(
  name: OperationName,
  { claim, holder = '' }: Operand,
  record: RedisAnswer['record'],
  reply: Reply,
): RedisAnswer {
  if (!claim) return { status: 'fits', readings: [], record, batch: reply.batch };
  reply.next(claim);
  if (name === 'acquire' || name === 'peek') return reply.decision(claim, holder, record);
  if (name === 'alert') return { status: 'fits', ...reply.alerts(claim), record };
  return { ...reply.charge(claim, holder, record), ...reply.block() };
}

function assumedChargeOf({ claim, holder = '' }: Operand): RedisAnswer {
  const expiries = claim!.limits.map(() => FAR_FUTURE);
  const receipt = { holder, chargedAt: FAR_FUTURE, resetId: 0, expiries, batch: undefined };
  return { status: 'charged', readings: [], delayMs: 0, receipt };
}
