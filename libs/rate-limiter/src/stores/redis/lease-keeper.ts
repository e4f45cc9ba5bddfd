import { randomBytes } from 'node:crypto';
import type { Clock } from '../../engine/clock.js';
import type { Verdict } from '../../engine/store.js';
import type { Operand } from './operation.js';

/** Keeps this process's concurrency leases alive in Redis, and sees that they are given back. */
export class LeaseKeeper {
  private readonly process = randomBytes(9).toString('base64url');
  private readonly held = new Map<Verdict, Operand>();
  /** Releases that failed, and the time after which the lease has expired anyway. */
  private readonly unreleased = new Map<Operand, number>();
  private issued = 0;
  private cancelRenewal: (() => void) | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly ttlMs: number,
    private readonly send: (name: 'renew' | 'release', lease: Operand) => Promise<unknown>,
  ) {}

  /** A lease is named before it is asked for, so it can be released even if no answer comes. */
  nextId(): string {
    return `${this.process}.${(this.issued++).toString(36)}`;
  }

  keep(grant: Verdict, lease: Operand): void {
    this.held.set(grant, lease);
    this.scheduleRenewal();
  }

  async release(grant: Verdict): Promise<void> {
    const lease = this.held.get(grant);
    this.held.delete(grant);
    if (lease) await this.giveBack(lease, this.clock.now() + this.ttlMs);
  }

  /** Releases a lease that Redis may have granted, or may yet grant, without our hearing of it. */
  disown(lease: Operand): void {
    this.giveBack(lease, Infinity).catch(ignore);
  }

  /** Repeats the releases that failed and renews the rest. Both are safe to repeat. */
  catchUp(): void {
    const pending = [...this.unreleased];
    this.unreleased.clear();
    for (const [lease, until] of pending) {
      if (until > this.clock.now()) this.giveBack(lease, until).catch(ignore);
    }
    for (const lease of this.held.values()) this.send('renew', lease).catch(ignore);
  }

  releaseAll(): void {
    for (const grant of this.held.keys()) this.release(grant).catch(ignore);
    this.catchUp();
  }

  /** Stops trying. What has not been given back is left to expire. */
  close(): void {
    this.unreleased.clear();
    this.cancelRenewal?.();
    this.cancelRenewal = undefined;
  }

  private async giveBack(lease: Operand, until: number): Promise<void> {
    try {
      await this.send('release', lease);
    } catch (error) {
      this.unreleased.set(lease, until);
      this.scheduleRenewal();
      throw error;
    }
  }

  private scheduleRenewal(): void {
    this.cancelRenewal ??= this.clock.schedule(Math.ceil(this.ttlMs / 3), () => {
      this.cancelRenewal = undefined;
      this.catchUp();
      if (this.held.size > 0) this.scheduleRenewal();
    });
  }
}

function ignore(): void {}
