// Applies one policy's overrides to a call's demand. An override is for all keys or for one, and a key's
// own wins. The demand gets resized limits, and keeps those that it had as its `base`, for when the
// override ends.
//
// Other processes tell of a key only by its id, a digest that is too slow to compute for each
// call. So entries are filed under a cheap 24-bit hint of the key, and the digest is computed only
// when a hint matches. An entry outlives its override, as a bucket still has to refill at the rates it had.

import type { LimitSet } from '../../limits/limit-set.js';
import type { Limit } from '../../limits/limit.js';
import { scaleCount, withCounts } from '../../limits/resize.js';
import { ownCopy, Recent } from '../../options/recent.js';
import type { Clock } from '../clock.js';
import { KnownKey, storedKey, type Identity } from '../policy/identity.js';
import { hintOf, isAlias, keyIdOf } from '../policy/key-id.js';
import type { Owner, Scope } from '../store.js';
import { refillMsOf, withRates, type Period } from './bucket-rates.js';
import type { Adjustment } from './override.js';

/** Buckets need the times of overrides that have ended. Beyond so many, they count the base rate. */
const MAX_ENDED = 1000;
const MAX_EARLIER = 3;

/** What overrides read and change of a call's demand. */
export interface Overridable extends Owner {
  readonly limits: LimitSet;
  readonly shadow: boolean;
  /** Set under an override: `limits` and `shadow` without it, and when the first override ends. */
  readonly base: Base | undefined;
}

interface Base extends Pick<Overridable, 'limits' | 'shadow'> {
  readonly overrideEndsAt: number;
}

/** The counts that an override gives. Overrides with equal counts share one of these. */
interface Sizes extends Pick<Adjustment, 'counts' | 'scale'> {
  /** A cache from a set of limits to the same set at the override's counts. */
  readonly resized: WeakMap<LimitSet, LimitSet>;
}

interface SizedPeriod extends Period {
  readonly sizes: Sizes;
}

interface Rated {
  readonly all: Entry | undefined;
  readonly limits: LimitSet;
  /** After this time, no bucket is still refilling what it lost under the overrides. */
  readonly neededUntil: number;
}

/** An override. The record is flat, as among thousands each further object to read is a cache miss. */
interface Entry extends SizedPeriod {
  readonly shadow: boolean | undefined;
  /** The overrides of its key that came before it, oldest first. */
  readonly earlier: readonly SizedPeriod[];
  /** A cache from a set of limits to the same set with its buckets' past rates, under this override and the one for all keys. */
  rated: WeakMap<LimitSet, Rated> | undefined;
  readonly id: string;
  readonly kind: Scope['kind'];
  /** The key itself, once this process has met it. Until then, it may be an alias. */
  key: string;
  /** The next with the same hint. */
  next: Entry | undefined;
}

export class PolicyOverrides {
  keyCount = 0;
  private forAll: Entry | undefined = undefined;
  private readonly byHint = new Map<number, Entry>();
  /** The entries of keys whose override has ended, oldest first. */
  private readonly ended = new Set<Entry>();
  private readonly recentSizes = new Recent<Sizes>(100);

  constructor(private readonly clock: Clock) {}

  /** The demand as it is under the overrides of the moment, or of a later time. */
  apply<D extends Overridable>(demand: D, time?: number): D {
    if (!this.forAll && this.byHint.size === 0 && !demand.base) return demand;
    const { limits, shadow } = demand.base ?? demand;
    const base = limits.withoutRates ?? limits;
    return this.applyToNew({ ...demand, limits: base, shadow, base: undefined }, time);
  }

  /** Like `apply`, but changes the demand in place. Only for a demand that nothing else has seen. */
  applyToNew<D extends Overridable>(demand: D, time?: number): D {
    const { forAll } = this;
    const ofKey = this.byHint.size > 0 ? this.find(demand.scope.kind, demand.key) : undefined;
    if (!forAll && !ofKey) return demand;
    time ??= this.clock.now();
    const all = forAll && forAll.endsAt > time ? forAll : undefined;
    const own = ofKey && ofKey.endsAt > time ? ofKey : undefined;
    const { limits, shadow } = demand;
    const changed: { -readonly [Field in keyof Overridable]: Overridable[Field] } = demand;
    changed.limits = resize(limits, own?.sizes, all?.sizes);
    if (limits.hasBuckets) {
      changed.limits = withRateHistory(limits, changed.limits, ofKey, forAll, time);
    }
    if (!all && !own) return demand;
    const overrideEndsAt = Math.min(all?.endsAt ?? Infinity, own?.endsAt ?? Infinity);
    changed.shadow = own?.shadow ?? all?.shadow ?? shadow;
    changed.base = { limits, shadow, overrideEndsAt };
    return demand;
  }

  /** What the overrides of the moment say of `shadow`, for a call that has failed before it had a demand. */
  shadowOf(identity: Identity | undefined): boolean | undefined {
    const entries = [identity && this.find(identity.kind, storedKey(identity)), this.forAll];
    return entries.find((it) => it?.shadow !== undefined && it.endsAt > this.clock.now())?.shadow;
  }

