import fc from 'fast-check';

const limit = (algorithm, fields) => fc.record({ algorithm: fc.constant(algorithm), ...fields });
const rateOf = (count, ...windows) =>
  fc.record({ limit: count, window: fc.constantFrom(...windows) });

export const LARGEST_COUNT = 12;

const count = fc.integer({ min: 1, max: LARGEST_COUNT });
const rate = rateOf(count, '5ms', '333ms', '1s', '1001ms', '7s');
const weighted = fc.constantFrom(true, true, false);
const align = fc.constantFrom(undefined, 'calendar');
const refill = fc.constantFrom('smooth', 'stepped');

/** Small limits that time alone refills. */
export const timedLimit = fc.oneof(
  limit('fixedWindow', { rate, weighted, align }),
  limit('slidingWindow', { rate, weighted, segments: fc.integer({ min: 1, max: 9 }) }),
  limit('slidingLog', { rate, weighted }),
  limit('tokenBucket', { rate, weighted, burst: count, refill }),
  limit('leakyBucket', { rate, weighted, capacity: fc.nat(6) }),
);

export const anyLimit = fc.oneof(
  { weight: 5, arbitrary: timedLimit },
  { weight: 1, arbitrary: limit('concurrency', { count, weighted }) },
);

const unit = fc.constantFrom(undefined, 'input', 'output');
const soft = fc.constantFrom(false, false, true);
const alertAt = fc.constantFrom(undefined, [0.5, 1], [0.3, 1.5]);

/** Limits with what a paid API adds to them. */
export const quotaLimit = fc.oneof(
  limit('fixedWindow', { rate, unit, soft, alertAt }),
  limit('fixedWindow', {
    rate: rateOf(count, '1s', '6h', '1d', '1w', '1 month'),
    unit,
    soft,
    alertAt,
    align: fc.constant('calendar'),
    anchor: fc.constantFrom(null, '2024-01-31T02:30', new Date('2031-05-06T07:08:09.010Z')),
    timeZone: fc.constantFrom(null, 'America/New_York', 'Australia/Lord_Howe'),
  }),
  limit('slidingWindow', { rate, unit, soft }),
  limit('slidingLog', { rate, unit, soft }),
  limit('tokenBucket', { rate, unit, soft, refill }),
  limit('concurrency', { count, unit, soft }),
);

/** The limits of one policy. Two of the same algorithm might need names. */
export const several = (limit) =>
  fc.uniqueArray(limit, { minLength: 1, maxLength: 3, selector: (each) => each.algorithm });

const hugeRate = rateOf(
  fc.oneof(fc.integer({ min: 1e8, max: 1e9 }), fc.integer({ min: 1e11, max: 1e12 })),
  '1w',
  '1 month',
  '3 months',
  '1y',
);

export const hugeLimit = fc.oneof(
  limit('fixedWindow', { rate: hugeRate, align }),
  limit('slidingWindow', { rate: hugeRate, segments: fc.constantFrom(6, 7, 365) }),
  limit('tokenBucket', { rate: hugeRate, refill }),
);
