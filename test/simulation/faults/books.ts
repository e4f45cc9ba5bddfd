import { amountOf } from '../quotas.js';
import { keyOf } from '../scenario.js';

/** Windows that no scenario outlasts. */
const isLong = ({ algorithm, window }) => /Window|Log/.test(algorithm) && window >= 120_000;

/** What each key has really used, kept from what the handlers saw and from nothing else. */
export class Books {
  accounts = new Map();
  faults = [];
  slack = 0;

  constructor({ policies, routes }) {
    Object.assign(this, { policies, routes });
  }

  account(policy, key) {
    const name = `${policy.name}/${key}`;
    // `left` and `blockedUntil` are what each app is known to know. `slack` died with an app.
    const fresh = { name, policy, key, charges: [], left: [], blockedUntil: [], slack: 0 };
    if (!this.accounts.has(name)) this.accounts.set(name, fresh);
    return this.accounts.get(name);
  }

  start(call) {
    const { action } = call;
    const names = action.do === 'request' ? this.routes[action.route] : [action.policy];
    call.charges = names.map((name) => {
      const policy = this.policies.find((each) => each.name === name);
      const account = this.account(policy, keyOf(policy, action));
      const cost = action.policy || policy.cost === 'perCall' ? action.cost : policy.cost;
      const charge = { account, call, app: action.app, cost, amount: cost, moved: cost };
      this.checkAdmission(charge);
      account.charges.push(charge);
      return charge;
    });
  }

  settle(call, nth, cost) {
    const charge = call.charges[nth % call.charges.length];
    this.change(charge, cost - charge.cost);
  }

  end(call, status) {
    if (call.action.do !== 'request') return;
    for (const charge of call.charges) {
      const { refundIf } = charge.account.policy;
      if (refundIf === (status === 200 ? 'ok' : 'failed')) this.change(charge, -Infinity);
    }
  }

  reset(account, app) {
    for (const charge of account.charges) {
      if (charge.app !== app && charge.call.state === 'running') {
        charge.wiped = (charge.wiped ?? 0) + charge.amount;
      }
      charge.amount = 0;
    }
    Object.assign(account, { left: [], blockedUntil: [] });
  }

  /** Redis forgets its resets, so a refund from before another app's may count after all. */
  loseData() {
    for (const account of this.accounts.values()) {
      for (const { wiped = 0 } of account.charges) account.slack += wiped;
    }
  }

  /** A call that never ran in it may have been charged for a turn, 3 at most. */
  kill(app, waiting) {
    this.slack += 3 * waiting;
    for (const account of this.accounts.values()) {
      for (const charge of account.charges) if (charge.app === app) account.slack += charge.moved;
    }
  }

  /** Compares an account with what Redis has, once every living app has caught up. A sleeper has paid, but not run. */
  audit(account, quotas, isAlive, hasSleepers) {
    const { name, policy, charges } = account;
    const slack = this.slack + account.slack;
    const used = charges.reduce((sum, { amount }) => sum + amount, 0);
    const charged = quotas.at(-1).limit - quotas.at(-1).remaining;
    if (charged < used - slack || (charged > used + slack && !hasSleepers)) {
      this.faults.push(`${name} has used ${used} ± ${slack}, but is charged ${charged}`);
    }
    const at = policy.limits.findIndex(({ algorithm }) => algorithm === 'concurrency');
    if (at >= 0) {
      const size = policy.limits[at].sizes[0];
      const held = (counts) => Math.min(size, this.permitsOf(account, policy.limits[at], counts));
      const taken = size - quotas[at].remaining;
      if (taken < held(isAlive) || (taken > held(isAlive) && !this.hasGhosts && !hasSleepers)) {
        this.faults.push(`${name} holds ${held(isAlive)} permits, but Redis counts ${taken}`);
      }
    }
    for (const charge of charges) if (isAlive(charge.app)) charge.moved = 0;
  }

  change(charge, by) {
    const change = Math.max(by, -charge.amount);
    charge.amount += change;
    charge.moved += Math.abs(change);
    // A refund makes room, which an app may or may not hear of.
    if (by < 0) charge.account.left = [];
  }

  permitsOf({ charges }, limit, counts) {
    const running = charges.filter(({ call, app }) => call.state === 'running' && counts(app));
    return running.reduce((sum, { cost }) => sum + amountOf(limit, cost), 0);
  }

  checkAdmission({ account, call, app, cost }) {
    const fault = (why) => this.faults.push(`call ${call.id} ran, though ${account.name} ${why}`);
    if (
      call.startedAt < account.blockedUntil[app]?.until &&
      call.id >= account.blockedUntil[app].from
    ) {
      fault('was blocked');
    }
    account.policy.limits.forEach((limit, at) => {
      if (limit.soft) return;
      const amount = amountOf(limit, cost);
      const own = (other) => other === app;
      if (limit.algorithm === 'concurrency') {
        if (this.permitsOf(account, limit, own) + amount > limit.sizes[0]) fault('had no permit');
      }
      const known = account.left[app];
      if (!known || call.id < known.from || !isLong(limit) || limit.calendar) return;
      if ((known.remaining[at] -= amount) < 0) fault('was spent');
    });
  }
}
