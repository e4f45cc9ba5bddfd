import { RateLimiterHealthIndicator } from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';
import { until } from '../../support/until.js';
import { ManualCall, RouteCall } from '../calls.js';
import { startFleet } from '../fleet.js';
import { unitsOf } from '../quotas.js';
import { Books } from './books.js';
import { LEASE_TTL_MS, Network } from './network.js';

const CALLS = { request: RouteCall, acquire: ManualCall, tryAcquire: ManualCall };
const LINK_FAULTS = ['cut', 'down', 'slow', 'deaf', 'lostReply'];
const SILENT_FAULTS = ['slow', 'deaf', 'lostReply', 'frozen', 'full'];

const isWaiting = ({ state, hasLeft }) => state === 'open' && !hasLeft;
const priced = ({ byUnit }, cost) => (byUnit ? unitsOf(cost) : cost);
const limiterOf = (app, { policy }) => app.service.policy(policy.name);

/** Plays a scenario with faults on real apps. Gives what went wrong, what was done, and the events. */
export async function playWithFaults(scenario) {
  const driver = new Driver(scenario);
  await driver.start();
  const { books, story, events } = driver;
  try {
    for (const step of scenario.steps) if (books.violations.length === 0) await driver.take(step);
    if (books.violations.length === 0) await driver.finish();
  } catch (error) {
    books.violations.push(error.stack);
  }
  await driver.stop();
  return { violations: books.violations, story, events };
}

class Driver {
  clock = new ManualClock('2027-03-01T00:00:00Z');
  network = new Network();
  /** The living apps, and all that have yet to be closed. */
  apps = [];
  unclosed = new Set();
  calls = [];
  story = [];
  events = new Set();

  constructor(scenario) {
    this.scenario = scenario;
    this.books = new Books(scenario, this.clock);
    this.levels = Object.fromEntries(scenario.policies.map(({ name }) => [name, 0]));
    this.isOverridden = {};
    this.isPaced = JSON.stringify(scenario.policies).includes('leakyBucket');
  }

  async start() {
    await this.network.start(this.clock);
    while (this.apps.length < this.scenario.apps) {
      this.apps.push(await this.startApp(await this.network.addRelay()));
    }
  }

  async startApp(relay) {
    const { scenario, clock, levels, calls, network } = this;
    const hooks = {
      arrived: (id, response, next) => calls[id].arrive(response, next),
      authenticated() {},
      handle: (id, leases) => calls[id].handle(leases),
      rejected: (id, lease) => calls[id].reject(lease),
    };
    const createStore = () => network.storeOn(relay);
    const [app] = await startFleet({ ...scenario, apps: 1 }, { clock, createStore, levels, hooks });
    app.service.events.subscribe(({ type }) => this.events.add(type));
    this.unclosed.add(app);
    return Object.assign(app, { relay });
  }

  async closeApp(app) {
    this.unclosed.delete(app);
    app.app.getHttpServer().closeAllConnections();
    await app.app.close();
  }

  async take(step) {
    this.story.push(JSON.stringify(step));
    if (step.advance) await this.clock.advance(step.advance);
    else if (step.resize) await this.resize(step);
    else if (step.fault) await this.beginFault(step);
    else if (step.mend) await (step.isAudited ? this.audit(step.isSeen) : this.network.mend());
    else await this.perform(step.actions);
    // The peeks of a rest would notice such a fault, which is left for the next real calls to meet.
    if (SILENT_FAULTS.includes(step.fault)) return;
    await this.rest();
    await this.checkDeadlines();
  }

  /** A waiter asks once more at its deadline, so several that are due together take some round trips. */
  async checkDeadlines() {
    const overdue = () =>
      this.living.filter((call) => isWaiting(call) && this.books.isOverdue(call));
    for (let round = 0; round < 10 && overdue().length > 0; round++) await this.rest();
    for (const { id } of overdue()) {
      this.books.violations.push(`call ${id} waits past its deadline`);
    }
  }

  async beginFault({ fault, app }) {
    const { books, network } = this;
    if (fault === 'deploy' || fault === 'kill') return this.replace(app, fault === 'deploy');
    if (fault === 'replica' && !network.replica) {
      await this.audit();
      books.lagSince = books.tick;
      return network.beginLag();
    }
    // An empty server can't tell what became of a batch, or what an earlier failover lost.
    if (fault === 'emptyRestart' && (network.hasUnanswered || books.hasLostData)) {
      await this.audit();
    }
    books.isTroubled = true;
    if (LINK_FAULTS.includes(fault)) return network.failLink(fault, this.apps[app].relay);
    if (fault === 'replica') return network.failOver().then(() => books.failOver());
    if (fault === 'emptyRestart') {
      // A restart takes time, and a replica follows its master into it.
      await this.clock.advance(1).then(() => this.rest());
      await network.endLag();
      books.restartEmpty();
    }
    if (!fault.startsWith('evict')) return network.failServer(fault);

    // LRU spares a key that was just read, so replies are not evicted while an app is reading them.
    const isBusy = books.hasLostData || network.isMended || network.isFrozen;
    if (fault === 'evictReplies' && isBusy) await this.audit();
    await network.evict(fault);
    books.evict(fault, network.hasUnanswered);
    // Nor can a server that has lost both its replies and its epoch.
    if (fault === 'evictReplies') await this.audit();
  }

