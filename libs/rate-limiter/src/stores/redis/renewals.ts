import { randomBytes } from 'node:crypto';
import type { Clock } from '../../engine/clock.js';
import { StoreFault } from '../../engine/store.js';
import type { HoldingGroup } from './receipt.js';

/** Leases sent before the next are. Calls then wait behind a few milliseconds' work at most. */
const SLICE = 500;

/** Keeps this process's permits and pending charges alive in Redis, until they are ended. */
export class Renewals {
  private readonly process = randomBytes(9).toString('base64url');
  private readonly held = new Set<HoldingGroup>();
  private issued = 0;
  private renewal: Promise<void> | undefined;
  private cancelRenewal: (() => void) | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly ttlMs: number,
    private readonly send: (name: 'renew' | 'reinstate', group: HoldingGroup) => Promise<unknown>,
  ) {}

  nextHolder(): string {
    return `${this.process}.${(this.issued++).toString(36)}`;
  }

  keep(group: HoldingGroup): HoldingGroup {
    this.held.add(group);
    this.scheduleRenewal();
    return group;
  }

  has(group: HoldingGroup | undefined): group is HoldingGroup {
    return group !== undefined && this.held.has(group);
  }

  /** Stops renewing a lease, which then expires unless it is released. */
  drop(group: HoldingGroup): void {
    this.held.delete(group);
  }

  /** Renews every lease, in slices. `reinstate` also puts back pending charges that have expired. */
  async renewAll(how: 'renew' | 'reinstate'): Promise<void> {
    const all = [...this.held];
    for (let at = 0; at < all.length; at += SLICE) {
      const slice = all.slice(at, at + SLICE).filter((group) => this.held.has(group));
      await Promise.all(slice.map((group) => this.send(how, group).catch(unlessOfKey)));
    }
  }

  /** Leaves no timer behind, unless running work still holds a lease. */
  close(): void {
    if (this.held.size > 0) return;
    this.cancelRenewal?.();
    this.cancelRenewal = undefined;
  }

  private scheduleRenewal(): void {
    this.cancelRenewal ??= this.clock.schedule(Math.ceil(this.ttlMs / 3), () => {
      this.cancelRenewal = undefined;
      this.renewal ??= this.renewAll('renew')
        .catch(() => {})
        .finally(() => (this.renewal = undefined));
      if (this.held.size > 0) this.scheduleRenewal();
    });
  }
}

/** A slot that is migrating must not keep the leases in other slots from being renewed. */
function unlessOfKey(error: unknown): void {
  if (!(error instanceof StoreFault && error.isOfKey)) throw error;
}
