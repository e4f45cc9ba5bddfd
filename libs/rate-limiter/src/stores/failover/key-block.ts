/** A key's block, on this process's clock. Both `Snapshot` and `LocalKey` have one. */
export class KeyBlock {
  blockedUntil = 0;
  /** Until then, the block counts as a pause. */
  pausedUntil = 0;
  /** Until then, no rejection starts another block. */
  cooldownUntil = 0;

  /** Lengthens the block and the cooldown, and never shortens either. */
  extend(until: number, cooldownUntil: number, isPause: boolean): void {
    this.blockedUntil = Math.max(this.blockedUntil, until);
    this.cooldownUntil = Math.max(this.cooldownUntil, cooldownUntil);
    if (isPause) this.pausedUntil = Math.max(this.pausedUntil, until);
  }

  /** Ends the block. What was left of it becomes a cooldown, or the next rejection would block the key again. */
  lift(): void {
    this.cooldownUntil = Math.max(this.cooldownUntil, this.blockedUntil);
    this.blockedUntil = this.pausedUntil = 0;
  }

  reset(): void {
    this.blockedUntil = this.pausedUntil = this.cooldownUntil = 0;
  }
}