  /** A deploy lets an app's calls end and closes it. A new app then takes its place. */
  async replace(at, isDeploy) {
    const { books, network } = this;
    const old = this.apps[at];
    if (isDeploy) await this.endCalls(({ app }) => app === old).then(() => this.closeApp(old));
    network.unplug(old.relay);
    const neverRan = this.calls.filter(({ app, charges }) => app === old && !charges).length;
    books.depart(old, neverRan, isDeploy && !books.isTroubled);
    // A new app would wait two seconds for a frozen server.
    if (network.isFrozen) await network.mendTheServer();
    this.apps[at] = await this.startApp(await network.addRelay());
  }

  /** A policy takes its other sizes: by its `limits` function, or by an override in one app. */
  async resize({ resize: name, app }) {
    const policy = this.scenario.policies.find((each) => each.name === name);
    this.books.resize(name);
    if (!policy.isOverridden) return (this.levels[name] = 1 - this.levels[name]);
    // Of two changes in one millisecond, either may win.
    await this.clock.advance(1);
    const limiter = this.apps[app].service.policy(name);
    const sizes = policy.limits.map((limit) => [
      limit.name ?? limit.algorithm,
      (limit.counts ?? limit.sizes)[1],
    ]);
    this.isOverridden[name] = !this.isOverridden[name];
    if (!this.isOverridden[name]) return limiter.clearOverride();
    await limiter.override({ counts: Object.fromEntries(sizes), for: '1y' });
  }

  async perform(actions) {
    // A client that leaves just as it is granted may be charged or not, so these go by themselves.
    for (const action of actions.filter((each) =>
      ['leave', 'reset', 'unblock'].includes(each.do),
    )) {
      await (action.do === 'leave' ? this.leave(action) : this.lift(action));
      await this.rest();
    }
    const made = actions.map((action) => CALLS[action.do] && this.callFor(action));
    await Promise.all(made.map((call) => call?.connect?.()));
    actions.forEach((action, at) => {
      if (['end', 'settle', 'block', 'pause', 'record'].includes(action.do)) {
        this[action.do](action);
      }
      if (!made[at]) return;
      const [{ account, cost }] = this.books.accountsOf(action);
      made[at].start(account.key, priced(account.policy, cost));
    });
  }

  callFor(action) {
    const report = (event) => {
      this.story.push(`  ${JSON.stringify(event)}`);
      if (!this.apps.includes(call.app)) return;
      if (event.is === 'started') this.books.start(call);
      else this.books.reject(call, event);
    };
    const call = new CALLS[action.do](this.calls.length, action, this.apps[action.app], report);
    this.calls.push(call);
    this.books.arrive(call);
    return call;
  }

  leave({ nth }) {
    this.pick(nth, (call) => call.state === 'open' && call.canLeave)?.leave();
  }

  end({ nth, status }) {
    const call = this.pick(nth, ({ state }) => state === 'running');
    if (call) this.endCall(call, status);
  }

  endCall(call, status) {
    this.books.end(call, status);
    call.end(status);
  }

  settle({ nth, cost }) {
    const call = this.pick(nth, ({ state, isSettled }) => state === 'running' && !isSettled);
    if (!call) return;
    call.isSettled = true;
    const at = nth % call.leases.length;
    const { policy } = call.charges[at].account;
    // Units are settled in every policy of the call that has them.
    const isSettled = ({ account }) =>
      policy.byUnit ? account.policy.byUnit : account.policy === policy;
    for (const charge of call.charges.filter(isSettled)) this.books.settle(charge, cost);
    void call.leases[at].settle(priced(policy, cost));
  }

  record(action) {
    const { account, app, limiter } = this.targetOf(action);
    this.books.charge(account, app, action.cost);
    void limiter.record(account.key, priced(account.policy, action.cost));
  }

  block(action) {
    const { account, app, limiter } = this.targetOf(action);
    void limiter[action.do](account.key, `${action.ms}ms`);
    this.books.ban(account, app, action.ms, this.calls.length);
  }

  pause(action) {
    this.block(action);
  }

  /** The clock moves a millisecond on each side, so that every other act is earlier or later. */
  async lift(action) {
    const { account, app, limiter } = this.targetOf(action);
    const step = () => this.clock.advance(1).then(() => this.rest());
    await step();
    this.books.lift(account, app, action.do === 'reset', this.network.isFrozen);
    await limiter[action.do](account.key);
    await this.rest().then(step);
  }

