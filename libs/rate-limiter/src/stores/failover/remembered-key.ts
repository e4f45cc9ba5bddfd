import type { Listed } from '../../engine/queue/arrival-list.js';
import type { Claim, Owner, PastUse, Scope } from '../../engine/store.js';
import type { Limit } from '../../limits/limit.js';
import type { Lapsing } from './lapse-order.js';
import { PermitTrace } from './permit-trace.js';
import type { Rejections } from './rejections.js';
import { UsageTrace } from './usage-trace.js';
import { claimOn } from './uses.js';

/** Why a key should outlast others in a full memory. */
export const Rank = { ordinary: 0, spent: 1, blocked: 2 } as const;
export type Rank = (typeof Rank)[keyof typeof Rank];

type Trace = UsageTrace | PermitTrace;

/** What this process knows of one key from the store's answers. */
export class RememberedKey implements Owner, Listed<RememberedKey>, Lapsing {
  notedLapse = 0;
  heapIndex = 0;
  arrival = 0;
  earlier: RememberedKey | undefined = undefined;
  later: RememberedKey | undefined = undefined;
  rank: Rank = Rank.ordinary;
  seenAt = 0;
  blockedUntil = 0;
  isPaused = false;
  /** Until then, no rejection starts a block. */
  quietUntil = 0;
  /** Names the local counts that were made from it, or 0 if it has changed since. */
  copy = 0;
  /** Whether some of that copy has been refunded or confirmed since. */
  isCopyBehind = false;
  /** Whether this process has reset the key since, which leaves nothing to refund. */
  wasReset = false;
  rejections: Rejections | undefined = undefined;
  private traces: Trace[] = [];

  constructor(
    readonly scope: Scope,
    readonly key: string,
    /** How many of the store's restarts it has been put back after, or didn't see. */
    public restarts: number,
  ) {}

  get usages(): UsageTrace[] {
    return this.traces.filter((trace) => trace instanceof UsageTrace);
  }

  /** When nothing that is known of it holds any more. */
  get lapsesAt(): number {
    return this.traces.reduce((last, { lapsesAt }) => Math.max(last, lapsesAt), this.blockedUntil);
  }

  /** `at` is the limit's place in its claim, and mostly its trace's too. */
  traceOf({ id }: Limit, at: number): Trace | undefined {
    const likely = this.traces[at];
    return likely?.id === id ? likely : this.traces.find((trace) => trace.id === id);
  }

  usageOf(limit: Limit, at: number): UsageTrace | undefined {
    return limit.held ? undefined : (this.traceOf(limit, at) as UsageTrace | undefined);
  }

  addTrace({ limits }: Claim, at: number, now: number): Trace {
    const { id, held } = limits[at]!;
    const trace = held ? new PermitTrace(id) : new UsageTrace(id, limits, at);
    const isKept = (other: Trace) =>
      other.lapsesAt > now || limits.some(({ id }) => id === other.id);
    this.traces = this.traces.filter(isKept).concat(trace);
    return trace;
  }

  /** All that is in use, as a store takes it back. */
  usesAt(now: number): (PastUse & { lapsesAt: number })[] {
    const { scope, key } = this;
    return this.usages.flatMap((trace) => {
      const { limits, calendars, at, mark, stamp } = trace;
      const uses = trace.usesAt(now);
      // That all has been refunded may be news to a process that saw it earlier.
      if (uses.length === 0 && trace.lapsesAt > now) {
        uses.push({ amount: 0, lapsesAt: trace.lapsesAt });
      }
      return uses.map(({ amount, lapsesAt }) => ({
        claim: claimOn({ scope, key, limits, calendars }, at, amount, 'none'),
        lapsesInMs: lapsesAt - now,
        lapsesAt,
        mark,
        stamp,
      }));
    });
  }
}
