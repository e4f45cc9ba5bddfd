import { amountOf } from '../quotas.js';
import { keyOf, keysOf } from '../scenario.js';
import { Account } from './account.js';
import { LONG_MS } from './scenario.js';

/** The most that a call is charged before it runs. */
const HIGHEST_COST = 3;
/** The longest that any scenario's leaky bucket books ahead. */
const LONGEST_TURN_MS = 10_000;

const isLongWindow = ({ algorithm, window, calendar }) =>
  /Window|Log/.test(algorithm) && window >= LONG_MS && !calendar;
const isPaced = ({ limits }) => limits.some(({ algorithm }) => algorithm === 'leakyBucket');

/**
 * Notes what callers, support staff and faults have done, and judges the fleet by that alone. Each
 * fault widens the bounds by what docs/reference/rules.md says that it can lose, and by nothing else.
 */
export class Books {
  violations = [];
  tick = 0;
  /** Whether a fault has begun since the last audit, and whether that fault lost data. */
  isTroubled = false;
  hasLostData = false;
  hasRestartedEmpty = false;
  /** The tick at which the replica began to lag, while it does. */
  lagSince = undefined;
  /** For each app that has gone, how many of its calls never ran. */
  departed = new Map();
  /** Whether an app that has gone may have left permits behind. */
  hasGhosts = false;
  hasEvicted = false;

  constructor({ apps, policies, routes }, clock) {
    Object.assign(this, { isAlone: apps === 1, policies, routes, clock });
    this.accounts = policies.flatMap((policy) =>
      keysOf(policy).map((key) => new Account(policy, key)),
    );
  }

  /** The accounts that an action is for, each with the cost that it has there. */
  accountsOf(action) {
    const names = action.do === 'request' ? this.routes[action.route] : [action.policy];
    return names.map((name) => {
      const policy = this.policies.find((each) => each.name === name);
      const key = keyOf(policy, action);
      const account = this.accounts.find((each) => each.policy === policy && each.key === key);
      const cost = action.policy || policy.cost === 'perCall' ? action.cost : policy.cost;
      return { account, cost };
    });
  }

  // What callers do

  arrive(call) {
    Object.assign(call, { tick: ++this.tick, arrivedAt: this.clock.now() });
    for (const { account, cost } of this.accountsOf(call.action)) {
      account.attempts.push({ call, peak: cost, last: Infinity });
    }
  }

  start(call) {
    this.endAttempt(call);
    call.charges = this.accountsOf(call.action).map(({ account, cost }) => {
      this.checkAdmission(account, call, cost);
      account.attempts = account.attempts.filter((each) => each.call !== call);
      return this.charge(account, call.app, cost, call);
    });
  }

  reject(call, { policy: name, reason }) {
    this.endAttempt(call);
    const { account, cost } = this.accountsOf(call.action).find(
      (it) => it.account.policy.name === name,
    );
    const { queue, limits } = account.policy;
    const hasOnlyRates =
      !queue && limits.every(({ algorithm }) => /Window|Log|token/.test(algorithm));
    // With one process, nothing is left to others. So a call fails only on what its key has used.
    if (
      this.isAlone &&
      hasOnlyRates &&
      reason === 'limit' &&
      !this.mayRefuse(account, call, cost)
    ) {
      this.violations.push(`call ${call.id} was refused, though ${account.name} had room`);
    }
  }

  /** Whichever way a call was answered, Redis may have refused it and started a block. */
  endAttempt(call) {
    for (const { account, cost } of this.accountsOf(call.action)) {
      const { blockFor } = account.policy;
      if (blockFor && this.mayRefuse(account, call, cost)) {
        account.bans.push({ tick: ++this.tick, until: this.clock.now() + blockFor });
      }
      account.changedAt = this.clock.now();
      for (const attempt of account.attempts) if (attempt.call === call) attempt.last = this.tick;
    }
  }

  settle(charge, cost) {
    this.change(charge, cost - charge.cost);
    charge.peak = Math.max(charge.peak, cost);
  }

  end(call, status) {
    if (call.action.do !== 'request') return;
    for (const charge of call.charges) {
      const { refundIf } = charge.account.policy;
      if (refundIf === (status === 200 ? 'ok' : 'failed')) this.change(charge, -charge.total);
    }
  }

