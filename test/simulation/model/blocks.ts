import { maybe } from './choices.js';
import { longest } from './verdicts.js';
import { addTask, isCall } from './world.js';

// After a block starts, no other does until the time that it reported. `quietUntil` is that time by
// the policy's own limits, and `mayBeQuietUntil` by everything on the stage.

export function block(world, key, ms, isPause = false) {
  const state = world.keys[key];
  if (isPause) state.pausedUntil = Math.max(state.pausedUntil ?? 0, world.now + ms);
  state.blockedUntil = Math.max(state.blockedUntil ?? 0, world.now + ms);
}

export function endQuiet(world, { key }) {
  world.keys[key].quietUntil = world.keys[key].mayBeQuietUntil = undefined;
}

/** A charge that admits no call, such as one that is taken back, may end the quiet or not. */
export function doubtQuiet(world, { key }) {
  world.keys[key].quietUntil = undefined;
}

/**
 * Does to a policy's block what a rejection does, and gives the length of any that starts. One that
 * a queue starts may take a round trip of its own.
 */
export function blockIfDue(world, verdict, { stageWaitMs, mayStart, isByQueue }) {
  const { now } = world;
  const { key, policy, blockedMs } = verdict;
  const state = world.keys[key];
  if (!policy.blockFor) return 0;
  const final = verdict.waits.filter(({ isPending }) => !isPending);
  const mayBeQuiet = state.mayBeQuietUntil > now;
  if (blockedMs) {
    const isCertain = !mayBeQuiet && !verdict.isTooCostly && final.length > 0;
    if (isCertain) state.quietUntil = now + Math.max(blockedMs, longest(final));
    state.mayBeQuietUntil = Math.max(state.mayBeQuietUntil ?? 0, now + stageWaitMs);
    return 0;
  }
  if (!mayStart || final.length === 0 || state.quietUntil > now) return 0;
  // By the time of a second round trip, a refund or a reset may have made room.
  const mayBeLate = isByQueue && world.facts.hasRoundTrips && !world.tick.actions.every(isCall);
  if ((mayBeQuiet || mayBeLate || verdict.isTooCostly) && maybe()) return 0;
  const task = {
    do: 'startBlock',
    key,
    quietUntil: now + Math.max(policy.blockFor, longest(final)),
    mayBeQuietUntil: now + Math.max(policy.blockFor, stageWaitMs),
  };
  if (isByQueue) addTask(world, task);
  else startBlock(world, task);
  return policy.blockFor;
}

export function startBlock(world, { key, quietUntil, mayBeQuietUntil }) {
  const state = world.keys[key];
  const isSecond = state.blockedUntil > world.now;
  if (isSecond && maybe()) return;
  block(world, key, world.facts.policies[key].blockFor);
  Object.assign(state, { quietUntil, mayBeQuietUntil });
}

/** No new block starts in what would have been left of it. */
export function unblock(world, key) {
  const state = world.keys[key];
  if (!(state.blockedUntil > world.now)) return;
  state.quietUntil = Math.max(state.quietUntil ?? 0, state.blockedUntil);
  state.mayBeQuietUntil = Math.max(state.mayBeQuietUntil ?? 0, state.blockedUntil);
  state.blockedUntil = state.pausedUntil = undefined;
}
