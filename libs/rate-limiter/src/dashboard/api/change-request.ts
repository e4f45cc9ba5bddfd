import { CHANGE_READERS, readNote, type Adjustment } from '../../engine/overrides/override.js';
import { parseDuration } from '../../options/duration.js';
import { isObject, readOptions, SettingError, within } from '../../options/setting.js';
import type { Action, OverrideView } from './views.js';

/** What each action takes beside a key and a note. */
const FIELDS: Record<Action, string[]> = {
  reset: [],
  block: ['for'],
  unblock: [],
  override: ['for', 'counts', 'scale', 'shadow', 'seen'],
  'clear-override': ['seen'],
};

/** A `ChangeRequest`, checked. */
export interface ChangeOrder {
  /** The fields `id`, `key` and `ip` of the request, from which `chooseKey` finds the key to change. */
  readonly choice: Record<string, unknown>;
  readonly fields: Adjustment & { note?: string | undefined };
  readonly forMs: number | undefined;
  /** The override that the operator saw, `null` if they saw none, or undefined for a script. */
  readonly seen: OverrideView | null | undefined;
}

/** A mistake is named as the dialog labels its field. */
export function readChangeRequest(action: Action, body: unknown): ChangeOrder {
  const request = readOptions(body, ['id', 'key', 'ip', 'note', ...FIELDS[action]]);
  const read = <T>(label: string, value: unknown, reader: (value: unknown) => T) =>
    value == null ? undefined : within(label, () => reader(value));
  const counts = read('New count', request.counts, CHANGE_READERS.counts);
  const scale = read('Scale', request.scale, CHANGE_READERS.scale);
  const shadow = read('Mode', request.shadow, CHANGE_READERS.shadow);
  const note = read('Why', request.note, readNote);
  const forMs = read('For how long', request.for, parseDuration);
  if (action === 'override' && !counts && scale === undefined && shadow === undefined) {
    throw new SettingError('This would change nothing. Enter a count or a scale, or pick a mode.');
  }
  if (forMs === undefined && FIELDS[action].includes('for')) {
    throw new SettingError('Say for how long, such as 1m, 2h or 7d.');
  }
  const seen = isObject(request.seen) || request.seen === null ? request.seen : undefined;
  return {
    choice: request,
    fields: { counts, scale, shadow, note },
    forMs,
    seen: seen as ChangeOrder['seen'],
  };
}
