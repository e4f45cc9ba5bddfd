import { RateLimiterHealthIndicator } from 'nestjs-sluice';
import { ManualClock } from 'nestjs-sluice/testing';
import { until } from '../../support/until.js';
import { ManualCall, RouteCall } from '../calls.js';
import { startFleet } from '../fleet.js';
import { keyOf, keysOf } from '../scenario.js';
import { Books } from './books.js';
import { LEASE_TTL_MS, Network } from './network.js';

const CALLS = { request: RouteCall, acquire: ManualCall, tryAcquire: ManualCall };

/** Plays a scenario with faults on real apps. Gives what went wrong, what was done, and the events. */
export async function playWithFaults(scenario) {
  const driver = new Driver(scenario);
  await driver.start();
  const { books, story, events } = driver;
  try {
    for (const step of scenario.steps) if (books.faults.length === 0) await driver.take(step);
    if (books.faults.length === 0) await driver.finish();
  } catch (error) {
    books.faults.push(error.stack);
  }
  await driver.stop();
  return { faults: books.faults, story, events };
}

class Driver {
  clock = new ManualClock('2027-03-01T00:00:00Z');
  calls = [];
  story = [];
  events = new Set();
  dead = new Set();
  isAlive = (app) => !this.dead.has(app);

  constructor(scenario) {
    this.scenario = scenario;
    this.books = new Books(scenario);
    this.isPaced = JSON.stringify(scenario.policies).includes('leakyBucket');
  }

  async start() {
    const { scenario, clock, calls } = this;
    this.network = await new Network().start(scenario.apps, clock);
    const setup = {
      clock,
      createStore: this.network.createStore,
      levels: Object.fromEntries(scenario.policies.map(({ name }) => [name, 0])),
      hooks: {
        arrived: (id, response, next) => calls[id].arrive(response, next),
        authenticated() {},
        handle: (id, leases) => calls[id].handle(leases),
        rejected: (id, lease) => calls[id].reject(lease),
      },
    };
    this.apps = await startFleet(scenario, setup);
    [this.auditor] = await startFleet({ ...scenario, apps: 1 }, setup);
    for (const { service } of this.apps) {
      service.events.subscribe(({ type }) => this.events.add(type));
    }
  }

  async take(step) {
    this.story.push(JSON.stringify(step));
    if (step.advance) await this.clock.advance(step.advance);
    else if (step.fault) await this.beginFault(step);
    else if (step.mend) await (step.isAwaited ? this.audit() : this.network.mend());
    else await this.perform(step.actions);
    await this.rest();
  }

  async beginFault({ fault, app }) {
    if (fault !== 'kill') {
      // Redis gets back what the apps remember, so the books hold only if they know everything.
      if (fault === 'emptyRestart') await this.audit().then(() => this.books.loseData());
      return this.network.begin(fault, app);
    }
    if (this.dead.size + 1 >= this.apps.length) return;
    this.network.kill(app);
    this.dead.add(app);
    this.books.kill(
      app,
      this.calls.filter(
        (call) =>
          call.action.app === app && (call.state === 'open' || (this.isPaced && !call.charges)),
      ).length,
    );
    this.books.hasGhosts = true;
  }

  async perform(actions) {
    const ofLiving = actions.filter(({ app }) => this.isAlive(app));
    // A client that leaves just as it is granted may be charged or not, so these go by themselves.
    for (const action of ofLiving.filter((each) => ['leave', 'reset'].includes(each.do))) {
      await this[action.do](action);
      await this.rest();
    }
    const made = ofLiving.map((action) => CALLS[action.do] && this.callFor(action));
    await Promise.all(made.map((call) => call?.connect?.()));
    ofLiving.forEach((action, at) => {
      if (['end', 'settle', 'block'].includes(action.do)) this[action.do](action);
      made[at]?.start(action.policy && keyOf(this.policyOf(action), action));
    });
  }

  callFor(action) {
    const report = (event) => {
      this.story.push(`  ${JSON.stringify(event)}`);
      if (event.is === 'started' && this.isAlive(action.app)) this.books.start(call);
    };
    const call = new CALLS[action.do](this.calls.length, action, this.apps[action.app], report);
    this.calls.push(Object.assign(call, { startedAt: this.clock.now() }));
    return call;
  }

  leave({ nth }) {
    this.pick(nth, (call) => call.state === 'open' && call.canLeave)?.leave();
  }

  end({ nth, status }) {
    const call = this.pick(nth, ({ state }) => state === 'running');
    if (call) this.books.end(call, status);
    call?.end(status);
  }

  settle({ nth, cost }) {
    const call = this.pick(nth, ({ state, isSettled }) => state === 'running' && !isSettled);
    if (!call) return;
    call.isSettled = true;
    this.books.settle(call, nth, cost);
    void call.leases[nth % call.leases.length].settle(cost);
  }

