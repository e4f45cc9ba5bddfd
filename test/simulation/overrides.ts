/** The most that one call takes from a limit: a cost of 3, in a unit that doubles it. */
const HIGHEST_AMOUNT = 6;

/**
 * In half of all scenarios, has overrides resize the policies that they can. A bucket's rate is then
 * doubled or halved, along with its size. No size rules a call out, as the model takes no end of an
 * override into a retry time. In half of these scenarios, overrides end by themselves.
 */
export function withOverrides(scenario, seed, without) {
  if (seed % 2 === 0 || without.includes('override')) return scenario;
  const policies = scenario.policies.map((policy) => {
    if (!policy.resizable) return policy;
    const least = policy.cost === 1 && !policy.byUnit ? 3 : HIGHEST_AMOUNT;
    const limits = policy.limits.map((limit) => {
      const [usual, other] = limit.sizes;
      if (limit.count) return withRates(limit, other > usual, limit.weighted ? least : 1);
      return { ...limit, sizes: [usual, limit.weighted ? Math.max(other, least) : other] };
    });
    return { ...policy, limits, isOverridden: true, isByKey: seed % 4 === 1 };
  });
  return { ...scenario, policies, overridesExpire: seed % 8 > 3 };
}

/** `counts` is a bucket's rate at first, and under the override. */
function withRates(limit, isRaised, least) {
  const running = limit.algorithm === 'leakyBucket' ? 1 : 0;
  const room = Math.max(limit.sizes[0] - running, least);
  const factors = isRaised ? [1, 2] : [2, 1];
  const counts = factors.map((factor) => factor * limit.count);
  return { ...limit, count: counts[0], counts, sizes: factors.map((it) => it * room + running) };
}

/** How long an override that is made at this step lasts, if it is to end by itself. */
export function lifeOf({ steps, overridesExpire }, step) {
  const later = steps.slice(steps.indexOf(step) + 1);
  const next = later.findIndex(({ resize }) => resize === step.resize);
  const ms = later.slice(0, Math.max(0, next)).reduce((sum, { advance = 0 }) => sum + advance, 0);
  return overridesExpire && ms > 0 ? ms : undefined;
}

/** Makes or ends a policy's overrides in one app, and has all apps read them. */
export async function setOverrides(limiters, policy, level, keys, lifeMs) {
  const counts = Object.fromEntries(
    policy.limits.map(({ algorithm, sizes, counts = sizes }) => [algorithm, counts[1]]),
  );
  for (const key of policy.isByKey ? keys : [undefined]) {
    await (level
      ? limiters[0].override({ key, counts, for: lifeMs ? `${lifeMs}ms` : '1y' })
      : limiters[0].clearOverride(key));
  }
  await Promise.all(limiters.map((limiter) => limiter.overrides()));
}
