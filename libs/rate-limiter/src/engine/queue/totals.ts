import type { Limit } from '../../limits/limit.js';
import type { Demand } from '../policy/applied-policy.js';

/** What some calls together ask of each limit. */
export class Totals {
  private readonly byLimit = new Map<string, number>();

  of({ id }: Limit): number {
    return this.byLimit.get(id) ?? 0;
  }

  change({ limits, amounts }: Demand, sign: 1 | -1): void {
    limits.all.forEach((limit, at) => {
      const total = this.of(limit) + sign * amounts[at]!;
      if (total > 0) this.byLimit.set(limit.id, total);
      else this.byLimit.delete(limit.id);
    });
  }
}
