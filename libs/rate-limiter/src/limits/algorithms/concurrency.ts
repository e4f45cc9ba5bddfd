import type { Algorithm } from '../algorithm.js';

/** `used` permits, which time never brings back: only a release, here a refund, does. */
export const concurrency: Algorithm = {
  fields: 1,

  inUse: (usage) => usage.used,

  timeUntil: () => Infinity,

  charge(usage, _limit, _now, inUse, amount) {
    usage.used = inUse + amount;
    usage.expiresAt = Infinity;
    return 0;
  },

  refund(usage, _limit, now, amount) {
    usage.used = Math.max(0, usage.used - amount);
    if (usage.used === 0) usage.expiresAt = now;
  },
};
