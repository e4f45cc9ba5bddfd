import type { Algorithm } from '../algorithm.js';
import { tokenBucket } from './token-bucket.js';

/**
 * A token bucket whose missing tokens are turns. A request's turn comes when those before it have
 * drained, at `timeUntil(0)`.
 */
export const leakyBucket: Algorithm = {
  ...tokenBucket,

  refund(usage, limit, now, amount, lapsesAt, chargedAt) {
    // Only the last turn can be handed back: later ones already know when they start.
    if (usage.expiresAt === lapsesAt) {
      tokenBucket.refund(usage, limit, now, amount, lapsesAt, chargedAt);
    }
  },
};
