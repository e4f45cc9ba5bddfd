import { abbreviateDuration } from '../options/duration.js';
import type { Limit } from './limit.js';
import { SettingError, show } from '../options/setting.js';

/** Gives each unnamed limit the shortest name that tells it from the others in its policy. */
export function nameLimits(limits: Limit[], policy: string): Limit[] {
  const named = limits.map((limit) =>
    limit.name ? limit : { ...limit, name: defaultName(limit, limits, policy) },
  );
  const seen = new Set<string>();
  for (const { name } of named) {
    // Header fields compare names without case.
    if (seen.has(name.toLowerCase())) {
      throw new SettingError(`two limits are both called ${show(name)}. Give each its own "name".`);
    }
    seen.add(name.toLowerCase());
  }
  return named;
}

function defaultName(limit: Limit, limits: Limit[], policy: string): string {
  const unit = limit.unit === undefined ? [] : [limit.unit];
  if (limits.length === 1) return [policy, ...unit].join('-');
  const rivals = limits.filter(
    (other) => !other.name && other.window === limit.window && other.unit === limit.unit,
  );
  const parts = [policy, limit.window ? abbreviateDuration(limit.window) : 'concurrent', ...unit];
  if (rivals.some((other) => other.algorithm !== limit.algorithm)) parts.push(limit.algorithm);
  if (rivals.some((other) => other.weighted !== limit.weighted)) {
    parts.push(limit.weighted ? 'cost' : 'requests');
  }
  return parts.join('-');
}

/** A user's name as plain ASCII that no separator, quote or brace can come from. */
export function escapeName(name: string): string {
  return name.replace(/[^\w.#-]/g, (character) => {
    const code = character.charCodeAt(0).toString(16).toUpperCase();
    return code.length > 2 ? `%u${code.padStart(4, '0')}` : `%${code.padStart(2, '0')}`;
  });
}
