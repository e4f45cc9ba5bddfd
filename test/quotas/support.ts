/** What each of a key's limits has in use, by the limit's name. */
export async function usedBy(limiter, key = 'key', options = undefined) {
  const { quotas } = await limiter.peek(key, options);
  return Object.fromEntries(quotas.map(({ name, used }) => [name, used]));
}

/** An `onAlert` hook that keeps a line for each alert. */
export function alertLog() {
  const lines = [];
  const onAlert = ({ quota, threshold }, { key }) =>
    lines.push(`${key} ${quota.name} ${threshold}: ${quota.used}`);
  return { lines, onAlert };
}