  charge(account, app, cost, call) {
    const tick = ++this.tick;
    const charge = { account, app, call, cost, amount: cost, total: cost, peak: cost };
    Object.assign(charge, { moved: cost, refunded: 0, first: call?.tick ?? tick, last: tick });
    account.charges.push(charge);
    account.changedAt = this.clock.now();
    return charge;
  }

  /** `amount` is what counts since the last reset, and `total` what the caller was charged in all. */
  change(charge, by) {
    charge.amount = Math.max(0, charge.amount + by);
    charge.total += by;
    charge.moved += Math.abs(by);
    charge.refunded += Math.max(0, -by);
    charge.last = ++this.tick;
    // A refund makes room, which an app may or may not hear of.
    if (by < 0) charge.account.seenLeft.clear();
  }

  // What support staff do

  ban(account, app, ms, nextCall) {
    account.bans.push({ tick: ++this.tick, until: this.clock.now() + ms, app, nextCall });
  }

  /** A frozen server runs what it was sent in no known order. */
  lift(account, app, isReset, isFrozen) {
    const tick = ++this.tick;
    const wiped = isReset ? account.charges.reduce((sum, { amount }) => sum + amount, 0) : 0;
    // Of two acts in one millisecond, either may win.
    const isTied = this.isTroubled && account.changedAt === this.clock.now();
    const auditedAt = this.isTroubled ? undefined : tick;
    account.lifts.push({
      tick,
      app,
      isReset,
      wiped,
      auditedAt,
      isInDoubt: isFrozen || isTied,
    });
    if (!isReset) return;
    for (const charge of account.charges) charge.amount = 0;
    account.losses.push({ from: 0, to: auditedAt ?? Infinity });
    account.seenLeft.clear();
  }

  resize(name) {
    for (const account of this.accounts) if (account.policy.name === name) account.seenLeft.clear();
  }

  // What faults do

  /** Redis may have lost all that it was told from a tick on. */
  lose(from) {
    this.hasLostData = true;
    for (const account of this.accounts) {
      account.losses.push({ from, to: Infinity });
      account.seenLeft.clear();
      for (const lift of account.lifts) lift.isInDoubt ||= lift.tick >= from;
    }
  }

  failOver() {
    this.lose(this.lagSince);
    for (const account of this.accounts) {
      for (const { last, peak } of account.attempts) {
        if (last >= this.lagSince) account.shortfall += peak;
      }
    }
    this.lagSince = undefined;
  }

  evict(fault, hasUnanswered) {
    if (fault === 'evictOverrides') return this.policies.forEach(({ name }) => this.resize(name));
    this.hasEvicted = true;
    if (fault === 'evictCounts') return this.lose(0);
    // An evicted reply to an idle process's first batch looks just like one that was never given.
    if (hasUnanswered) this.hasGhosts = true;
    // Other doubt about a batch favours its callers, and an evicted epoch is taken for a flush.
    for (const account of this.accounts) {
      account.losses.push({ from: 0, to: Infinity });
      account.seenLeft.clear();
      if (hasUnanswered) account.slack += HIGHEST_COST;
    }
  }

  /** The living apps put back what they remember, which lacks the last acts of those that have gone. */
  restartEmpty() {
    this.hasLostData = this.hasRestartedEmpty = true;
    this.lagSince = undefined;
    if (this.hasEvicted) {
      this.lose(0);
      for (const account of this.accounts) {
        for (const { refunded } of account.charges) account.slack += refunded;
      }
    }
    for (const [app, neverRan] of this.departed) this.forgetActsOf(app, neverRan, true);
  }

  /** An app that closes with all well has told Redis everything. */
  depart(app, neverRan, isOrderly) {
    this.departed.set(app, neverRan);
    if (isOrderly && this.lagSince === undefined) return;
    this.hasGhosts = true;
    this.forgetActsOf(app, neverRan, this.hasRestartedEmpty);
    // Its successor remembers nothing, and may reach an empty server before those that do.
    if (this.hasRestartedEmpty) this.lose(0);
  }

