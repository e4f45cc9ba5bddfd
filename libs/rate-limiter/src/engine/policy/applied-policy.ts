// Turns a policy and a call into a `Demand`: who is counted, against which limits, and at what cost. One
// policy is applied in several places, such as two handlers and the middleware, and each place may give
// it another cost or other limits. So each has an `AppliedPolicy` of its own, made at start-up.
//
// The policy's functions run in a fixed order: `skip`, `key`, `shadow`, `cost`, `limits`, `blockFor`, and
// the queue's. Any of them may return a promise. `ask` is a generator that yields each result, so that the
// call waits only for a result that really is one. A policy with no function at all skips that, by `fixed`.

import type { Calendars } from '../../limits/calendar.js';
import { calendarsOf } from '../../limits/compile-limits.js';
import type { LimitSetCache } from '../../limits/limit-set-cache.js';
import type { LimitSet } from '../../limits/limit-set.js';
import { parseDuration } from '../../options/duration.js';
import { keepingRecent } from '../../options/recent.js';
import { readFlag, SettingError, within } from '../../options/setting.js';
import type { Clock } from '../clock.js';
import { andThen, inSequence, type MaybePromise } from '../maybe-promise.js';
import type { Overridable, PolicyOverrides } from '../overrides/policy-overrides.js';
import type { Reporter } from '../report/reporter.js';
import { HOST, PolicyContext, WORK_TIMER, type RateLimitRequest, type Subject } from './context.js';
import { CostReader, higherCost, type Cost } from './cost.js';
import { EVERYONE, identify, keyText, storedKey, type Identity, type Scopes } from './identity.js';
import { defaultUserId } from './keys.js';
import { readLabel } from './label.js';
import { isKeyedBy, isRanked, type ContextFunction, type Policy, type Price } from './policy.js';
import { readGroup, readPriority } from './queue-position.js';
import type { WorkTimer } from './latency-controller.js';

/** Some of a handler's methods and paths. */
export interface RouteMatcher {
  readonly paths: readonly string[];
  includes(request: RateLimitRequest): boolean;
}

/** The parts of a demand that only a policy's functions can give. */
interface Extras {
  /** From `queue.priority` and `queue.fairBy`. */
  readonly priority: number;
  readonly group: string;
  /** Set if `adaptive` wants to know how long the call's work takes. */
  readonly workTimer: WorkTimer | undefined;
}

const NO_EXTRAS: Extras = { priority: 0, group: '', workTimer: undefined };

/** What a policy comes to for one call: who is counted, against what, and at what cost. */
export interface Demand extends Overridable, Extras {
  readonly policy: Policy;
  readonly applied: AppliedPolicy;
  readonly identity: Identity;
  readonly calendars: Calendars | undefined;
  readonly cost: Cost;
  /** What the cost takes from each limit. */
  readonly amounts: readonly number[];
  /** 0 if a rejection starts no block. */
  readonly blockMs: number;
  /** The call's own limits, or what a `limits` function returned. */
  readonly definitions: unknown;
}

/** What all uses of one policy share. */
export interface PolicyHome {
  readonly policy: Policy;
  readonly sets: LimitSetCache;
  readonly overrides: PolicyOverrides;
  readonly clock: Clock;
  readonly reporter: Reporter;
}

/** How one handler, the middleware or a limiter uses a policy. */
export interface Application {
  readonly scopes: Scopes;
  /** The handler, if it has a count of its own. */
  readonly handler?: string | undefined;
  /** How quotas name the handler: by method and path, such as `GET /reports`, or else by its name. */
  readonly route?: string | undefined;
  readonly beforeAuth: boolean;
  // A `key`, `price`, `limits` or `blockMs` that is given here replaces the policy's.
  readonly key?: Policy['key'] | undefined;
  readonly price?: Price | undefined;
  readonly limits?: Policy['limits'] | undefined;
  readonly blockMs?: Policy['blockMs'] | undefined;
  /** Whether the handler shares the policy's own count, even if it has limits of its own. */
  readonly sharesCount?: boolean | undefined;
  /** For the middleware: whether a handler with limits of its own may yet take the charge back. */
  readonly mayBeWithdrawn?: boolean;
  /** Set if rules apply the policy to just some of the handler's requests. */
  readonly only?: readonly RouteMatcher[] | undefined;
}

