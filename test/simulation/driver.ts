import { SteppingClock } from './backends.js';
import { ManualCall, RouteCall } from './calls.js';
import { MIDNIGHT, startFleet } from './fleet.js';
import { lifeOf, setOverrides } from './overrides.js';
import { unitsOf } from './quotas.js';
import { ADDRESSES, keyOf, keysOf, USERS } from './scenario.js';

/**
 * Plays a scenario on real apps, and gives its history. That is a list of ticks: what was done at
 * one moment, what came of it, and what the limiters showed once all had come to rest.
 */
export async function play(scenario, createBackend) {
  const driver = new Driver(scenario, createBackend);
  await driver.start();
  try {
    for (const step of scenario.steps) await driver.take(step);
    await driver.drain();
    const { ticks, backend } = driver;
    return { ticks, hasRoundTrips: backend.hasRoundTrips, faults: await driver.faults() };
  } finally {
    await driver.stop();
  }
}

class Driver {
  calls = [];
  ticks = [];
  events = [];
  alerts = [];
  published = [];
  errors = [];
  /** For each policy whose override ends by itself, when it does. */
  overrideEnds = {};

  constructor(scenario, createBackend) {
    this.scenario = scenario;
    this.clock = new SteppingClock(MIDNIGHT + scenario.startMs);
    this.backend = createBackend(this.clock);
    this.levels = Object.fromEntries(scenario.policies.map(({ name }) => [name, 0]));
  }

  async start() {
    const { calls, clock, levels } = this;
    const hooks = {
      arrived: (id, response, next) => calls[id].arrive(response, next),
      authenticated: (id) => this.events.push({ call: Number(id), is: 'authenticated' }),
      handle: (id, leases) => calls[id].handle(leases),
      rejected: (id, lease) => calls[id].reject(lease),
      decided: (id, lease) => calls[id]?.decisions.push(lease),
      alerted: (alert) => this.alerts.push(alert),
    };
    const { createStore } = this.backend;
    this.apps = await startFleet(this.scenario, { clock, createStore, levels, hooks });
    for (const { service } of this.apps) {
      service.events.subscribe((event) => this.published.push(event));
    }
  }

  async take(step) {
    const { advance, resize, actions } = step;
    if (advance) return this.advance(advance);
    if (resize) {
      this.levels[resize] = 1 - this.levels[resize];
      const policy = this.scenario.policies.find(({ name }) => name === resize);
      const limiters = this.apps.map(({ service }) => service.policy(resize));
      if (policy?.isOverridden) {
        const lifeMs = this.levels[resize] ? lifeOf(this.scenario, step) : undefined;
        this.overrideEnds[resize] = lifeMs && this.clock.now() - MIDNIGHT + lifeMs;
        await setOverrides(limiters, policy, this.levels[resize], keysOf(policy), lifeMs);
      }
      return this.record([{ do: 'resize', policy: resize }]);
    }
    const calls = actions.map((action) => this.callFor(action));
    await Promise.all(calls.map((call) => call?.connect?.()));
    const done = actions.map((action, n) => this.perform(action, calls[n]));
    return this.record(done.filter(Boolean));
  }

  async advance(ms) {
    for (let left = ms; left > 0;) {
      const step = Math.min(left, this.clock.untilNextTimer());
      left -= step;
      await this.clock.advance(step);
      const now = this.clock.now() - MIDNIGHT;
      const ended = Object.keys(this.levels).filter((name) => this.overrideEnds[name] === now);
      for (const name of ended) [this.levels[name], this.overrideEnds[name]] = [0, undefined];
      await this.record(ended.map((policy) => ({ do: 'resize', policy })));
    }
  }

  callFor(action) {
    const Call = { request: RouteCall, acquire: ManualCall, tryAcquire: ManualCall }[action.do];
    if (!Call) return undefined;
    const report = (event) => this.events.push(event);
    this.calls.push(new Call(this.calls.length, action, this.apps[action.app], report));
    return this.calls.at(-1);
  }

