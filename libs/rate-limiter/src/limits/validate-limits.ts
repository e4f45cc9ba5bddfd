import { within } from '../options/setting.js';
import { compileLimits } from './compile-limits.js';
import type { Limits } from './factories.js';

/**
 * Throws the error that a call would get if a `limits` function returned these limits. Use it where a
 * plan is saved, so that a typo is refused there, and doesn't fail that plan's customers with a 500.
 */
export function validateLimits(limits: unknown): asserts limits is Limits {
  within('limits', () => compileLimits(limits, 'policy', { amountOf: () => 1, process: '' }));
}
