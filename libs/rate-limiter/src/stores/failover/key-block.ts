/** The block of a key, in this process's time. A snapshot has one, and so has a key's local state. */
export class KeyBlock {
  blockedUntil = 0;
  /** Until then, the block counts as a pause. */
  pausedUntil = 0;
  /** Until then, no rejection starts another block. */
  cooldownUntil = 0;

  /** Shortens nothing. */
  extend(until: number, cooldownUntil: number, isPause: boolean): void {
    this.blockedUntil = Math.max(this.blockedUntil, until);
    this.cooldownUntil = Math.max(this.cooldownUntil, cooldownUntil);
    if (isPause) this.pausedUntil = Math.max(this.pausedUntil, until);
  }

  /** No new block starts until this one would have ended. */
  lift(): void {
    this.cooldownUntil = Math.max(this.cooldownUntil, this.blockedUntil);
    this.blockedUntil = this.pausedUntil = 0;
  }

  reset(): void {
    this.blockedUntil = this.pausedUntil = this.cooldownUntil = 0;
  }
}
