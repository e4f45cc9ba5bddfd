// The default store. From the outside in:
//
// - The `KeySpace` bounds the number of counts, and has a `ScopeCounts` for each policy and kind of key.
// - A `ScopeCounts` decides one claim. Its `Rows` hold each key's windows and buckets, packed into `Shard`s.
//   Beside the rows are what only some keys have: `Permits`, `Blocks`, `PendingCharges` and `QueuePositions`.
// - The arithmetic is in `limits/algorithms/`, and works on a row's cells in place.
import { ReplicatedMap, ReplicatedMaps, type MapOptions } from '../../engine/replicated-map.js';
import { systemClock, type Clock } from '../../engine/clock.js';
import type {
  Adjusted,
  Alerted,
  Answer,
  Claim,
  Owner,
  RateLimitStore,
  Stay,
} from '../../engine/store.js';
import type { Count } from '../../limits/rate.js';
import { asGiven, readCount, readFields, within, type Readers } from '../../options/setting.js';
import { cooldownFor, refusalOf } from '../refusals.js';
import { Blocks } from './blocks.js';
import { decidePlain } from './decide-plain.js';
import { KeySpace } from './key-space.js';
import { endPending } from './pending.js';
import type { Receipt } from './receipt.js';

/** Options of `MemoryStore`. */
export interface MemoryStoreOptions {
  /** The most counts kept, one for each client and limit. Default 1,000,000. */
  maxKeys?: Count;
  /** For tests: a `ManualClock`. */
  clock?: Clock;
}

const READERS = {
  maxKeys: (value: unknown) => readCount(value, 1, 100_000_000),
  clock: asGiven,
} satisfies Readers<MemoryStoreOptions>;

/** Counts in this process's memory. Every answer is synchronous. */
export class MemoryStore implements RateLimitStore {
  readonly clock: Clock;
  /** @internal */
  readonly space: KeySpace;
  private readonly maps = new ReplicatedMaps(
    (options) => new ReplicatedMap<unknown>(this.clock, options),
  );
  private apps = 0;

  constructor(options: MemoryStoreOptions = {}) {
    const { maxKeys } = within('MemoryStore', () => readFields(options, READERS));
    this.clock = options.clock ?? systemClock;
    this.space = new KeySpace(this.clock, maxKeys ?? 1_000_000);
  }

  /** How many counts are kept now. */
  get size(): number {
    return this.space.size;
  }

  /** Forgets every count, block and override. */
  clear(): void {
    this.space.clear();
    for (const map of this.maps.all) map.clear();
  }

  /** @internal */
  replicatedMap<T>(options: MapOptions): ReplicatedMap<T> {
    return this.maps.get(options);
  }

  open(): void {
    this.apps++;
    if (this.size > 0) this.space.sweepSoonAfter(0);
  }

  /** Keeps the counts, but leaves no timer behind the last app. */
  close(): void {
    this.apps = Math.max(0, this.apps - 1);
    if (this.apps === 0) this.space.stopSweeping();
  }

  acquire(claims: readonly Claim[]): Answer[] {
    const now = this.clock.now();
    const claim = claims.length === 1 && claims[0];
    const answer = claim && decidePlain(this.space.of(claim.scope), claim, now);
    return answer ? [answer] : this.decide(claims, now, true);
  }

  peek(claims: readonly Claim[]): Answer[] {
    return this.decide(claims, this.clock.now(), false);
  }

  adjust(claim: Claim, receipt: unknown, amounts: readonly number[]): Adjusted {
    const change = this.readToChange({ ...claim, amounts });
    return this.space.of(claim.scope).adjust(change, receipt as Receipt);
  }

  record(claim: Claim, expiresInMs?: number): Adjusted {
    return this.space.of(claim.scope).record(this.readToChange(claim), expiresInMs);
  }

  release(claim: Claim, receipt: unknown): void {
    const counts = this.space.of(claim.scope);
    if (counts === (receipt as Receipt).scope) counts.permits.count(claim, claim.key, -1);
  }

