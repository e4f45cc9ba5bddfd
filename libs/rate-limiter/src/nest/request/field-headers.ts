import type { Lease, Quota } from '../../engine/admission/lease.js';
import { isTighter, quotasOf, type Counted } from '../../engine/admission/quotas.js';
import { oncePer } from '../../options/recent.js';

/** The `FieldHeaders` of a response. */
export const fieldHeadersOf = oncePer(() => new FieldHeaders());

/** What the fields of one GraphQL request have been told, as they share one set of headers. */
class FieldHeaders {
  /** The one that has to wait longest, or for a time that isn't known. */
  rejection: Lease | undefined = undefined;
  /** For each policy, the least that each of its limits has left. */
  private readonly tightest = new Map<object, Counted>();

  get counts(): Counted[] {
    return [...this.tightest.values()];
  }

  add(counts: readonly Counted[], rejection: Lease | undefined): void {
    for (const each of counts) {
      this.tightest.set(each.policy, tighter(each, this.tightest.get(each.policy) ?? each));
    }
    if (rejection && waitOf(rejection) >= waitOf(this.rejection)) this.rejection = rejection;
  }
}

function tighter(newer: Counted, older: Counted): Counted {
  const [news, olds] = [quotasIn(newer), quotasIn(older)];
  if (news.length === 0 || olds.length === 0) return news.length > 0 ? newer : older;
  if (newer.demand.limits !== older.demand.limits) {
    return isTighter(tightestOf(olds), tightestOf(news)) ? older : newer;
  }
  const { policy, demand, issuer } = newer;
  const readings = newer.readings.map((reading, at) =>
    olds[at] && isTighter(olds[at], news[at]!) ? older.readings[at]! : reading,
  );
  const blockedMs = Math.max(newer.blockedMs, older.blockedMs);
  return { policy, demand, issuer, readings, blockedMs };
}

function quotasIn({ demand, readings, blockedMs }: Counted): Quota[] {
  return quotasOf(demand.limits, readings, blockedMs);
}

function tightestOf(quotas: Quota[]): Quota {
  return quotas.reduce((least, quota) => (isTighter(quota, least) ? quota : least));
}

function waitOf(rejection: Lease | undefined): number {
  return rejection ? (rejection.retryAfterMs ?? Infinity) : 0;
}
