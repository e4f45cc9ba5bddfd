/** One limit's pending charges for one key, by the time at which they lapse. */
class Ledger {
  total = 0;
  /** Pairs of a time and an amount, soonest first. */
  private readonly pairs: number[] = [];

  constructor(readonly name: string) {}

  /** Adds to the amount that lapses at a time, or takes off it. */
  change(expiresAt: number, by: number): void {
    const { pairs } = this;
    const at = this.placeOf(expiresAt);
    if (pairs[at] !== expiresAt) pairs.splice(at, 0, expiresAt, 0);
    const amount = Math.max(0, pairs[at + 1]! + by);
    this.total += amount - pairs[at + 1]!;
    if (amount > 0) pairs[at + 1] = amount;
    else pairs.splice(at, 2);
  }

  dropExpired(now: number): void {
    const expired = this.pairs.splice(0, this.placeOf(now + 1));
    for (let at = 1; at < expired.length; at += 2) this.total -= expired[at]!;
  }

  private placeOf(time: number): number {
    let [low, high] = [0, this.pairs.length / 2];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.pairs[2 * middle]! < time) low = middle + 1;
      else high = middle;
    }
    return 2 * low;
  }
}

/** What one charge has pending in one limit. */
export interface PendingShare {
  readonly ledger: Ledger;
  readonly expiresAt: number;
  amount: number;
}

/** The pending charges of one scope. */
export class PendingCharges {
  private readonly ledgers = new Map<string, Ledger>();

  total(limit: string, key: string, now: number): number {
    const ledger = this.ledgers.get(`${limit},${key}`);
    ledger?.dropExpired(now);
    return ledger?.total ?? 0;
  }

  add(limit: string, key: string, expiresAt: number, amount: number): PendingShare {
    const name = `${limit},${key}`;
    let ledger = this.ledgers.get(name);
    if (!ledger) this.ledgers.set(name, (ledger = new Ledger(name)));
    ledger.change(expiresAt, amount);
    return { ledger, expiresAt, amount };
  }

  /** So much of a share is no longer pending, as it was refunded or confirmed. */
  reduce(share: PendingShare, by: number): void {
    const { ledger, expiresAt } = share;
    const amount = Math.min(by, share.amount);
    share.amount -= amount;
    ledger.change(expiresAt, -amount);
    if (ledger.total === 0 && this.ledgers.get(ledger.name) === ledger) {
      this.ledgers.delete(ledger.name);
    }
  }

  /** For a limit with nothing in use, as after a reset. */
  forget(limit: string, key: string): void {
    if (this.ledgers.size > 0) this.ledgers.delete(`${limit},${key}`);
  }
}