  block(action) {
    const { account, limiter } = this.targetOf(action);
    void limiter.block(account.key, `${action.ms}ms`);
    account.blockedUntil[action.app] = {
      until: this.clock.now() + action.ms,
      from: this.calls.length,
    };
  }

  /** A reset wipes whatever has reached Redis by then, which the books know only while all is calm. */
  async reset(action) {
    await this.audit();
    const { account, limiter } = this.targetOf(action);
    if (this.living.some(({ state, hasLeft }) => state === 'open' && !hasLeft)) return;
    this.books.reset(account, action.app);
    await limiter.reset(account.key);
  }

  /** Waits until each call is answered or in a queue, and no app is asking Redis for anything. */
  async rest() {
    const { policies } = this.scenario;
    const apps = this.apps.filter((_, app) => this.isAlive(app));
    const limiters = apps.flatMap(({ service }) =>
      policies.map(({ name }) => service.policy(name)),
    );
    const isCalm = () => {
      const open = this.living.filter(({ state, hasLeft }) => state === 'open' && !hasLeft);
      const queued = limiters.reduce((sum, limiter) => sum + limiter.statistics().queued, 0);
      return open.length === queued && !this.living.some((call) => call.isClosing);
    };
    for (let round = 0; round < 3; round++) {
      await until(isCalm);
      await Promise.all(apps.map(({ service }) => service.policy('p0').peek('nobody')));
      await this.clock.advance(0);
    }
    await until(isCalm);
  }

  /** Mends everything, and checks Redis's counts against the books. */
  async audit() {
    await this.network.mend();
    const apps = this.apps.filter((_, app) => this.isAlive(app));
    const isUp = async ({ app }) =>
      (await app.get(RateLimiterHealthIndicator).check('it')).it.store === 'up';
    const areUp = async () => (await Promise.all([this.auditor, ...apps].map(isUp))).every(Boolean);
    const accounts = this.scenario.policies.flatMap((policy) =>
      keysOf(policy).map((key) => this.books.account(policy, key)),
    );
    const look = ({ service }) =>
      Promise.all(accounts.map(({ policy, key }) => service.policy(policy.name).peek(key)));
    const views = await until(async () => {
      if (!(await areUp())) return false;
      await this.rest();
      const all = await Promise.all(apps.map(look));
      return all.flat().every(({ degraded }) => !degraded) && (await areUp()) && all;
    });
    const stored = await look(this.auditor);
    const hasSleepers =
      this.isPaced && this.living.some(({ state, hasLeft }) => state === 'open' && !hasLeft);
    accounts.forEach((account, at) => {
      // A block shows every quota as spent.
      if (stored[at].quotas.at(-1).remaining === 0) return;
      this.books.audit(account, stored[at].quotas, this.isAlive, hasSleepers);
      // What a sleeper has booked may yet come back.
      if (hasSleepers) return;
      apps.forEach((app, n) => {
        const remaining = views[n][at].quotas.map((quota) => quota.remaining);
        account.left[this.apps.indexOf(app)] = { remaining, from: this.calls.length };
      });
    });
  }

  /** Ends every call, lets what the dead held expire, and looks for anything that is left. */
  async finish() {
    const last = (state) => this.pick(0, (call) => call.state === state && !call.hasLeft);
    while (last('open') || last('running')) {
      await this.take({ actions: [{ do: last('open') ? 'leave' : 'end', nth: 0, status: 200 }] });
    }
    await this.audit();
    const { server } = this.network;
    const ledgers = this.dead.size > 0 ? '' : await server.cli('keys', '*~pending');
    for (const key of ledgers.split('\n').filter(Boolean)) {
      const pending = await server.cli('zrangebyscore', key, `(${this.clock.now()}`, '+inf');
      if (pending) this.books.faults.push(`${pending} is still pending in ${key}`);
    }
    await this.clock.advance(LEASE_TTL_MS);
    this.books.hasGhosts = false;
    await this.audit();
    const { faults } = this.books;
    faults.push(
      ...(await Promise.all(this.living.map((call) => call.fault()))).filter(
        (fault, at) => fault && !this.living[at].hasLeft,
      ),
    );
  }

  async stop() {
    for (const relay of this.network.relays) relay.fail('down');
    const apps = [...this.apps, this.auditor].map(({ app }) => app);
    for (const app of apps) app.getHttpServer().closeAllConnections();
    await Promise.all(apps.map((app) => app.close()));
    await this.network.stop();
  }

  get living() {
    return this.calls.filter(({ action }) => this.isAlive(action.app));
  }

  pick(nth, isCandidate) {
    const candidates = this.living.filter(isCandidate);
    return candidates.at(-1 - (nth % (candidates.length || 1)));
  }

  policyOf(action) {
    return this.scenario.policies.find(({ name }) => name === action.policy);
  }

  targetOf(action) {
    const policy = this.policyOf(action);
    const account = this.books.account(policy, keyOf(policy, action));
    return { account, limiter: this.apps[action.app].service.policy(policy.name) };
  }
}