  confirm(_claim: Claim, receipt: unknown): void {
    const { pending } = receipt as Receipt;
    for (const amount of pending?.amounts ?? []) endPending(amount);
    if (pending) pending.amounts = undefined;
  }

  stand(claim: Claim, stay?: Stay): void {
    this.space.of(claim.scope).queuePositions.stand(claim, stay, this.clock.now());
  }

  block({ scope, key }: Owner, durationMs: number, cooldownMs = 0, isPause = false): void {
    const { space } = this;
    const blocks = (space.of(scope).blocks ??= new Blocks(space));
    if (blocks.find(key) || space.makeRoomFor(1)) {
      blocks.extend(key, this.clock.now(), durationMs, cooldownMs, isPause);
    }
  }

  unblock({ scope, key }: Owner): void {
    this.space.of(scope).blocks?.lift(key);
  }

  alert(claim: Claim): Alerted {
    return this.readUsage(claim).alert(claim);
  }

  reset({ scope, key }: Owner): void {
    for (const table of this.space.of(scope).tables) table.find(key)?.remove();
  }

  /** Reads a key's usage, and checks no amount against it. */
  private readUsage(claim: Claim) {
    const counts = this.space.of(claim.scope);
    const amounts = claim.amounts.map(() => null);
    counts.read({ ...claim, amounts, place: undefined }, this.clock.now());
    return counts;
  }

  /**
   * Reads a key for a change that can't be refused, and gives the part of the change that can be kept.
   * That is all of it, unless the key is new and the store is full of held permits.
   */
  private readToChange(claim: Claim): Claim {
    const { missing } = this.readUsage(claim);
    if (this.space.hasRoomFor(missing) || !claim.amounts.some((each) => each! > 0)) return claim;
    const hasRoom = this.space.makeRoomFor(missing);
    this.readUsage(claim);
    const refunds = claim.amounts.map((amount) => Math.min(0, amount ?? 0));
    return hasRoom ? claim : { ...claim, amounts: refunds };
  }

  /** Reads every claim, and then charges all of them or none. */
  private decide(claims: readonly Claim[], now: number, mayCharge: boolean): Answer[] {
    const { space } = this;
    let isAdmitted = mayCharge;
    let missing = 0;
    for (let at = 0; at < claims.length; at++) {
      const claim = claims[at]!;
      const scope = space.of(claim.scope);
      scope.read(claim, now);
      if (mayCharge && !scope.fits) scope.startNewRates(claim);
      if (scope.fits) missing += scope.missing;
      else if (!claim.shadow) isAdmitted = false;
    }
    if (isAdmitted && !space.hasRoomFor(missing)) {
      // Making room moves the cursors, so the claims are read again.
      return space.makeRoomFor(missing)
        ? this.decide(claims, now, true)
        : this.peek(claims).map(refuseForRoom);
    }

    const answers = new Array<Answer>(claims.length);
    let mayBlock = false;
    for (let at = 0; at < claims.length; at++) {
      const claim = claims[at]!;
      const scope = space.of(claim.scope);
      answers[at] = isAdmitted && scope.fits ? scope.charge(claim) : scope.answer(claim);
      if (!scope.fits && claim.blockMs > 0) mayBlock = true;
    }
    // Making room for a block may move the cursors, so blocks start only when every answer is known.
    return mayBlock ? answers.map((answer, at) => this.startBlock(claims[at]!, answer)) : answers;
  }

  private startBlock(claim: Claim, answer: Answer): Answer {
    if (answer.status !== 'refused') return answer;
    const cooldownMs = cooldownFor(claim, answer.readings);
    const { block } = this.space.of(claim.scope);
    if (cooldownMs === 0 || block?.blockedMs === 0) return answer;
    // A key that is blocked already gets only the cooldown, so retries never lengthen a block.
    this.block(claim, block ? 0 : claim.blockMs, cooldownMs);
    return block ? answer : { ...answer, blockedMs: claim.blockMs, startedBlock: true };
  }
}

/** The store is full of held permits, and a call that can't be counted can't be admitted. */
function refuseForRoom({ readings }: Answer): Answer {
  return refusalOf(readings.map((reading) => ({ ...reading, waitMs: Infinity })));
}
