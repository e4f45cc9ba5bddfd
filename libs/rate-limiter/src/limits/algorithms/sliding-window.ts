import { readCount, readFields } from '../../options/setting.js';
import { RATE_OPTIONS, type TimedAlgorithm, type Usage } from '../algorithm.js';
import type { Limit } from '../limit.js';

const OPTIONS = { ...RATE_OPTIONS, segments: (value: unknown) => readCount(value, 1, 1000) };

/**
 * A window in segments, whose permits return a whole window after their segment began. With 6 segments of a
 * minute, the calls from 0:10 to 0:20 all return at 1:10.
 *
 * Segments are numbered from the time `since`. `position` is the number of the latest one charged, which has
 * age 0, and `used` is the sum of all.
 */
export const slidingWindow: TimedAlgorithm = {
  code: 's',
  mergeable: true,
  fields: 3,

  read(definition) {
    const { rate, segments = 6, ...rest } = readFields(definition, OPTIONS, 'rate');
    return { ...rest, ...rate, segments };
  },

  inUse(usage, limit, now) {
    const passed = segmentsPassed(usage, limit, now);
    let inUse = usage.used;
    for (let age = Math.max(0, limit.segments - passed); age < limit.segments; age++) {
      inUse -= usage.segment(age);
    }
    return inUse;
  },

  timeUntil(usage, limit, now, target) {
    let age = 0;
    let staying = usage.segment(0);
    while (staying <= target) staying += usage.segment(++age);
    return returnTime(usage, limit, age) - now;
  },

  charge(usage, limit, now, inUse, amount) {
    const passed = inUse === 0 ? limit.segments : segmentsPassed(usage, limit, now);
    if (passed > 0) {
      for (let age = limit.segments - 1; age >= 0; age--) {
        usage.setSegment(age, age < passed ? 0 : usage.segment(age - passed));
      }
      if (inUse === 0) usage.since = now;
      usage.position = inUse === 0 ? 0 : usage.position + passed;
      usage.expiresAt = returnTime(usage, limit, 0);
    }
    usage.setSegment(0, usage.segment(0) + amount);
    usage.used = inUse + amount;
    return usage.expiresAt;
  },

  chargeLate(usage, limit, now, inUse, amount, expiresAt) {
    const chargedAt = Math.min(now, expiresAt - limit.window);
    if (inUse === 0) return slidingWindow.charge(usage, limit, chargedAt, 0, amount);
    slidingWindow.charge(usage, limit, now, inUse, 0);
    // The late charge was counted in segments that began at other times, so it joins the nearest one here.
    const segment = segmentAt(usage, limit, chargedAt + limit.window / limit.segments / 2);
    const age = Math.max(0, Math.min(usage.position - segment, limit.segments - 1));
    usage.setSegment(age, usage.segment(age) + amount);
    usage.used += amount;
    return returnTime(usage, limit, age);
  },

  timeToExpiry({ window, segments }, _used, resetMs) {
    // The reset's time is rounded up, by less than a millisecond.
    const later = Math.floor(((window - resetMs + 0.999) * segments) / window);
    return Math.min(window, resetMs + Math.ceil((later * window) / segments));
  },

  refund(usage, limit, _now, amount, expiresAt) {
    const age = usage.position - segmentAt(usage, limit, expiresAt - limit.window);
    if (age < 0 || age >= limit.segments || returnTime(usage, limit, age) !== expiresAt) return;
    const refunded = Math.min(amount, usage.segment(age));
    usage.setSegment(age, usage.segment(age) - refunded);
    usage.used -= refunded;
  },
};

function segmentAt(usage: Usage, limit: Limit, time: number): number {
  return Math.floor(((time - usage.since) * limit.segments) / limit.window);
}

function segmentsPassed(usage: Usage, limit: Limit, now: number): number {
  return Math.max(0, segmentAt(usage, limit, now) - usage.position);
}

function returnTime(usage: Usage, { window, segments }: Limit, age: number): number {
  return usage.since + Math.ceil(((usage.position - age) * window) / segments) + window;
}
