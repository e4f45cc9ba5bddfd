// A pending charge is in its row like any other. These ledgers note beside the row how much of the usage may
// yet be refunded, because that part must start no block and no alert. With a limit of 10,000 and two open
// reservations of 4,000, a third is refused, and the ledger shows that only pending charges are in its way.

/** One limit's pending charges for one key, by the time at which they expire. */
class Ledger {
  total = 0;
  /** Pairs of a time and an amount, soonest first. */
  private readonly pairs: number[] = [];

  constructor(private readonly onEmpty: () => void) {}

  /** Adds to the amount that expires at a time, or takes from that amount. */
  change(expiresAt: number, by: number): void {
    const { pairs } = this;
    const at = this.indexOf(expiresAt);
    if (pairs[at] !== expiresAt) pairs.splice(at, 0, expiresAt, 0);
    const amount = Math.max(0, pairs[at + 1]! + by);
    this.total += amount - pairs[at + 1]!;
    if (amount > 0) pairs[at + 1] = amount;
    else pairs.splice(at, 2);
    if (this.total === 0) this.onEmpty();
  }

  dropExpired(now: number): void {
    const expired = this.pairs.splice(0, this.indexOf(now + 1));
    for (let at = 1; at < expired.length; at += 2) this.total -= expired[at]!;
  }

  /** Where the first pair at or after a time starts. */
  private indexOf(time: number): number {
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
export interface PendingAmount {
  readonly ledger: Ledger;
  readonly expiresAt: number;
  amount: number;
}

/** Takes a refund out of a pending amount. By default all of the amount stops being pending, as when it is confirmed. */
export function endPending(pending: PendingAmount, most = Infinity): void {
  const amount = Math.min(most, pending.amount);
  pending.amount -= amount;
  pending.ledger.change(pending.expiresAt, -amount);
}

/** The pending charges of one scope. */
export class PendingCharges {
  private readonly ledgers = new Map<string, Ledger>();

  total(limit: string, key: string, now: number): number {
    const ledger = this.ledgers.get(`${limit},${key}`);
    ledger?.dropExpired(now);
    return ledger?.total ?? 0;
  }

  add(limit: string, key: string, expiresAt: number, amount: number): PendingAmount {
    const { ledgers } = this;
    const name = `${limit},${key}`;
    const ledger: Ledger =
      ledgers.get(name) ?? new Ledger(() => ledgers.get(name) === ledger && ledgers.delete(name));
    ledgers.set(name, ledger);
    ledger.change(expiresAt, amount);
    return { ledger, expiresAt, amount };
  }

  /** Drops the ledger of a limit that has nothing in use, as after a reset. */
  forget(limit: string, key: string): void {
    if (this.ledgers.size > 0) this.ledgers.delete(`${limit},${key}`);
  }
}
