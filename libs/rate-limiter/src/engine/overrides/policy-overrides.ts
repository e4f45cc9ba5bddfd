import type { LimitSet } from '../../limits/limit-set.js';
import type { Limit } from '../../limits/limit.js';
import { scaleCount, withCounts } from '../../limits/resize.js';
import { ownCopy, Recent } from '../../options/recent.js';
import type { Clock } from '../clock.js';
import { KnownKey } from '../policy/identity.js';
import { hintOf, isAlias, keyIdOf } from '../policy/key-id.js';
import type { Owner } from '../store.js';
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

interface Entry extends Change {
  readonly endsAt: number;
  /** What it has made of each set. Overrides with equal counts share this. */
  readonly resized: WeakMap<LimitSet, LimitSet>;
}

interface KeyEntry extends Entry {
  readonly id: string;
  /** The key itself, once this process has met it. Until then, it may be an alias. */
  known: KnownKey;
}

/** One policy's overrides, arranged so that their number makes no difference to a call. */
export class PolicyOverrides {
  keyCount = 0;
  private forAll: Entry | undefined = undefined;
  private readonly byHint = new Map<number, KeyEntry[]>();
  private readonly caches = new Recent<Entry['resized']>(100);

  constructor(private readonly clock: Clock) {}

  /** The demand as it is under the overrides of the moment, or of a later time. */
  apply<D extends Overridable>(demand: D, time?: number): D {
    let all = this.forAll;
    let own = this.byHint.size > 0 ? this.find(demand.scope.kind, demand.key) : undefined;
    if (!all && !own && !demand.usual) return demand;
    time ??= this.clock.now();
    if (all && all.endsAt <= time) all = undefined;
    if (own && own.endsAt <= time) own = undefined;
    const { limits, shadow } = demand.usual ?? demand;
    const overrideEndsAt = Math.min(all?.endsAt ?? Infinity, own?.endsAt ?? Infinity);
    return {
      ...demand,
      limits: resize(limits, own, all),
      shadow: own?.shadow ?? all?.shadow ?? shadow,
      usual: all || own ? { limits, shadow, overrideEndsAt } : undefined,
    };
  }

  /** Sets or removes the override of one key, or of all. */
  set(known: KnownKey | undefined, override: (Change & { endsAt: number }) | undefined): void {
    const entry = override && {
      ...override,
      resized: this.caches.get(
        JSON.stringify([override.counts, override.scale]),
        () => new WeakMap(),
      ),
    };
    if (!known) return void (this.forAll = entry);
    const id = keyIdOf(known.kind, known.key);
    const hint = hintOf(known.key);
    const before = this.byHint.get(hint) ?? [];
    const entries = before.filter((each) => each.id !== id);
    if (entry) {
      entries.push({ ...entry, id, known: before.find((it) => it.id === id)?.known ?? known });
    }
    this.keyCount += entries.length - before.length;
    if (entries.length > 0) this.byHint.set(hint, entries);
    else this.byHint.delete(hint);
  }

  /** The key itself, if it has an override and this process has met it. Else it is given back. */
  recognise(key: KnownKey): KnownKey {
    return this.find(key.kind, key.key)?.known ?? key;
  }

  private find(kind: KnownKey['kind'], key: string): KeyEntry | undefined {
    const entries = this.byHint.get(hintOf(key));
    if (!entries) return undefined;
    for (const entry of entries) {
      if (entry.known.key === key && entry.known.kind === kind) return entry;
    }
    const id = keyIdOf(kind, key);
    const entry = entries.find((each) => each.id === id);
    if (entry && !isAlias(key)) entry.known = new KnownKey(kind, ownCopy(key));
    return entry;
  }
}

/** Equal results are the very same set, which stores cache on. */
function resize(usual: LimitSet, own: Entry | undefined, all: Entry | undefined): LimitSet {
  const entry = own ?? all;
  if (!entry) return usual;
  const base = own ? resize(usual, undefined, all) : usual;
  let resized = entry.resized.get(base);
  if (!resized) {
    resized = withCounts(
      usual,
      (limit) => countOf(limit, own) ?? countOf(limit, all) ?? limit.count,
    );
    entry.resized.set(base, resized);
  }
  return resized;
}

function countOf({ name, count }: Limit, { counts, scale }: Change = {}): number | undefined {
  if (counts && Object.hasOwn(counts, name)) return counts[name];
  return scale === undefined ? undefined : scaleCount(count, scale);
}
