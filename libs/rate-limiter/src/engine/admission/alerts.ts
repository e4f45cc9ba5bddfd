// Runs `onAlert` once for each level and window, in the whole fleet. The store keeps the highest level that
// a window has reached, and `store.alert` raises it and gives the one before. Only the process that raised
// it runs the hook. Pending charges don't count, so the check is made whenever a charge becomes final.

import { markReached, type AlertLevel } from '../../limits/alerts.js';
import { Recent } from '../../options/recent.js';
import { andThen } from '../maybe-promise.js';
import type { Subject } from '../policy/context.js';
import type { PolicyClaim } from '../safe-store.js';
import { idOf } from '../store.js';
import type { Alert } from './lease.js';
import { quotaOf, type Counted } from './quotas.js';

/** A flood of rejections asks the store about its key only this often. */
const RECHECK_MS = 1000;

/** For each policy, when its keys were last checked for a rejection. */
const checkedAt = new WeakMap<object, Recent<{ at: number }>>();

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
  if (checkedAt.has(ticket.policy)) lastCheckOf(ticket).at = -Infinity;
  check(ticket, ticket.claimToRead());
}

/**
 * Checks the alerts for a call that was rejected. With 4,096 reserved for each call, a customer is cut off at
 * 96,000 of 100,000 and never reaches the level of 1. So final usage that causes a rejection reaches it,
 * if it is half the limit or more. Below that the cause is one oversized call, and later alerts must still run.
 */
export function checkAlertsOfRejection(ticket: Watched): void {
  const { demand, readings, issuer } = ticket;
  const isSpent = (at: number) => readings[at]?.waitMs && readings[at].waitMs < Infinity;
  if (!demand.limits.all.some(({ alerts }, at) => isSpent(at) && alerts.some(isWholeLimit))) return;
  const lastCheck = lastCheckOf(ticket);
  const now = issuer.store.clock.now();
  if (now < lastCheck.at + RECHECK_MS) return;
  lastCheck.at = now;
  const limits = demand.limits.all.map((limit, at) => {
    const lowered = (level: AlertLevel) =>
      isWholeLimit(level) && isSpent(at)
        ? {
            ...level,
            used: Math.max(Math.ceil(level.used / 2), level.used - demand.amounts[at]! + 1),
          }
        : level;
    return { ...limit, alerts: limit.alerts.map(lowered) };
  });
  check(ticket, { ...ticket.claimToRead(), limits });
}

function lastCheckOf({ policy, demand }: Watched): { at: number } {
  if (!checkedAt.has(policy)) checkedAt.set(policy, new Recent(5000));
  return checkedAt.get(policy)!.get(idOf(demand), () => ({ at: -Infinity }));
}

function isWholeLimit({ threshold }: AlertLevel): boolean {
  return threshold === 1;
}

function check(ticket: Watched, claim: PolicyClaim): void {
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
