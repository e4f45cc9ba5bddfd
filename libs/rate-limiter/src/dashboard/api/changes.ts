// Makes an operator's change, and answers with what has really happened. The page and the log show that
// answer as it is. So each action first looks at how things stand: a block of a minute changes nothing
// under one of 7 days, and "End now" must not end an override that a colleague has made since.

import type { Limiter } from '../../engine/admission/limiter.js';
import { isKeyedBy } from '../../engine/policy/policy.js';
import { SettingError } from '../../options/setting.js';
import { readChangeRequest, type ChangeOrder } from './change-request.js';
import { chooseKey, namesKey, NOT_FINDABLE, type ChosenKey } from './chosen-key.js';
import { answerOf, unchanged } from './reach.js';
import type { Scene } from './scene.js';
import type { Action, ChangeAnswer, LoggedChange, OverrideView } from './views.js';
import { duration, effectOf } from './words.js';

/** Two processes may differ by this much on when an override ends. One that ends later still is a new one. */
const END_TOLERANCE_MS = 2000;

interface Change extends ChangeOrder {
  readonly limiter: Limiter;
  readonly scene: Scene;
  /** Undefined for all keys. */
  readonly chosen: ChosenKey | undefined;
  readonly by: string;
}

const ACTIONS: Record<Action, (change: Change) => Promise<ChangeAnswer>> = {
  reset,
  block,
  unblock,
  override,
  'clear-override': clearOverride,
};

export function isAction(name: string): name is Action {
  return Object.hasOwn(ACTIONS, name);
}

export async function makeChange(
  limiter: Limiter,
  action: Action,
  body: unknown,
  by: string,
  scene: Scene,
): Promise<Omit<LoggedChange, 'at'>> {
  if (scene.store === 'off') {
    throw new SettingError('Limiting is turned off, so nothing would change.');
  }
  const order = readChangeRequest(action, body);
  const isOfOverride = action === 'override' || action === 'clear-override';
  const isForAll = isOfOverride && (!namesKey(order.choice) || isKeyedBy(limiter.policy, 'shared'));
  const chosen = isForAll ? undefined : chooseKey(limiter, order.choice, scene);
  if (!isOfOverride && !chosen!.isFindable) throw new SettingError(NOT_FINDABLE);

  const answer = await ACTIONS[action]({ ...order, limiter, scene, chosen, by });
  const { fields, forMs } = order;
  const target = { policy: limiter.policy.name, id: chosen?.id, label: chosen?.name };
  return { by, action, ...target, ...fields, forMs, ...answer };
}

async function reset(change: Change): Promise<ChangeAnswer> {
  const { stored } = await change.limiter.reset(change.chosen!.key);
  const effect = 'Reset: its usage is forgotten, and any block is lifted.';
  const permits = change.limiter.counts.some((use) => use.mayTakePermits)
    ? ' Calls that are running keep any permits that they hold.'
    : '';
  return answerOf(effect + permits, stored, change, 'count');
}

async function block(change: Change): Promise<ChangeAnswer> {
  const { limiter, chosen } = change;
  const forMs = change.forMs!;
  const { blocks, isPaused } = await standingOf(change);
  const mayBeShadow = change.scene.shadowOf(limiter.policy, chosen!.id) !== 'never';
  const { stored } = await limiter.block(chosen!.key, `${forMs}ms`);
  const longer = blocks.filter((blockedMs) => blockedMs > forMs);
  const stays = `longer ${isPaused ? 'pause' : 'block'} of ${duration(Math.max(...blocks))} stays. To shorten it, unblock the key and then block it again.`;
  if (stored && longer.length === blocks.length) return unchanged(`the ${stays}`);
  const effect = [
    `Blocked for ${duration(forMs)}.`,
    longer.length > 0 && `A ${stays}`,
    !stored && longer.length === 0 && 'Any longer block that the store has stays.',
    mayBeShadow && 'Calls that are in shadow still pass.',
  ];
  return answerOf(effect.filter(Boolean).join(' '), stored, change, 'count');
}

async function unblock(change: Change): Promise<ChangeAnswer> {
  const { blocks } = await standingOf(change);
  const { stored } = await change.limiter.unblock(change.chosen!.key);
  // In an outage this process may not know of a block that the store has.
  if (stored && !blocks.some(Boolean)) return unchanged('the key was not blocked any more.');
  return answerOf('Unblocked. What it has used still counts.', stored, change, 'count');
}

async function override(change: Change): Promise<ChangeAnswer> {
  const { limiter, chosen, fields, by } = change;
  const conflict = conflictOf(change);
  if (conflict) return conflict;
  const options = { ...fields, key: chosen?.key, for: `${change.forMs}ms` };
  const { stored } = await limiter.override(options, { label: chosen?.label, by });
  const effect = `Overridden for ${duration(change.forMs!)} (${effectOf(fields)}).`;
  return answerOf(effect, stored, change, 'override');
}

async function clearOverride(change: Change): Promise<ChangeAnswer> {
  if (!presentOverride(change)) return unchanged('the override had ended already.');
  const conflict = conflictOf(change);
  if (conflict) return conflict;
  const { stored } = await change.limiter.clearOverride(change.chosen?.key);
  return answerOf('The override is ended.', stored, change, 'override');
}

/** What is left of the key's block in each of its counts. */
async function standingOf({ limiter, chosen }: Change) {
  // With no limits of its own, the call runs no `limits` function, and still reads the block.
  const call = limiter.callFor(chosen!.key, { limits: [] });
  const tickets = await Promise.all(limiter.counts.map((use) => limiter.read(call, use)));
  return {
    blocks: tickets.map(({ blockedMs }) => blockedMs),
    isPaused: tickets.some(({ refusal }) => refusal?.isPaused),
  };
}

function presentOverride({ scene, limiter, chosen }: Change): OverrideView | undefined {
  return scene.overrideOf(limiter.policy.name, chosen?.id);
}

/** The answer if the override in force is not the one that the operator had on their page. */
function conflictOf(change: Change): ChangeAnswer | undefined {
  const { seen } = change;
  const present = presentOverride(change);
  if (!present || seen === undefined || (seen && isSameOverride(present, seen))) return undefined;
  const whose = present.by ?? 'the app';
  return unchanged(`${whose} has made another override since (${effectOf(present)}), which stays.`);
}

function isSameOverride(present: OverrideView, seen: OverrideView): boolean {
  const textOf = ({ counts, scale, shadow, note, by }: OverrideView) =>
    JSON.stringify([counts, scale, shadow, note, by]);
  return textOf(present) === textOf(seen) && present.endsInMs <= seen.endsInMs + END_TOLERANCE_MS;
}
