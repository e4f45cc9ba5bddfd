import type { LimitSet } from '../../limits/limit-set.js';
import type { Limit } from '../../limits/limit.js';
import { scaleCount, withCounts } from '../../limits/resize.js';
import { ownCopy, Recent } from '../../options/recent.js';
import type { Clock } from '../clock.js';
import { KnownKey } from '../policy/identity.js';
import { hintOf, isAlias, keyIdOf } from '../policy/key-id.js';
import type { Owner, Scope } from '../store.js';
import type { Change } from './override.js';

/** What overrides read and change of a call's demand. */
export interface Overridable extends Owner {
  readonly limits: LimitSet;
  readonly shadow: boolean;
  /** Under an override: what those two would else be, and when the first of its overrides ends. */
  readonly usual: Usual | undefined;
}

interface Usual extends Pick<Overridable, 'limits' | 'shadow'> {
  readonly overrideEndsAt: number;
}

/** Overrides with equal counts share one. */
interface Sizes extends Pick<Change, 'counts' | 'scale'> {
  /** What they have made of each set. */
  readonly resized: WeakMap<LimitSet, LimitSet>;
}

/** One flat record, as among thousands each object that a call has to read is a cache miss. */
interface Entry {
  readonly sizes: Sizes;
  readonly shadow: boolean | undefined;
  readonly endsAt: number;
  readonly id: string;
  readonly kind: Scope['kind'];
  /** The key itself, once this process has met it. Until then, it may be an alias. */
  key: string;
  /** The next with the same hint. */
  next: Entry | undefined;
}

/** One policy's overrides, arranged so that a call finds its own in one step. */
export class PolicyOverrides {
  keyCount = 0;
  private forAll: Entry | undefined = undefined;
  private readonly byHint = new Map<number, Entry>();
  private readonly recentSizes = new Recent<Sizes>(100);

  constructor(private readonly clock: Clock) {}

  /** The demand as it is under the overrides of the moment, or of a later time. */
  apply<D extends Overridable>(demand: D, time?: number): D {
    if (!this.forAll && this.keyCount === 0 && !demand.usual) return demand;
    const { limits, shadow } = demand.usual ?? demand;
    return this.applyToNew({ ...demand, limits, shadow, usual: undefined }, time);
  }

  /** Likewise in place, for a demand that nothing else has seen. */
  applyToNew<D extends Overridable>(demand: D, time?: number): D {
    let all = this.forAll;
    let own = this.keyCount > 0 ? this.find(demand.scope.kind, demand.key) : undefined;
    if (!all && !own) return demand;
    time ??= this.clock.now();
    if (all && all.endsAt <= time) all = undefined;
    if (own && own.endsAt <= time) own = undefined;
    if (!all && !own) return demand;
    const { limits, shadow } = demand;
    const overrideEndsAt = Math.min(all?.endsAt ?? Infinity, own?.endsAt ?? Infinity);
    const changed: { -readonly [Field in keyof Overridable]: Overridable[Field] } = demand;
    changed.limits = resize(limits, own?.sizes, all?.sizes);
    changed.shadow = own?.shadow ?? all?.shadow ?? shadow;
    changed.usual = { limits, shadow, overrideEndsAt };
    return demand;
  }

  /** Sets or removes the override of one key, or of all. */
  set(known: KnownKey | undefined, override: (Change & { endsAt: number }) | undefined): void {
    const { kind, key } = known ?? new KnownKey('shared', '');
    const id = keyIdOf(kind, key);
    const entry = override && this.entryOf(override, id, kind, key);
    if (!known) return void (this.forAll = entry);

    const hint = hintOf(key);
    let first = entry;
    for (let other = this.byHint.get(hint), next; other; other = next) {
      next = other.next;
      if (other.id !== id) first = Object.assign(other, { next: first });
      else if (entry) entry.key = other.key;
      if (other.id === id) this.keyCount--;
    }
    if (entry) this.keyCount++;
    if (first) this.byHint.set(hint, first);
    else this.byHint.delete(hint);
  }

  /** The key itself, if it has an override and this process has met it. Else it is given back. */
  recognise(known: KnownKey): KnownKey {
    const entry = this.find(known.kind, known.key);
    return entry ? new KnownKey(entry.kind, entry.key) : known;
  }

  private entryOf(
    override: Change & { endsAt: number },
    id: string,
    kind: Scope['kind'],
    key: string,
  ): Entry {
    const { counts, scale, shadow, endsAt } = override;
    const sizes = this.recentSizes.get(JSON.stringify([counts, scale]), () => ({
      counts,
      scale,
      resized: new WeakMap(),
    }));
    return { sizes, shadow, endsAt, id, kind, key, next: undefined };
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

/** Equal results are the very same set, which stores cache on. */
function resize(usual: LimitSet, own: Sizes | undefined, all: Sizes | undefined): LimitSet {
  const sizes = own ?? all;
  if (!sizes) return usual;
  const base = own ? resize(usual, undefined, all) : usual;
  let resized = sizes.resized.get(base);
  if (!resized) {
    resized = withCounts(
      usual,
      (limit) => countOf(limit, own) ?? countOf(limit, all) ?? limit.count,
    );
    sizes.resized.set(base, resized);
  }
  return resized;
}

function countOf({ name, count }: Limit, { counts, scale }: Change = {}): number | undefined {
  if (counts && Object.hasOwn(counts, name)) return counts[name];
  return scale === undefined ? undefined : scaleCount(count, scale);
}
