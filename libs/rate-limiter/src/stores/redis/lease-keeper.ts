import { randomBytes } from 'node:crypto';
import type { Clock } from '../../engine/clock.js';
import { StoreFault } from '../../engine/store.js';
import type { Holding, Lease } from './receipt.js';

/** Leases sent before the next are. Calls then wait behind a few milliseconds' work at most. */
const SLICE = 500;

/** Keeps this process's permits and pending charges alive in Redis, and sees that they are ended. */
export class LeaseKeeper {
  private readonly process = randomBytes(9).toString('base64url');
  private readonly held = new Set<Lease>();
  /** Releases that failed, and the time after which the lease has expired anyway. */
  private readonly unreleased = new Map<Lease, number>();
  private issued = 0;
  private renewal: Promise<void> | undefined;
  private cancelRenewal: (() => void) | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly ttlMs: number,
    private readonly send: (
      name: 'renew' | 'reinstate' | 'release',
      lease: Lease,
    ) => Promise<unknown>,
  ) {}

  get size(): number {
    return this.held.size;
  }

  nextHolder(): string {
    return `${this.process}.${(this.issued++).toString(36)}`;
  }

  keep(lease: Lease): Lease {
    this.held.add(lease);
    this.scheduleRenewal();
    return lease;
  }

  has(lease: Lease | undefined): lease is Lease {
    return lease !== undefined && this.held.has(lease);
  }

  async release(lease: Lease | undefined): Promise<void> {
    if (!lease || !this.held.delete(lease)) return;
    // A charge that was refunded has nothing left to confirm.
    if (lease.holdings.every(({ amount }) => amount === 0)) return;
    await this.giveBack(lease, this.clock.now() + this.ttlMs);
  }

  /** Adds holdings to a lease, or releases them if that has ended meanwhile. */
  join(lease: Lease, holdings: Holding[]): void {
    if (this.held.has(lease)) lease.holdings.push(...holdings);
    else if (holdings.length > 0) this.giveBack({ ...lease, holdings }, Infinity).catch(ignore);
  }

  /** Repeats the releases that failed and renews the rest, in slices. Both are safe to repeat. */
  async catchUp(how: 'renew' | 'reinstate' = 'renew'): Promise<void> {
    const renew = (lease: Lease) => this.held.has(lease) && this.send(how, lease);
    await Promise.all([this.repeatReleases(), inSlices([...this.held], renew)]);
  }

  repeatReleases(): Promise<void> {
    return inSlices([...this.unreleased], ([lease, until]) => {
      const isDue = this.unreleased.delete(lease) && until > this.clock.now();
      return isDue && this.giveBack(lease, until);
    });
  }

  /** Stops trying. What has not been given back is left to expire. */
  close(): void {
    this.unreleased.clear();
    this.cancelRenewal?.();
    this.cancelRenewal = undefined;
  }

  private async giveBack(lease: Lease, until: number): Promise<void> {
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
      this.renewal ??= this.catchUp()
        .catch(ignore)
        .finally(() => (this.renewal = undefined));
      if (this.held.size > 0) this.scheduleRenewal();
    });
  }
}

async function inSlices<T>(all: T[], send: (each: T) => Promise<unknown> | false): Promise<void> {
  for (let at = 0; at < all.length; at += SLICE) {
    const sent = all.slice(at, at + SLICE).map(async (each) => await send(each));
    await Promise.all(sent.map((sending) => sending.catch(unlessOfKey)));
  }
}

/** A slot that is migrating must not keep the leases in other slots from being renewed. */
function unlessOfKey(error: unknown): void {
  if (!(error instanceof StoreFault && error.isOfKey)) throw error;
}

function ignore(): void {}
