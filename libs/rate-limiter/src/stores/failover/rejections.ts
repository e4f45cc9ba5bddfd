import type { Answer, Claim } from '../../engine/store.js';

/** So many rejections of one key in a second are a flood. */
const REJECTIONS = 10;
export const SECOND_MS = 1000;

/** A key's last answer that charged nothing, and how often it has been rejected of late. */
export class Rejections {
  /** Any other answer for the key voids it. */
  kept: { claim: Claim; answer: Answer; heardAt: number; until: number } | undefined = undefined;
  /** While a refund or an addition is unanswered, a rejection that arrives may be from before it. */
  changesUnderWay = 0;
  private since = 0;
  private count = 0;
  private floodsUntil = 0;

  isFlood(now: number): boolean {
    return now < this.floodsUntil;
  }

  add(now: number): void {
    if (now - this.since >= SECOND_MS) [this.since, this.count] = [now, 0];
    if (++this.count >= REJECTIONS) this.floodsUntil = now + SECOND_MS;
  }
}
