import { markReached } from '../../limits/alerts.js';
import { andThen } from '../maybe-promise.js';
import type { Subject } from '../policy/context.js';
import type { PolicyClaim } from '../safe-store.js';
import type { Alert } from './lease.js';
import { quotaOf, type Counted } from './quotas.js';

/** What alerts need of a ticket. */
export interface Watched extends Counted {
  readonly holder: Subject;
  readonly isDegraded: boolean;
  claimToRead(): PolicyClaim;
}

/** Whether the latest answer shows enough usage for an alert, or may show too little. */
export function mayAlert({ demand, readings, isDegraded }: Watched): boolean {
  const { all } = demand.limits;
  return isDegraded || readings.some(({ used }, at) => markReached(all[at]!.alerts, used) > 0);
}

/** Runs `onAlert` for each level that final usage has reached, unless any process has before. */
export function checkAlerts(ticket: Watched): void {
  const claim = ticket.claimToRead();
  void andThen(ticket.issuer.store.alert(claim), (answer) => {
    answer?.readings.forEach((reading, at) => {
      const limit = claim.limits[at]!;
      for (const { threshold, mark, used } of limit.alerts) {
        if (mark <= answer.marks[at]! || used > reading.used) continue;
        tell(ticket, { quota: quotaOf(limit, reading, 0), threshold });
      }
    });
  });
}

function tell({ demand, holder, issuer }: Watched, alert: Alert): void {
  const { onAlert, place } = demand.policy;
  if (!onAlert) return issuer.reporter.problem(`${place} reached an "alertAt", but has no onAlert`);
  // Not from inside a decision, as the hook may call the limiter.
  Promise.resolve()
    .then(() => onAlert(alert, demand.applied.contextFor(holder, demand.identity)))
    .catch((error) => issuer.reporter.problem(`${place} lost an alert, as onAlert threw`, error));
}