/** A policy has found nobody to count a call for. */
export class MissingKeyError extends SettingError {
  readonly policy: string;

  constructor({ name, place }: Policy) {
    super(
      `${place}: this call has neither a key nor a client address. Give the policy a key that ` +
        'every call has, or set "trustedProxies" if a proxy connects by a Unix socket.',
    );
    this.policy = name;
  }
}

const readBlockTime = keepingRecent(parseDuration);

type Steps = Generator<unknown, Demand | undefined, unknown>;

export class AppliedPolicy {
  readonly policy: Policy;
  readonly overrides: PolicyOverrides;
  readonly scopes: Scopes;
  readonly handler: string | undefined;
  readonly route: string | undefined;
  readonly beforeAuth: boolean;
  readonly key: Policy['key'];
  readonly limits: Policy['limits'];
  readonly cost: Price['cost'];
  readonly costs: CostReader;
  /** Whether the cost is an estimate, which is pending until it is settled. */
  readonly reserves: boolean;
  readonly mayBeWithdrawn: boolean;
  /** Whether a decorator has given a `cost` or `reserve`, which the middleware's charge may fall short of. */
  readonly statesCost: boolean;
  readonly only: readonly RouteMatcher[] | undefined;
  private readonly blockMs: Policy['blockMs'];
  private readonly host: { clock: Clock; place: string };
  /** Set if no function of the user's has a say in a call. */
  private readonly fixed: { limits: LimitSet; cost: Cost; blockMs: number } | undefined;

  constructor(
    private readonly home: PolicyHome,
    {
      scopes,
      handler,
      route,
      beforeAuth,
      price,
      only,
      mayBeWithdrawn = false,
      key = home.policy.key,
      limits = home.policy.limits,
      blockMs = home.policy.blockMs,
    }: Application,
  ) {
    const policy = (this.policy = home.policy);
    this.key = key;
    this.limits = limits;
    this.blockMs = blockMs;
    this.host = { clock: home.clock, place: `${policy.place}: limits` };
    this.overrides = home.overrides;
    this.scopes = scopes;
    this.handler = handler;
    this.route = handler && route;
    this.beforeAuth = beforeAuth;
    this.only = only;
    this.statesCost = price !== undefined;
    const { cost, isEstimate } = price ?? policy.price;
    this.reserves = isEstimate || policy.price.isEstimate;
    this.mayBeWithdrawn = mayBeWithdrawn;
    policy.hasPendingCharges ||= this.reserves || mayBeWithdrawn;
    this.costs = new CostReader(
      `${policy.place}: ${isEstimate ? 'reserve' : 'cost'}`,
      home.reporter,
    );
    this.cost = typeof cost === 'function' ? cost : this.costs.read(cost);
    if (typeof limits === 'function' || typeof this.cost === 'function') return;
    // A unit that the cost lacks stops the start-up.
    this.costs.amountsOf(limits, this.cost);
    const asksForKey = typeof key === 'function' || (key.by === 'user' && key.getId !== undefined);
    const asksMore = policy.skip || policy.shadow || (policy.queue && isRanked(policy.queue));
    if (!asksForKey && !asksMore && typeof blockMs === 'number') {
      this.fixed = { limits, cost: this.cost, blockMs };
    }
  }

  /** Whether a handler has limits of its own. */
  get hasOwnLimits(): boolean {
    return this.limits !== this.policy.limits;
  }

  /** For a handler that meets the policy twice at different costs: one use, at the higher for each call. */
  orDearer(other: AppliedPolicy): AppliedPolicy {
    if (other.cost === this.cost) return this;
    const { scopes, handler, route, beforeAuth, key, limits, blockMs } = this;
    const cost: ContextFunction = async (context) => {
      const of = async ({ cost: given, costs }: AppliedPolicy) =>
        typeof given === 'function' ? costs.read(await (given as ContextFunction)(context)) : given;
      return higherCost(await of(this), await of(other));
    };
    const price = { cost, isEstimate: this.reserves || other.reserves };
    return new AppliedPolicy(this.home, {
      scopes,
      handler,
      route,
      beforeAuth,
      key,
      limits,
      blockMs,
      price,
    });
  }

