import type { Claim } from '../../engine/store.js';

/** Counts the concurrency permits that are held, by limit and key. They never expire, and are never evicted. */
export class Permits {
  private readonly byLimit = new Map<string, Map<string, number>>();

  /** `host.size` goes up by one for each limit and key that holds any permit. */
  constructor(private readonly host = { size: 0 }) {}

  held(limit: string, key: string): number {
    return this.byLimit.get(limit)?.get(key) ?? 0;
  }

  /** Counts a claim's permits in, or with a `sign` of -1 out. */
  count({ limits, amounts }: Claim, key: string, sign: 1 | -1): void {
    for (let at = 0; at < limits.length; at++) {
      const { held, id } = limits[at]!;
      if (held && amounts[at]) this.change(id, key, sign * amounts[at]!);
    }
  }

  private change(limit: string, key: string, by: number): void {
    let byKey = this.byLimit.get(limit);
    if (!byKey) this.byLimit.set(limit, (byKey = new Map<string, number>()));
    const { size } = byKey;
    const held = (byKey.get(key) ?? 0) + by;
    if (held > 0) byKey.set(key, held);
    else byKey.delete(key);
    this.host.size += byKey.size - size;
    // A few empty maps are kept for the next call, but not one for each name that a `limits` function makes up.
    if (byKey.size === 0 && this.byLimit.size > 4) this.byLimit.delete(limit);
  }
}
