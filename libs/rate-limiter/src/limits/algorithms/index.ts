import type { Algorithm, TimedAlgorithm } from '../algorithm.js';
import type { AlgorithmName, Limit } from '../limit.js';
import { concurrency } from './concurrency.js';
import { fixedWindow } from './fixed-window.js';
import { leakyBucket } from './leaky-bucket.js';
import { slidingLog } from './sliding-log.js';
import { slidingWindow } from './sliding-window.js';
import { tokenBucket } from './token-bucket.js';

export const algorithms: Record<AlgorithmName, Algorithm> = {
  fixedWindow,
  slidingWindow,
  slidingLog,
  tokenBucket,
  leakyBucket,
  concurrency,
};

/** The algorithm of a window or bucket. */
export function timedAlgorithmOf({ algorithm }: Limit): TimedAlgorithm {
  return algorithms[algorithm] as TimedAlgorithm;
}
