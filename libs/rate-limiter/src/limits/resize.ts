import { MAX_COUNT } from '../options/setting.js';
import { alertLevelsOf } from './alerts.js';
import { sizesOf } from './compile-limits.js';
import { MAX_WAIT, roundUp } from './exact-math.js';
import { LimitSet } from './limit-set.js';
import { roomOf, type Limit } from './limit.js';

/** A count times a factor, rounded up. */
export function scaleCount(count: number, factor: number): number {
  return Math.min(MAX_COUNT, roundUp(count * factor));
}

/** The same shapes, and so the same usage, with other counts. Buckets keep their proportions. */
export function withCounts(set: LimitSet, countOf: (limit: Limit) => number): LimitSet {
  const all = set.all.map((limit) => {
    const full = set.all.findLast(({ name }) => name === limit.name)!;
    const count = countOf(full);
    if (count === full.count) return limit;
    return limit === full || full.count === 0
      ? resized(limit, count)
      : following(limit, full, count);
  });
  if (all.every((limit, at) => limit === set.all[at])) return set;
  return new LimitSet(all, all.slice(0, set.shown.length), set.calendars);
}

/** What `adaptive` has scaled down may have room for just one call, so it shrinks only to fit the full limit. */
function following(own: Limit, full: Limit, count: number): Limit {
  if (count > full.count) return resized(own, scaleCount(own.count, count / full.count));
  const room = Math.min(roomOf(own), roomOf(resized(full, count)));
  return { ...own, ...sizesOf(Math.min(own.count, count), room, own) };
}

function resized(limit: Limit, count: number): Limit {
  const room = roomOf(limit);
  const scaledRoom =
    room === limit.count || !limit.count ? count : scaleCount(room, count / limit.count);
  const drainsInTime = limit.held ? count : Math.floor((count * MAX_WAIT) / limit.window);
  const thresholds = limit.alerts.map(({ threshold }) => threshold);
  return {
    ...limit,
    ...sizesOf(count, Math.min(scaledRoom, drainsInTime), limit),
    // An alert comes once in a window, so a limit that is lower for a while must not use it up.
    alerts: count > limit.count ? alertLevelsOf(thresholds, count) : limit.alerts,
  };
}