  /** Sets or ends the override of one key, or of all. */
  set(known: KnownKey | undefined, override: (Adjustment & { endsAt: number }) | undefined): void {
    const { kind, key } = known ?? new KnownKey('shared', '');
    const now = this.clock.now();
    const before = known ? this.find(kind, key) : this.forAll;
    const last = before && { ...before, endsAt: Math.min(before.endsAt, now), rated: undefined };
    const entry = override ? this.entryOf(override, kind, key, last) : last;
    if (!known) return void (this.forAll = entry);

    if (before) this.remove(before);
    if (!entry) return;
    entry.next = this.byHint.get(hintOf(key));
    this.byHint.set(hintOf(key), entry);
    if (override) this.keyCount++;
    else this.ended.add(entry);
    for (const oldest of this.ended) {
      if (this.ended.size <= MAX_ENDED) break;
      this.remove(oldest);
    }
  }

  /** The key itself, if it has an override and this process has met it. Else it is given back. */
  recognise(known: KnownKey): KnownKey {
    const entry = this.find(known.kind, known.key);
    return entry ? new KnownKey(entry.kind, entry.key) : known;
  }

  private remove(entry: Entry): void {
    if (!this.ended.delete(entry)) this.keyCount--;
    const hint = hintOf(entry.key);
    let other = this.byHint.get(hint)!;
    if (other === entry) {
      return void (entry.next ? this.byHint.set(hint, entry.next) : this.byHint.delete(hint));
    }
    while (other.next !== entry) other = other.next!;
    other.next = entry.next;
  }

  private entryOf(
    override: Adjustment & { endsAt: number },
    kind: Scope['kind'],
    key: string,
    last: Entry | undefined,
  ): Entry {
    const { counts, scale, shadow, endsAt } = override;
    const sizes = this.recentSizes.get(JSON.stringify([counts, scale]), () => ({
      counts,
      scale,
      resized: new WeakMap(),
    }));
    const now = this.clock.now();
    // The store's map tells of an override again after a reconnect.
    const goesOn = last?.sizes === sizes && last.endsAt === now;
    const earlier = !last ? [] : goesOn ? last.earlier : periodsOf(last).slice(-MAX_EARLIER);
    return {
      sizes,
      shadow,
      startsAt: goesOn ? last.startsAt : now,
      endsAt,
      earlier,
      rated: undefined,
      id: keyIdOf(kind, key),
      kind,
      key: last?.key ?? key,
      next: undefined,
    };
  }

  private find(kind: Scope['kind'], key: string): Entry | undefined {
    const first = this.byHint.get(hintOf(key));
    if (!first) return undefined;
    let entry: Entry | undefined = first;
    while (entry && (entry.key !== key || entry.kind !== kind)) entry = entry.next;
    if (entry) return entry;

    const id = keyIdOf(kind, key);
    for (entry = first; entry && entry.id !== id;) entry = entry.next;
    if (entry && !isAlias(key)) entry.key = ownCopy(key);
    return entry;
  }
}

/** Copies, as an entry would keep all that came before it alive. */
function periodsOf(entry: Entry | undefined): SizedPeriod[] {
  if (!entry) return [];
  const { sizes, startsAt, endsAt, earlier } = entry;
  return [...earlier, { sizes, startsAt, endsAt }];
}

/** The `present` limits, with the rates that their buckets have had and will have. */
function withRateHistory(
  base: LimitSet,
  present: LimitSet,
  own: Entry | undefined,
  all: Entry | undefined,
  time: number,
): LimitSet {
  const cache = ((own ?? all!).rated ??= new WeakMap<LimitSet, Rated>());
  let known = cache.get(present);
  if (!known || known.all !== all) {
    const periods = [periodsOf(own), periodsOf(all)];
    const sizesAt = (at: number) =>
      periods.map((some) => some.find((it) => it.startsAt <= at && at < it.endsAt)?.sizes);
    const limitsAt = (at: number) => resize(base, ...(sizesAt(at) as [Sizes?, Sizes?]));
    const endsAt = Math.max(own?.endsAt ?? -Infinity, all?.endsAt ?? -Infinity);
    const sets = periods.flat().map(({ sizes }) => resize(base, sizes));
    const limits = withRates(present, periods.flat(), sets, limitsAt);
    cache.set(present, (known = { all, limits, neededUntil: endsAt + refillMsOf(base, sets) }));
  }
  return time > known.neededUntil ? present : known.limits;
}

/** Equal results are the very same set, which stores cache on. */
function resize(base: LimitSet, own?: Sizes, all?: Sizes): LimitSet {
  const sizes = own ?? all;
  if (!sizes) return base;
  const underAll = own ? resize(base, undefined, all) : base;
  let resized = sizes.resized.get(underAll);
  if (!resized) {
    resized = withCounts(
      base,
      (limit) => countOf(limit, own) ?? countOf(limit, all) ?? limit.count,
    );
    sizes.resized.set(underAll, resized);
  }
  return resized;
}

function countOf({ name, count }: Limit, { counts, scale }: Adjustment = {}): number | undefined {
  if (counts && Object.hasOwn(counts, name)) return counts[name];
  return scale === undefined ? undefined : scaleCount(count, scale);
}