  /** Gives the action as it was done, or nothing if there was no call to do it to. */
  perform(action, newCall) {
    const policy = this.scenario.policies.find(({ name }) => name === action.policy);
    const key = policy && keyOf(policy, action);
    const cost = policy?.byUnit ? unitsOf(action.cost) : action.cost;
    if (newCall) {
      newCall.isStarted = true;
      newCall.start(key, cost);
      return { ...action, call: newCall.id };
    }
    if (policy) {
      const limiter = this.apps[action.app].service.policy(policy.name);
      this.watch(limiter[action.do](key, action.ms ? `${action.ms}ms` : cost));
      return action;
    }

    const { nth, ...rest } = action;
    const candidates = this.calls.filter((call) => {
      if (action.do === 'leave') return call.isStarted && call.canLeave;
      return call.state === 'running' && !(action.do === 'settle' && call.isSettled);
    });
    const call = candidates.at(-1 - (nth % (candidates.length || 1)));
    if (!call) return undefined;
    if (action.do !== 'settle') {
      call[action.do](action.status);
      return { ...rest, call: call.id };
    }
    const lease = call.leases[nth % call.leases.length];
    call.isSettled = true;
    const { byUnit } = this.scenario.policies.find(({ name }) => name === lease.policy);
    this.watch(lease.settle(byUnit ? unitsOf(action.cost) : action.cost));
    return { ...rest, call: call.id, policy: lease.policy };
  }

  watch(promise) {
    promise.catch((error) => this.errors.push(error.stack));
  }

  async record(actions) {
    await this.rest();
    const { policies } = this.scenario;
    const { service } = this.apps[this.ticks.length % this.apps.length];
    const peeks = policies.flatMap((policy) =>
      keysOf(policy).map(async (key) => {
        const { quotas } = await service.policy(policy.name).peek(key);
        return [`${policy.name}/${key}`, quotas.map(({ remaining }) => remaining)];
      }),
    );
    const statistics = policies.map(({ name }) => [
      name,
      this.apps.map((app) => app.service.policy(name).statistics()),
    ]);
    this.ticks.push({
      now: this.clock.now() - MIDNIGHT,
      levels: { ...this.levels },
      overrideEnds: { ...this.overrideEnds },
      actions,
      events: this.events.splice(0),
      alerts: this.alerts.splice(0),
      statistics: Object.fromEntries(statistics),
      remaining: Object.fromEntries(await Promise.all(peeks)),
    });
  }

  /** Waits until nothing more can happen unless time moves. */
  async rest() {
    for (;;) {
      const closed = this.calls.filter((call) => call.isClosed).length;
      await this.backend.idle();
      const closing = this.calls.filter((call) => call.isClosing);
      await Promise.all(closing.map((call) => call.closing.promise));
      if (this.clock.untilNextTimer() <= 0) await this.clock.advance(0);
      else if (this.calls.filter((call) => call.isClosed).length === closed) return;
    }
  }

  /** Ends the calls one by one, so that the last ticks show whatever has leaked. */
  async drain() {
    for (const action of [{ do: 'leave' }, { do: 'end', status: 200 }]) {
      for (let done; (done = this.perform({ ...action, nth: 0 }));) await this.record([done]);
    }
  }

  /** What is wrong in a way that takes no model to see. */
  async faults() {
    const faults = [...this.errors];
    for (const call of this.calls) {
      const fault = (await call.fault()) || call.decisionFault();
      if (fault) faults.push(`call ${call.id} ${fault}`);
    }
    const logs = this.apps.flatMap((app) => app.logs);
    faults.push(...logs.filter((line) => line.startsWith('error')));
    const output = JSON.stringify([logs, this.published]);
    const leaked = [...USERS, ...ADDRESSES].filter((key) => output.includes(key));
    return [...faults, ...leaked.map((key) => `the key ${key} is in a log line or an event`)];
  }

  async stop() {
    for (const { app } of this.apps) app.getHttpServer().closeAllConnections();
    await Promise.all(this.apps.map(({ app }) => app.close()));
  }
}
