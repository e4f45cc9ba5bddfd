import { amountOf } from '../quotas.js';

const sum = (list, value) => list.reduce((total, each) => total + value(each), 0);

/**
 * What one key has done under one policy, and so the least and the most that Redis may hold of it.
 * Times named `tick` count the books' entries. The others are the apps' clock.
 */
export class Account {
  /** Each has its `amount` now, its `peak`, and the ticks of its call's `first` and `last` act. */
  charges = [];
  /** Calls that have not run. Redis may have charged them for a while all the same. */
  attempts = [];
  /** Each reason for a block: a ban by hand, or a call that found a limit spent. */
  bans = [];
  /** Resets and unblocks. One that a fault may have lost `isInDoubt`, and then lifts nothing. */
  lifts = [];
  /** Stretches of ticks whose charges Redis may have lost. */
  losses = [];
  /** What Redis may hold above or below the truth, because an app has gone. */
  slack = 0;
  /** What a failover may have lost of calls that never ran, whose refunds then come off other usage. */
  shortfall = 0;
  /** For each app, what it saw to be left of each limit, less what it has admitted since. */
  seenLeft = new Map();

  constructor(policy, key) {
    Object.assign(this, { policy, key, name: `${policy.name}/${key}` });
  }

  /** What was used since the last reset that is sure to have reached Redis. */
  get most() {
    const wiped = sum(this.lifts, (lift) => (lift.isInDoubt ? lift.wiped : 0));
    return sum(this.charges, ({ amount }) => amount) + wiped + this.slack;
  }

  /** What no fault can have lost. The refund of a lost charge may come off the others. */
  get least() {
    const kept = (charge) => (this.mayBeLost(charge) ? -charge.refunded : charge.amount);
    return sum(this.charges, kept) - this.slack - this.shortfall;
  }

  mayBeLost({ first, last }) {
    return this.losses.some(({ from, to }) => first <= to && last >= from);
  }

  /** The latest time until which anything gives cause for a block. */
  get mayBeBlockedUntil() {
    const isLifted = (ban) => this.lifts.some((lift) => lift.tick > ban.tick && !lift.isInDoubt);
    return Math.max(0, ...this.bans.filter((ban) => !isLifted(ban)).map(({ until }) => until));
  }

  /** The bans by hand that nothing can have lost or lifted. */
  get sureBans() {
    const mayBeLifted = (ban) => this.lifts.some((lift) => (lift.auditedAt ?? Infinity) > ban.tick);
    return this.bans.filter(
      (ban) => ban.app && !mayBeLifted(ban) && !this.mayBeLost({ first: ban.tick, last: ban.tick }),
    );
  }

  /** Whether a call may find a window or bucket too full, if nothing had ever come back. */
  mayRefuse(call, cost, isMemoryBack) {
    const isSure = (lift) => lift.isReset && lift.auditedAt && !lift.isInDoubt && !isMemoryBack;
    const since = this.lifts.findLast(isSure)?.tick ?? 0;
    const others = [...this.charges, ...this.attempts].filter(
      (each) => each.last > since && each.call !== call,
    );
    return this.policy.limits.some((limit) => {
      const used = sum([...others, { peak: cost }], ({ peak }) => amountOf(limit, peak));
      // A leaky bucket refuses a call that won't wait as soon as any turn is booked.
      if (limit.algorithm === 'leakyBucket') return others.length > 0;
      return limit.algorithm !== 'concurrency' && used > Math.min(...limit.sizes);
    });
  }

  /** The permits that the running calls of some apps hold. */
  permitsOf(limit, isCounted) {
    const held = this.charges.filter(
      ({ call, app }) => call?.state === 'running' && isCounted(app),
    );
    return sum(held, ({ cost }) => amountOf(limit, cost));
  }

  /** What one app has admitted of a limit, and not given back. */
  admittedBy(app, limit) {
    const own = this.charges.filter((each) => each.call && each.app === app);
    return sum(own, ({ amount, cost }) => (amount < cost ? 0 : amountOf(limit, cost)));
  }
}
