import type { Notice, Span } from './plan.js';

/** A permit is granted a little before anyone sees it used. */
const MARGIN_MS = 500;

/** What happened during the run, and how much over-admission that excuses. */
export class History {
  readonly jobs: Span[] = [];
  readonly errors: string[] = [];
  readonly redisRestarts: Span[] = [];
  /** The times that each process spent deciding alone. */
  readonly outages = new Map<object, Span[]>();

  get isAnyoneAlone(): boolean {
    return [...this.outages.values()].flat().some(({ to }) => to === Infinity);
  }

  record(worker: object, notice: Notice): void {
    const outages = this.outages.get(worker) ?? [];
    this.outages.set(worker, outages);
    if (notice.type === 'job') this.jobs.push(notice.span);
    else if (notice.type === 'error') this.errors.push(notice.message);
    else if (notice.type === 'storeDown') outages.push({ from: notice.at, to: Infinity });
    else if (outages.at(-1)?.to === Infinity) outages.at(-1)!.to = notice.at;
  }

  /**
   * How many separate counts may each have admitted a full limit during a span: Redis's, one more
   * for each restart, and one for each process that counted alone.
   */
  countsDuring({ from, to }: Span): number {
    const overlaps = (other: Span) => other.from <= to && other.to >= from - MARGIN_MS;
    const alone = [...this.outages.values()].filter((spans) => spans.some(overlaps));
    return 1 + this.redisRestarts.filter(overlaps).length + alone.length;
  }
}
