import { between, maybe } from './choices.js';

// A counter is what one window or bucket knows of one key. It lists each charge with its call, so
// a refund finds nothing once the charge has lapsed or the key has been reset.

export const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const total = (charges) => sum(charges.map(({ amount }) => amount));

const windows = {
  age(limit, counter, now) {
    counter.charges = counter.charges.filter(({ until }) => until > now);
    if (!(counter.openUntil > now)) counter.since = counter.openUntil = undefined;
  },
  used: (limit, counter) => total(counter.charges),
  waitUntil(limit, { charges }, most, now) {
    const usedAt = (time) => total(charges.filter(({ until }) => until > time));
    const times = [now, ...charges.map(({ until }) => until)];
    return Math.min(...times.filter((time) => usedAt(time) <= most)) - now;
  },
  add(limit, counter, amount, now) {
    const { algorithm, window, segments = 1 } = limit;
    if (algorithm === 'slidingLog') return { until: now + window };
    const { anchorMs = 0 } = limit;
    if (limit.calendar) {
      return { until: anchorMs + (Math.floor((now - anchorMs) / window) + 1) * window };
    }
    // A window whose charges were all given back may still be open.
    if (!counter.openUntil || (total(counter.charges) === 0 && maybe())) counter.since = now;
    const segment = Math.floor(((now - counter.since) * segments) / window);
    counter.openUntil = counter.since + Math.ceil((segment * window) / segments) + window;
    return { until: counter.openUntil };
  },
  refundable: (limit, charge, amount) => [amount, amount],
  remove() {},
};

/** An override gives a counter a rate of its own. */
export const rateOf = (limit, counter) => counter.count ?? limit.count;

/** `end` is when the bucket is full again, in ticks of 1/count ms, so that it stays whole. */
const smoothBucket = {
  age(limit, counter, now) {
    if (counter.end > now * rateOf(limit, counter)) return;
    counter.charges = [];
    counter.end = undefined;
  },
  used: (limit, counter, now) =>
    counter.end ? Math.ceil((counter.end - now * rateOf(limit, counter)) / limit.window) : 0,
  waitUntil: (limit, counter, most, now) =>
    Math.max(
      0,
      Math.ceil(((counter.end ?? 0) - most * limit.window) / rateOf(limit, counter)) - now,
    ),
  add(limit, counter, amount, now) {
    counter.end = (counter.end ?? now * rateOf(limit, counter)) + amount * limit.window;
    return { at: now, end: counter.end, usedAfter: smoothBucket.used(limit, counter, now) };
  },
  refundable(limit, charge, amount, now) {
    if (isLeaky(limit)) return [0, amount];
    const refilled = ((now - charge.at) * limit.count) / limit.window;
    return unrefilled(charge, amount, Math.floor(refilled), Math.ceil(refilled));
  },
  remove(limit, counter, amount) {
    counter.end -= amount * limit.window;
  },
};

const steppedBucket = {
  age(limit, counter, now) {
    const steps = Math.floor((now - counter.since) / limit.window);
    counter.used -= steps * rateOf(limit, counter);
    counter.since += steps * limit.window;
    if (counter.used > 0) return;
    counter.charges = [];
    counter.used = counter.since = undefined;
  },
  used: (limit, { used = 0 }) => used,
  waitUntil: (limit, counter, most, now) =>
    counter.used > most
      ? counter.since +
        Math.ceil((counter.used - most) / rateOf(limit, counter)) * limit.window -
        now
      : 0,
  add(limit, counter, amount, now) {
    counter.since ??= now;
    counter.used = (counter.used ?? 0) + amount;
    return { at: now, usedAfter: counter.used };
  },
  refundable(limit, charge, amount, now) {
    const steps = (now - charge.at) / limit.window;
    const [least, most] = [Math.floor(steps), Math.ceil(steps)].map((n) => n * limit.count);
    return unrefilled(charge, amount, least, most);
  },
  remove(limit, counter, amount) {
    counter.used -= amount;
  },
};

