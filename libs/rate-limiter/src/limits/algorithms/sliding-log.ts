import { readFields } from '../../options/setting.js';
import { RATE_OPTIONS, type TimedAlgorithm } from '../algorithm.js';

/** Past this, the newest entry takes in further uses. They return late then, but never early. */
export const MAX_LOG_ENTRIES = 100_000;

/**
 * `log` holds pairs of a return time and an amount, oldest first. The pairs before `position`
 * have returned, and `used` is the sum of the rest.
 */
export const slidingLog: TimedAlgorithm = {
  code: 'l',
  logged: true,
  mergeable: true,
  fields: 3,

  read(definition) {
    const { rate, ...rest } = readFields(definition, RATE_OPTIONS, 'rate');
    return { ...rest, ...rate };
  },

  inUse(usage, _limit, now) {
    const { log } = usage;
    while (log[usage.position]! <= now) {
      usage.used -= log[usage.position + 1]!;
      usage.position += 2;
    }
    return usage.used;
  },

  timeUntil(usage, _limit, now, target) {
    const { log } = usage;
    // Far over a limit that was lowered, the entry is nearer to the newest.
    if (target < usage.used / 2) {
      let at = log.length - 2;
      for (let staying = log[at + 1]!; staying <= target; staying += log[at + 1]!) at -= 2;
      return log[at]! - now;
    }
    let at = usage.position;
    for (let staying = usage.used - log[at + 1]!; staying > target; staying -= log[at + 1]!) {
      at += 2;
    }
    return log[at]! - now;
  },

  charge(usage, limit, now, inUse, amount) {
    // Copying only once half has returned keeps the average cost of a charge constant.
    if (inUse === 0 || usage.position * 2 > usage.log.length) {
      usage.log = inUse === 0 ? [] : usage.log.slice(usage.position);
      usage.position = 0;
    }
    const { log } = usage;
    usage.expiresAt = now + limit.window;
    const isFull =
      limit.count > MAX_LOG_ENTRIES && log.length - usage.position >= 2 * MAX_LOG_ENTRIES;
    if (isFull) log[log.length - 2] = usage.expiresAt;
    if (log.at(-2) === usage.expiresAt) log[log.length - 1]! += amount;
    else log.push(usage.expiresAt, amount);
    usage.used = inUse + amount;
    return usage.expiresAt;
  },

  chargeLate(usage, limit, _now, inUse, amount, expiresAt) {
    if (inUse === 0 || expiresAt >= usage.expiresAt) {
      return slidingLog.charge(usage, limit, expiresAt - limit.window, inUse, amount);
    }
    const { log } = usage;
    let at = log.length;
    while (at > usage.position && log[at - 2]! >= expiresAt) at -= 2;
    if (log[at] === expiresAt) log[at + 1]! += amount;
    else log.splice(at, 0, expiresAt, amount);
    usage.used = inUse + amount;
    return expiresAt;
  },

  timeToExpiry: ({ window }) => window,

  refund(usage, _limit, _now, amount, expiresAt) {
    const { log } = usage;
    let at = log.length - 2;
    while (at > usage.position && log[at]! > expiresAt) at -= 2;
    if (log[at] !== expiresAt) return;
    const refunded = Math.min(amount, log[at + 1]!);
    log[at + 1]! -= refunded;
    usage.used -= refunded;
    // Left in place, refunded entries would let the log outgrow its limit.
    if (log[at + 1] === 0) log.splice(at, 2);
  },
};