  forgetActsOf(app, neverRan, isAll) {
    for (const account of this.accounts) {
      account.slack += HIGHEST_COST * neverRan;
      for (const { app: by, moved, peak, refunded } of account.charges) {
        if (by === app) account.slack += isAll ? peak + refunded : moved;
      }
      const isUnsure = ({ tick, auditedAt }) => isAll || !auditedAt || tick >= this.lagSince;
      for (const lift of account.lifts) lift.isInDoubt ||= lift.app === app && isUnsure(lift);
      for (const ban of account.bans) if (ban.app === app) ban.app = undefined;
    }
  }

  // The judging

  /** Until an audit, an empty server may have an older memory and lack the newest. */
  mayRefuse(account, call, cost) {
    return account.mayRefuse(call, cost, this.hasRestartedEmpty);
  }

  checkAdmission(account, call, cost) {
    const { app } = call;
    const fail = (why) =>
      this.violations.push(`call ${call.id} ran, though ${account.name} ${why}`);
    const holds = (ban) => ban.app === app && call.id >= ban.nextCall && call.arrivedAt < ban.until;
    const now = this.clock.now();
    if (account.sureBans.some((ban) => holds(ban) && now < ban.until)) fail('was blocked');
    account.policy.limits.forEach((limit, at) => {
      if (limit.soft) return;
      const [amount, size] = [amountOf(limit, cost), Math.max(...limit.sizes)];
      if (limit.algorithm === 'concurrency') {
        const held = account.permitsOf(limit, (other) => other === app);
        // Permits that Redis has evicted are put back only with their next renewal.
        if (
          !this.hasEvicted &&
          held + amount > (account.policy.resizable ? size : limit.sizes[0])
        ) {
          fail('had no permit');
        }
      }
      if (!isLongWindow(limit)) return;
      const isWhole = account.losses.length === 0 && this.departed.size === 0;
      if (isWhole && account.admittedBy(app, limit) + amount > size) fail('had got its limit here');
      const seen = account.seenLeft.get(app);
      if (seen && call.id >= seen.nextCall && (seen.remaining[at] -= amount) < 0) fail('was spent');
    });
  }

  isOverdue(call) {
    const waits = this.accountsOf(call.action).map(({ account: { policy } }) =>
      isPaced(policy) ? LONGEST_TURN_MS : (policy.queue?.maxWait ?? 0),
    );
    return this.clock.now() - call.arrivedAt > waits.reduce((a, b) => a + b);
  }

  /** Compares an account with what Redis has, once all is mended. A sleeper has paid, but not run. */
  audit(account, { quotas, blockedMs }, sleepers) {
    const { name, policy, least, most } = account;
    const fail = (what) => this.violations.push(`${name} ${what}`);
    const charged = quotas.at(-1).used;
    if (charged > most + HIGHEST_COST * sleepers) {
      fail(`has used ${most}, but is charged ${charged}`);
    }
    if (charged < least) fail(`has used ${least}, but is charged only ${charged}`);

    const now = this.clock.now();
    if (blockedMs > Math.max(0, account.mayBeBlockedUntil - now)) fail('is blocked without cause');
    if (account.sureBans.some(({ until }) => until > now + blockedMs)) fail('has lost its ban');

    const at = policy.limits.findIndex(({ algorithm }) => algorithm === 'concurrency');
    if (at < 0) return;
    const held = account.permitsOf(policy.limits[at], (app) => !this.departed.has(app));
    const taken = quotas[at].used;
    if ((taken < held && !this.hasEvicted) || (taken > held && !this.hasGhosts && !sleepers)) {
      fail(`holds ${held} permits, but Redis counts ${taken}`);
    }
  }

  /** All that was done so far is in Redis, or lost for good. */
  closeAudit() {
    const tick = ++this.tick;
    this.isTroubled = this.hasLostData = this.hasRestartedEmpty = false;
    for (const account of this.accounts) {
      for (const loss of account.losses) loss.to = Math.min(loss.to, tick);
      for (const lift of account.lifts) lift.auditedAt ??= tick;
      if (this.lagSince === undefined) for (const charge of account.charges) charge.moved = 0;
    }
  }
}
