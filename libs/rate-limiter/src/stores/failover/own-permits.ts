import type { Claim, Owner } from '../../engine/store.js';
import type { Limit } from '../../limits/limit.js';
import { Permits } from '../memory/permits.js';

/** The concurrency permits that this process holds, whoever granted them. */
export class OwnPermits {
  private readonly byScope = new Map<string, Permits>();

  of({ scope, key }: Owner, { id }: Limit): number {
    return this.byScope.get(scope.id)?.held(id, key) ?? 0;
  }

  /** Counts a claim's permits in, or with -1 out. */
  count({ scope, key, limits, amounts }: Claim, sign: 1 | -1): void {
    for (let at = 0; at < limits.length; at++) {
      if (!limits[at]!.held || !amounts[at]) continue;
      let permits = this.byScope.get(scope.id);
      if (!permits) this.byScope.set(scope.id, (permits = new Permits({ size: 0 })));
      permits.change(limits[at]!.id, key, sign * amounts[at]!);
    }
  }
}