  /** Whether the limits include a concurrency limit, or come from a function that could give one. */
  get mayTakePermits(): boolean {
    return typeof this.limits === 'function' || this.limits.holdsPermits;
  }

  /** Undefined if the call is not counted. A limiter's call brings its `identity`, and perhaps a cost. */
  demandOf(subject: Subject, identity?: Identity, cost?: Cost): MaybePromise<Demand | undefined> {
    if (subject.isExempt) return undefined;
    const { fixed } = this;
    if (!fixed || subject.limits != null) return inSequence(this.ask(subject, identity, cost));
    try {
      identity ??= this.identify(subject, this.keyOf(subject));
      cost ??= fixed.cost;
      return this.demand(identity, fixed.limits, cost, undefined, false, fixed.blockMs);
    } catch (error) {
      return this.fail(error, false, identity);
    }
  }

  /** A demand that the middleware has made, at the cost that applies here. */
  reprice(paid: Demand, subject: Subject): MaybePromise<Demand | undefined> {
    return inSequence(this.askCost(paid, subject));
  }

  /** The demand of a call that is still waiting, with the limits that it would be given now. */
  withLimitsAgain(demand: Demand, subject: Subject): MaybePromise<Demand> {
    const { identity, cost, blockMs } = demand;
    const { shadow } = demand.base ?? demand;
    return andThen(this.definitionsFor(subject, this.contextFor(subject, identity)), (known) =>
      this.demand(identity, this.limitsFrom(known, cost), cost, known, shadow, blockMs, demand),
    );
  }

  /** A key's limits alone, with no `skip` and no cost. */
  async demandToPeek(subject: Subject, identity: Identity): Promise<Demand> {
    const definitions = await this.definitionsFor(subject, this.contextFor(subject, identity));
    return this.demand(
      identity,
      this.limitsFrom(definitions, 1),
      0,
      definitions,
      this.policy.shadow === true,
      0,
    );
  }

  /** What the policy's `label` says of a call. A label that throws is logged, and harms no call. */
  labelOf({ identity }: Demand, subject: Subject): string | undefined {
    const { label, place } = this.policy;
    try {
      return label && readLabel(label(this.contextFor(subject, identity)));
    } catch (error) {
      this.home.reporter.problem(`${place} has a label that failed`, error);
      return undefined;
    }
  }

  /** What the policy's functions see of a call. */
  contextFor(subject: Subject, identity?: Identity): PolicyContext {
    const context = new PolicyContext(subject, this.policy.name, this.beforeAuth);
    if (identity) context.key = keyText(identity);
    return context;
  }

  private *ask(subject: Subject, identity?: Identity, cost?: Cost): Steps {
    const context = this.contextFor(subject, identity);
    let isAsked = false;
    let shadow = false;
    try {
      if (this.policy.skip && (yield this.policy.skip(context))) return undefined;
      identity ??= this.identify(subject, yield this.keyOf(context));
      context.key = keyText(identity);
      isAsked = true;
      shadow = this.readShadow(yield answerOf(this.policy.shadow, context));
      cost ??= this.costs.read(yield answerOf(this.cost, context));
      const definitions = yield this.definitionsFor(subject, context);
      const limits = this.limitsFrom(definitions, cost);
      const blockMs = this.readBlockMs(yield answerOf(this.blockMs, context));
      const { priority, fairBy } = this.policy.queue ?? {};
      const rank = priority
        ? this.readQueueOption('priority', readPriority, yield priority(context))
        : 0;
      const read = (value: unknown) => readGroup(value, subject);
      const group = fairBy ? this.readQueueOption('fairBy', read, yield fairBy(context)) : '';
      const extras = { priority: rank, group, workTimer: context[WORK_TIMER] };
      return this.demand(identity, limits, cost, definitions, shadow, blockMs, extras);
    } catch (error) {
      // The `shadow` function may throw as well, so it is asked only if no override decides.
      if (!isAsked && this.overrides.shadowOf(identity) === undefined) {
        shadow = this.readShadow(yield answerOf(this.policy.shadow, context));
      }
      return this.fail(error, shadow, identity);
    }
  }

