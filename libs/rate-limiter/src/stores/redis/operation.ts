import type { Claim, Reading, Verdict } from '../../engine/store.js';
import { chargeFor } from '../../limits/limit.js';

export type OperationName = 'acquire' | 'peek' | 'adjust' | 'release' | 'renew' | 'block' | 'reset';

/** A claim, or a bare key, as one operation takes it. */
export interface Operand {
  readonly key: string;
  readonly claim?: Claim;
  /** A lease's id, a block's length, or for each limit an amount and its charge's two times. */
  readonly detail?: string | number | number[][];
}

/** The script's flat reply, and how far it has been read. */
export interface Reply {
  readonly numbers: readonly number[];
  at: number;
}

/** One step of a batch, with all who wait for it: several, if they made the very same claim. */
export class Operation {
  private readonly resolvers: ((verdicts: Verdict[] | Promise<never>) => void)[] = [];

  /** `encoded` is the operands as the script reads them. */
  constructor(
    private readonly name: OperationName,
    private readonly operands: readonly Operand[],
    private readonly encoded: string,
  ) {}

  /** Whether a claim can be decided together with this one, as if it came right after. */
  takes(other: Claim): boolean {
    const { claim } = this.operands[0]!;
    return (
      this.isLoneClaim &&
      haveSameTerms(claim!, other) &&
      claim!.cost === other.cost &&
      other.policy.blockMs === 0 &&
      // Only a window answers all its charges of one moment alike, but for what is in use.
      other.limits.every(
        ({ algorithm }) =>
          algorithm === 'fixedWindow' ||
          algorithm === 'slidingWindow' ||
          algorithm === 'slidingLog',
      )
    );
  }

  join(): Promise<Verdict[]> {
    return new Promise((resolve) => this.resolvers.push(resolve));
  }

  /** A lone claim, the usual case, goes as 0 and the number of times that it is made. */
  encode(): string {
    return this.isLoneClaim
      ? `,0,${this.resolvers.length}${this.encoded}`
      : `,"${this.name}",${this.operands.length}${this.encoded}`;
  }

  resolve(reply: Reply): void {
    const { name, operands, resolvers } = this;
    if (name !== 'acquire' && name !== 'peek' && name !== 'adjust') return resolvers[0]!([]);
    if (!this.isLoneClaim) {
      return resolvers[0]!(
        operands.map(({ claim }) =>
          verdictAt(reply, skip(reply, claim!), claim!, name === 'adjust'),
        ),
      );
    }
    const claim = operands[0]!.claim!;
    let start = skip(reply, claim);
    const grants = reply.numbers[start]!;
    for (let turn = 0; turn < resolvers.length; turn++) {
      if (turn === grants && grants > 0) start = skip(reply, claim);
      resolvers[turn]!([verdictAt(reply, start, claim, false, Math.max(0, grants - turn - 1))]);
    }
  }

  reject(failure: Promise<never>): void {
    for (const resolve of this.resolvers) resolve(failure);
  }

  private get isLoneClaim(): boolean {
    return this.name === 'acquire' && this.operands.length === 1;
  }
}

export function haveSameTerms(a: Claim, b: Claim): boolean {
  return a.limits === b.limits && a.policy === b.policy && a.mayWait === b.mayWait;
}

/** Moves past a claim's verdict, and gives where it starts. */
function skip(reply: Reply, { limits }: Claim): number {
  const start = reply.at;
  reply.at += 2 + 3 * limits.length;
  return start;
}

/** `later` is the number of repeats that the reply counts, but that came after this one. */
function verdictAt(
  { numbers }: Reply,
  start: number,
  { limits, cost }: Claim,
  isAdjustment: boolean,
  later = 0,
): Verdict {
  const charged = numbers[start]! > 0;
  const time = numbers[start + 1]!;
  const granted = charged || isAdjustment;
  const readings = limits.map((limit, index): Reading => {
    const at = start + 2 + 3 * index;
    const last = numbers[at + 2]!;
    return {
      used: numbers[at]! - later * chargeFor(limit, cost),
      resetMs: numbers[at + 1]!,
      waitMs: granted ? 0 : last < 0 ? Infinity : last,
      lapsesAt: granted ? last : 0,
    };
  });
  return {
    granted,
    decidedAt: numbers[0]!,
    blockedMs: charged ? 0 : time,
    delayMs: charged ? time : 0,
    readings,
  };
}