/**
 * A bucket takes back only what it has not refilled since. The refill may go to this charge first,
 * or to those before it, and a token that is on its way may count or not.
 */
function unrefilled(charge, amount, leastRefilled, mostRefilled) {
  if (charge.isCorrected) return [0, amount];
  const rests = [charge.amount - mostRefilled, charge.usedAfter - leastRefilled];
  return rests.map((rest) => Math.max(0, Math.min(amount, rest)));
}

function kindOf(limit) {
  if (!limit.count) return windows;
  return limit.stepped ? steppedBucket : smoothBucket;
}

export const isLeaky = (limit) => limit.algorithm === 'leakyBucket';
export const isConcurrency = (limit) => limit.algorithm === 'concurrency';
export { amountOf } from '../quotas.js';
export const emptyCounter = () => ({ charges: [] });

/** Forgets what has lapsed. The other functions take a counter that is up to date. */
export function age(limit, counter, now) {
  if (counter.expiresAt <= now) Object.assign(counter, { end: 0, used: 0, expiresAt: undefined });
  kindOf(limit).age(limit, counter, now);
}

/** Gives a bucket another rate from now on, and leaves its usage as it is. */
export function changeRate(limit, counter, count, now) {
  if (counter.end) counter.end += now * (count - rateOf(limit, counter));
  counter.count = count;
  counter.nextStart = undefined;
  for (const each of counter.charges) each.isCorrected = true;
}

export const used = (limit, counter, now) => kindOf(limit).used(limit, counter, now);

/** How long it is until at most `most` is in use. */
export function waitUntil(limit, counter, most, now) {
  const ms = kindOf(limit).waitUntil(limit, counter, most, now);
  return Math.min(ms, (counter.expiresAt ?? Infinity) - now);
}

export function charge(limit, counter, { call, amount, ...marks }, now) {
  const timing = kindOf(limit).add(limit, counter, amount, now);
  const isCorrected = rateOf(limit, counter) !== limit.count || undefined;
  counter.charges.push({ call, amount, ...timing, isCorrected, ...marks });
  if (limit.counts) counter.expiresAt = expiryOf(limit, counter, now);
  counter.charges.sort((one, other) => one.call - other.call);
}

/** A store forgets a bucket when it is full at the slower of its usual rate and the one that it was charged at. */
function expiryOf(limit, counter, now) {
  const timeAt = (count) => {
    const copy = { ...counter, charges: [] };
    changeRate(limit, copy, count, now);
    return now + kindOf(limit).waitUntil(limit, copy, 0, now);
  };
  return Math.max(timeAt(limit.count), timeAt(rateOf(limit, counter)));
}

/** Gives back what a call was charged, or `most` of it. */
export function refund(limit, counter, call, now, most = Infinity) {
  const kind = kindOf(limit);
  for (const each of counter.charges.filter((charge) => charge.call === call)) {
    const amount = Math.min(most, each.amount);
    const [least, all] = kind.refundable(limit, each, amount, now);
    const hasTurnsBehind = isLeaky(limit) && each.end < counter.end && !each.isCorrected;
    if (!hasTurnsBehind) kind.remove(limit, counter, between(all, least));
    each.amount -= amount;
  }
  counter.charges = counter.charges.filter(({ amount }) => amount > 0);
  if (counter.expiresAt) {
    counter.expiresAt = Math.min(counter.expiresAt, expiryOf(limit, counter, now));
  }
  age(limit, counter, now);
}

/** The least and the most of a counter's usage that pending charges account for. */
export function pendingUsage(limit, counter, now) {
  const pending = counter.charges.filter(({ isPending }) => isPending);
  const certain = pending
    .filter(({ isExtra }) => !isExtra)
    .map((each) => kindOf(limit).refundable(limit, each, each.amount, now)[0]);
  return [sum(certain), total(pending)];
}
