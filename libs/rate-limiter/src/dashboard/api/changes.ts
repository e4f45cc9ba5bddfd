import type { Limiter } from '../../engine/admission/limiter.js';
import { readNote, readOverride, type OverrideOptions } from '../../engine/overrides/override.js';
import { isKeyedBy } from '../../engine/policy/policy.js';
import { parseDuration } from '../../options/duration.js';
import { optional, readOptions, required, SettingError } from '../../options/setting.js';
import { chooseKey, namesKey, NOT_FINDABLE } from './chosen-key.js';
import type { Scene } from './scene.js';
import type { Action, LoggedChange } from './views.js';

/** What each action takes beside a key and a note. */
const FIELDS: Record<Action, string[]> = {
  reset: [],
  block: ['for'],
  unblock: [],
  override: ['for', 'counts', 'scale', 'shadow'],
  'clear-override': [],
};

export function isAction(name: string): name is Action {
  return Object.hasOwn(FIELDS, name);
}

/** Does what an operator asks, and says what is to be logged of it. */
export async function makeChange(
  limiter: Limiter,
  action: Action,
  body: unknown,
  by: string,
  scene: Scene,
): Promise<{ stored: boolean; change: Omit<LoggedChange, 'at'> }> {
  const request = readOptions(body, ['id', 'key', 'ip', 'note', ...FIELDS[action]]);
  if (scene.store === 'off') {
    throw new SettingError('limiting is turned off, so nothing would change.');
  }
  const isOfOverride = action === 'override' || action === 'clear-override';
  const isForAll = isOfOverride && (!namesKey(request) || isKeyedBy(limiter.policy, 'shared'));
  const chosen = isForAll ? undefined : chooseKey(limiter, request, scene);
  if (!isOfOverride && !chosen!.isFindable) throw new SettingError(NOT_FINDABLE);

  const key = chosen?.key;
  const note = optional(request, 'note', readNote);
  const logged = {
    by,
    action,
    policy: limiter.policy.name,
    id: chosen?.id,
    label: chosen?.name,
    note,
  };
  switch (action) {
    case 'reset':
      return { ...(await limiter.reset(key)), change: logged };
    case 'unblock':
      return { ...(await limiter.unblock(key)), change: logged };
    case 'clear-override':
      return { ...(await limiter.clearOverride(key)), change: logged };
    case 'block': {
      const forMs = required(request, 'for', parseDuration);
      return { ...(await limiter.block(key, `${forMs}ms`)), change: { ...logged, forMs } };
    }
    case 'override': {
      const { counts, scale, shadow } = request;
      const options = { key, counts, scale, shadow, note, for: request.for } as OverrideOptions;
      const { fields, forMs } = readOverride(options, undefined);
      const { stored } = await limiter.override(options, { label: chosen?.label, by });
      return { stored, change: { ...logged, ...fields, forMs } };
    }
  }
}
