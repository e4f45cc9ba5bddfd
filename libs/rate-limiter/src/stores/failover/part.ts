/** Use counts as recent for about this long, and for about so many answers at least. */
const RECENT_MS = 60_000;
const RECENT_ANSWERS = 16;
const LEAST_PART = 0.001;

/** How much of a limit's recent use was this process's own. It needs no list of the others. */
export class Part {
  seenAt = -1;
  private own = 0;
  private others = 0;

  /** From above 0 to 1. A process that wants `amount` has at least that much of a say. */
  partFor(amount: number): number {
    const own = Math.max(this.own, amount, 1);
    return Math.max(LEAST_PART, own / (own + this.others));
  }

  protected weigh(own: number, others: number, now: number): void {
    const faded = Math.min(Math.max(0, now - this.seenAt) / RECENT_MS, 1 / RECENT_ANSWERS);
    // Only newer use takes the place of older.
    const kept = own + others > 0 ? 1 - faded : 1;
    this.own = this.own * kept + own;
    this.others = this.others * kept + others;
    this.seenAt = now;
  }

  /** How much counts as recent of what others had used, over `ageMs`, before the first answer. */
  protected recentOf(used: number, ageMs: number, amount: number): number {
    const fewCalls = 3 * Math.max(1, amount);
    return Math.min(used, Math.max(fewCalls, (used * RECENT_MS) / Math.max(1, ageMs)));
  }
}
