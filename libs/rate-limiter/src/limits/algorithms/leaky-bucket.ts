import { readCount, readFields } from '../../options/setting.js';
import { RATE_OPTIONS, type TimedAlgorithm } from '../algorithm.js';
import { tokenBucket } from './token-bucket.js';

const OPTIONS = { ...RATE_OPTIONS, capacity: readCount };

/**
 * A token bucket whose missing tokens are turns. A request's turn comes when those before it have
 * drained, at `timeUntil(0)`.
 */
export const leakyBucket: TimedAlgorithm = {
  ...tokenBucket,
  code: 'k',
  paced: true,

  read(definition) {
    const { rate, capacity, ...rest } = readFields(definition, OPTIONS, 'rate', 'capacity');
    return { ...rest, ...rate, room: capacity };
  },

  refund(usage, limit, now, amount, expiresAt, chargedAt) {
    // Only the last turn can be handed back: later ones already know when they start.
    if (usage.expiresAt === expiresAt) {
      tokenBucket.refund(usage, limit, now, amount, expiresAt, chargedAt);
    }
  },
};