  private *askCost(paid: Demand, subject: Subject): Steps {
    try {
      const cost = this.costs.read(
        yield answerOf(this.cost, this.contextFor(subject, paid.identity)),
      );
      const limits = this.limitsFrom(paid.definitions, cost);
      const amounts = this.costs.amountsOf(limits, cost);
      const { shadow } = paid.base ?? paid;
      const demand = { ...paid, applied: this, cost, limits, amounts, shadow, base: undefined };
      return this.overrides.applyToNew<Demand>(demand);
    } catch (error) {
      return this.fail(error, (paid.base ?? paid).shadow, paid.identity);
    }
  }

  /** In shadow, even a mistake harms no call. `shadow` is the policy's own, which an override may turn on or off. */
  private fail(error: unknown, shadow: boolean, identity: Identity | undefined): undefined {
    if (!(this.overrides.shadowOf(identity) ?? shadow)) throw error;
    this.home.reporter.problem(`${this.policy.place} failed in shadow`, error);
  }

  private readShadow(answer: unknown): boolean {
    if (typeof answer !== 'string' || answer === '') return Boolean(answer);
    return within(`${this.policy.place}: shadow`, () => readFlag(answer));
  }

  private readQueueOption<T>(name: string, read: (value: unknown) => T, answer: unknown): T {
    return within(`${this.policy.place}: queue: ${name}`, () => read(answer));
  }

  private readBlockMs(answer: unknown): number {
    if (typeof this.blockMs === 'number') return this.blockMs;
    if (answer == null || answer === false || answer === 0) return 0;
    return within(`${this.policy.place}: blockFor`, () =>
      typeof answer === 'string' ? readBlockTime(answer) : parseDuration(answer),
    );
  }

  private demand(
    identity: Identity,
    limits: LimitSet,
    cost: Cost,
    definitions: unknown,
    shadow: boolean,
    blockMs: number,
    { priority, group, workTimer } = NO_EXTRAS,
  ): Demand {
    const scope = this.scopes[identity.kind];
    const { policy } = this;
    const key = storedKey(identity);
    const amounts = this.costs.amountsOf(limits, cost);
    const calendars = limits.calendars && this.calendarsFrom(definitions, limits);
    return this.overrides.applyToNew({
      policy,
      applied: this,
      scope,
      key,
      identity,
      limits,
      calendars,
      cost,
      amounts,
      shadow,
      blockMs,
      definitions,
      priority,
      group,
      workTimer,
      base: undefined,
    });
  }

  private calendarsFrom(definitions: unknown, limits: LimitSet): Calendars | undefined {
    if (definitions === undefined) return limits.calendars;
    return within(this.host.place, () => calendarsOf(limits.all, definitions));
  }

  private keyOf(call: Subject | PolicyContext): unknown {
    const { key } = this;
    const { place } = this.policy;
    if (typeof key === 'function') return key(call as PolicyContext);
    if (key.by !== 'user') return undefined;
    const { user } = call;
    if (user == null || user === false) return undefined;
    if (key.getId) return key.getId(user);
    const id = defaultUserId(user);
    if (id == null) {
      this.home.reporter.advise(
        `${place} met a user with no sub, id, userId, _id or uid, and counted the address ` +
          'instead. Say where the id is: byUser((user: User) => user.name).',
      );
    }
    return id;
  }

  private identify(subject: Subject, value: unknown): Identity {
    if (isKeyedBy(this, 'shared')) return EVERYONE;
    const identity = within(this.policy.place, () => identify(value, subject));
    if (identity) return identity;
    throw new MissingKeyError(this.policy);
  }

  private definitionsFor(subject: Subject, context: PolicyContext): unknown {
    if (subject.limits != null) return subject.limits;
    const { limits } = this;
    if (typeof limits !== 'function') return undefined;
    context[HOST] = this.host;
    return limits(context);
  }

  private limitsFrom(definitions: unknown, cost: Cost): LimitSet {
    const { limits } = this;
    if (typeof limits !== 'function' && definitions === undefined) return limits;
    const amountOf = (unit: string | undefined) => this.costs.amountOf(cost, unit);
    return within(this.host.place, () => this.home.sets.get(definitions, amountOf));
  }
}

/** A setting's value, or what its function says of a call. */
function answerOf(setting: unknown, context: PolicyContext): unknown {
  return typeof setting === 'function' ? (setting as ContextFunction)(context) : setting;
}
