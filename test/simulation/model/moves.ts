import { keyOf } from '../scenario.js';
import { abandon, decide, finish, grantInVain, mayBeTakenBack, takeBack } from './admission.js';
import { block, startBlock, unblock } from './blocks.js';
import { closeResponse, endWork, giveBack, settle } from './charges.js';
import { checkNobodyIsOverdue, checkTick } from './checks.js';
import { maybe, must } from './choices.js';
import { changeRate, charge } from './counters.js';
import { mayKeepPlace, waitersOf } from './queues.js';
import {
  addTask,
  callsOf,
  countersOf,
  emptyKey,
  isCall,
  isLeaving,
  moveTimeTo,
  nextEvent,
} from './world.js';

/** What is likely to happen next. A move changes the world that it is given. */
export function movesOf(world) {
  const { tasks, unexplained } = world;
  // An end only sets off other tasks, so its place in the order makes no difference.
  const end = tasks.findIndex(
    (task) => task.do === 'end' && !hasTask(world, world.calls[task.call], 'settle'),
  );
  if (end >= 0) return [(next) => runTask(next, end)];
  const open = openCalls(world);
  const isAtRest =
    tasks.length + unexplained.length === 0 && open.every(({ phase }) => phase !== 'arriving');
  return [
    ...(isAtRest ? [nextTick] : []),
    ...tasks.map((_, n) => (next) => runTask(next, n)),
    ...open.filter((call) => isExpectedToMove(world, call)).map(toMove(decide)),
  ];
}

/** What else may happen: a waiter changes queues or books a turn, or a grant is taken back. */
export function rareMovesOf(world) {
  const open = openCalls(world);
  return [
    ...open.filter((call) => !isExpectedToMove(world, call)).map(toMove(decide)),
    ...open.filter((call) => mayBeTakenBack(world, call)).map(toMove(grantInVain)),
  ];
}

const toMove = (act) => (call) => (next) => act(next, next.calls[call.id]);

function openCalls(world) {
  const isBusy = (call) => world.tasks.some((task) => task.call === call.id && task.do !== 'leave');
  return callsOf(world).filter(
    (call) => ['arriving', 'waiting', 'booked'].includes(call.phase) && !isBusy(call),
  );
}

function isExpectedToMove(world, call) {
  return call.phase === 'arriving' || call.wakeAt === world.now || nextEvent(world, call);
}

function runTask(world, n) {
  const [task] = world.tasks.splice(n, 1);
  TASKS[task.do](world, world.calls[task.call], task);
}

const hasTask = (world, call, ...kinds) =>
  world.tasks.some((task) => task.call === call.id && kinds.includes(task.do));

const TASKS = {
  settle,
  takeBack,
  endWork,
  unblock: (world, _, { key }) => unblock(world, key),
  giveBack: (world, call) => giveBack(world, call),
  startBlock: (world, _, task) => startBlock(world, task),
  block: (world, _, { key, ms }) => block(world, key, ms),
  pause: (world, _, { key, ms }) => block(world, key, ms, true),
  release: (world, call) => (call.permits = []),

  record(world, _, { key, cost }) {
    const policy = world.facts.policies[key];
    for (const { limit, counter, amount } of countersOf(world, { key, policy, cost })) {
      charge(limit, counter, { call: -1, amount }, world.now);
    }
  },

  reset(world, _, { key }) {
    world.keys[key] = emptyKey(world.facts.policies[key]);
    followRates(world, key);
  },

  end(world, call, { status }) {
    must(!hasTask(world, call, 'settle'));
    finish(world, call, status);
  },

  closeResponse(world, call, { status }) {
    if (call.isClosed) return;
    // The response may have been sent before the app saw its client leave, or not.
    closeResponse(world, call, isLeaving(world, call) && maybe() ? undefined : status);
  },

  leave(world, call) {
    must(!hasTask(world, call, 'takeBack', 'giveBack'));
    if (call.phase === 'over') return;
    if (call.phase === 'running') return void closeResponse(world, call);
    if (call.phase === 'booked') abandon(world, call, call.wakeAt);
    // Only a request can pass a stage, and so stay charged, without its caller hearing of it.
    must(call.phase !== 'unheard' || world.facts.callers[call.id].do === 'request');
    finish(world, call);
  },
};

function followRates(world, key) {
  const policy = world.facts.policies[key];
  const level = world.facts.ticks[world.index].levels[policy.name];
  for (const { limit, counter } of countersOf(world, { key, policy })) {
    const count = limit.counts?.[level];
    if (count && count !== (counter.count ?? limit.count)) {
      changeRate(limit, counter, count, world.now);
    }
  }
}

function nextTick(world) {
  if (world.tick) {
    forgetTick(world);
    checkTick(world);
  }
  const tick = world.facts.ticks[++world.index];
  if (tick && tick.now > world.now) {
    moveTimeTo(world, tick.now - 1);
    checkNobodyIsOverdue(world);
  }
  if (!tick) return;
  moveTimeTo(world, tick.now);
  world.unexplained = tick.events.map((_, n) => n);
  for (const action of tick.actions) begin(world, action);
}

function forgetTick(world) {
  for (const call of callsOf(world)) {
    if (call.phase === 'over') delete world.calls[call.id];
    call.unsure = call.unsure.filter((name) => name !== call.resized);
    call.formerPlaces = {};
    call.resized = call.wasTakenBack = undefined;
  }
  for (const { queue, places } of waitersOf(world)) {
    for (const key of Object.keys(places)) if (!mayKeepPlace(world, key, queue)) delete places[key];
  }
}

function begin(world, action) {
  const { index, facts } = world;
  if (isCall(action)) {
    world.calls[action.call] = {
      id: action.call,
      phase: 'arriving',
      stage: 0,
      born: index,
      arrived: index,
      permits: [],
      places: {},
      formerPlaces: {},
      unsure: [],
    };
  } else if (action.do === 'resize') {
    for (const call of callsOf(world)) call.unsure = [...new Set([...call.unsure, action.policy])];
    for (const key of Object.keys(world.keys)) followRates(world, key);
  } else if (action.call === undefined) {
    const policy = facts.scenario.policies.find(({ name }) => name === action.policy);
    const key = `${policy.name}/${keyOf(policy, action)}`;
    if (!policy.shadow) addTask(world, { do: action.do, key, ms: action.ms, cost: action.cost });
  } else if (world.calls[action.call]) addTask(world, action);
}
