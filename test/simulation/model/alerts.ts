import { maybe, must } from './choices.js';
import { pendingUsage, used } from './counters.js';
import { countersOf } from './world.js';

/** Each window has had every alert that its final usage has reached, and none twice. */
export function checkAlerts(world) {
  const { now, tick } = world;
  for (const [key, policy] of Object.entries(world.facts.policies)) {
    const wasReset = tick.actions.some((it) => it.do === 'reset' && it.policy === policy.name);
    for (const { limit, counter } of countersOf(world, { key, policy })) {
      if (!limit.alertAt) continue;
      if (!(counter.alertedUntil > now)) counter.alerted = counter.alertedUntil = undefined;
      const [size] = limit.sizes;
      for (const { threshold, quota } of tick.alerts.filter((alert) => alert.key === key)) {
        // Usage of half the limit or more also reaches the level of 1 by causing a rejection.
        const isCutOff = threshold === 1 && tick.events.some(({ is }) => is === 'rejected');
        const least = isCutOff || (threshold === 1 && policy.shadow) ? size / 2 : threshold * size;
        must(quota.used >= least, `${key} alerts at ${threshold} with ${quota.used}`);
        if (wasReset && maybe()) continue;
        must(!counter.alerted?.includes(threshold), `${key} alerts twice at ${threshold}`);
        counter.alerted = [...(counter.alerted ?? []), threshold];
        counter.alertedUntil = now + quota.resetMs;
      }
      const isBookedAhead = Object.values(world.calls).some(({ phase }) => phase === 'booked');
      const final = used(limit, counter, now) - pendingUsage(limit, counter, now)[1];
      for (const threshold of limit.alertAt) {
        const isDue = final >= threshold * size && !isBookedAhead;
        must(!isDue || counter.alerted?.includes(threshold), `${key} never alerts at ${threshold}`);
      }
    }
  }
}