  /** Waits until each call is answered or in a queue, and no app is asking Redis for anything. */
  async rest() {
    const { apps, scenario } = this;
    const limiters = apps.flatMap((app) =>
      scenario.policies.map((policy) => limiterOf(app, { policy })),
    );
    const isCalm = () => {
      const queued = limiters.reduce((sum, limiter) => sum + limiter.statistics().queued, 0);
      const { living } = this;
      return living.filter(isWaiting).length === queued && !living.some((call) => call.isClosing);
    };
    for (let round = 0; round < 3; round++) {
      await until(isCalm);
      await Promise.all(apps.map(({ service }) => service.policy('p0').peek('nobody')));
      await this.clock.advance(0);
    }
    await until(isCalm);
  }

  /**
   * Mends everything, and checks Redis against the books. A new app does the reading, so that the
   * others keep their stale memories, unless the audit `isSeen` by them too.
   */
  async audit(isSeen = false) {
    const { apps, books, network } = this;
    await network.mend();
    const isUp = async ({ app }) =>
      (await app.get(RateLimiterHealthIndicator).check('it')).it.store === 'up';
    const areUp = async () => (await Promise.all(apps.map(isUp))).every(Boolean);
    const look = (app) => Promise.all(books.accounts.map((it) => limiterOf(app, it).peek(it.key)));
    await until(async () => (await areUp()) && this.rest().then(areUp));
    const auditor = await this.startApp();
    await this.checkOverrides([auditor, ...apps]);
    const [stored, ...views] = await until(async () => {
      await this.rest();
      const all = await Promise.all([auditor, ...(isSeen ? apps : [])].map(look));
      return (await areUp()) && all.flat().every(({ degraded }) => !degraded) && all;
    });
    await this.closeApp(auditor);

    const sleepers = this.isPaced ? this.living.filter(isWaiting).length : 0;
    books.accounts.forEach((account, at) => {
      books.audit(account, stored[at], sleepers);
      // What a sleeper has booked may yet come back, and a block shows every quota as spent.
      if (sleepers > 0 || stored[at].blockedMs > 0) return;
      views.forEach((view, n) => {
        const remaining = view[at].quotas.map((quota) => quota.remaining);
        account.seenLeft.set(apps[n], { remaining, nextCall: this.calls.length });
      });
    });
    books.closeAudit();
    network.hasUnanswered = network.isMended = false;
  }

  /** Old apps and a new one come to the same overrides. */
  async checkOverrides(apps) {
    for (const name of Object.keys(this.isOverridden)) {
      const countsIn = async ({ service }) => (await service.policy(name).overrides()).length;
      const agree = async () => new Set(await Promise.all(apps.map(countsIn))).size === 1;
      await until(agree, 5000).catch(() =>
        this.books.violations.push(`${name}'s overrides differ`),
      );
    }
  }

  async endCalls(isChosen) {
    const last = (state) => this.pick(0, (it) => it.state === state && !it.hasLeft && isChosen(it));
    for (let call; (call = last('open') ?? last('running')); await this.rest()) {
      if (call.state === 'open') call.leave();
      else this.endCall(call, 200);
    }
  }

  /** Ends every call, lets what the dead held expire, and looks for anything that is left. */
  async finish() {
    const { books, network, clock } = this;
    if (network.replica) await this.take({ fault: 'replica' });
    await this.endCalls(() => true);
    await this.audit();
    const ledgers = books.hasGhosts ? '' : await network.server.cli('keys', '*~pending');
    for (const key of ledgers.split('\n').filter(Boolean)) {
      const pending = await network.server.cli('zrangebyscore', key, `(${clock.now()}`, '+inf');
      if (pending) books.violations.push(`${pending} is still pending in ${key}`);
    }
    if (books.hasGhosts) {
      await clock.advance(LEASE_TTL_MS);
      books.hasGhosts = false;
      await this.audit();
    }
    for (const call of this.living) {
      const fault = !call.hasLeft && (await call.fault());
      if (fault) books.violations.push(`call ${call.id} ${fault}`);
    }
  }

  async stop() {
    for (const relay of this.network.relays) relay.fail('down');
    await Promise.all([...this.unclosed].map((app) => this.closeApp(app)));
    await this.network.stop();
  }

  get living() {
    return this.calls.filter(({ app }) => this.apps.includes(app));
  }

  pick(nth, isCandidate) {
    const candidates = this.living.filter(isCandidate);
    return candidates.at(-1 - (nth % (candidates.length || 1)));
  }

  targetOf(action) {
    const [{ account }] = this.books.accountsOf(action);
    const app = this.apps[action.app];
    return { account, app, limiter: limiterOf(app, account) };
  }
}
