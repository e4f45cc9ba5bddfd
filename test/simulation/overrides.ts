/** The most that one call takes from a limit: a cost of 3, in a unit that doubles it. */
const HIGHEST_AMOUNT = 6;

/**
 * In half of all scenarios, has overrides resize the policies that they can. The model's buckets keep
 * their rate, and it takes no end of an override into a retry time, so no size rules a call out.
 */
export function withOverrides(scenario, seed, without) {
  if (seed % 2 === 0 || without.includes('override')) return scenario;
  const policies = scenario.policies.map((policy) => {
    if (!policy.resizable || policy.limits.some(({ count }) => count)) return policy;
    const least = policy.cost === 1 && !policy.byUnit ? 3 : HIGHEST_AMOUNT;
    const limits = policy.limits.map((limit) => {
      const [usual, other] = limit.sizes;
      return { ...limit, sizes: [usual, limit.weighted ? Math.max(other, least) : other] };
    });
    return { ...policy, limits, isOverridden: true, isByKey: seed % 4 === 1 };
  });
  return { ...scenario, policies };
}

/** Makes or ends a policy's overrides in one app, and has all apps read them. */
export async function setOverrides(limiters, policy, level, keys) {
  const counts = Object.fromEntries(
    policy.limits.map(({ algorithm, sizes }) => [algorithm, sizes[1]]),
  );
  for (const key of policy.isByKey ? keys : [undefined]) {
    await (level
      ? limiters[0].override({ key, counts, for: '1y' })
      : limiters[0].clearOverride(key));
  }
  await Promise.all(limiters.map((limiter) => limiter.overrides()));
}
