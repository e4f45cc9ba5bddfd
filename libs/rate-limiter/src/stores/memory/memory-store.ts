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
import { Blocks } from './blocks.js';
import { KeySpace } from './key-space.js';
import type { Receipt } from './receipt.js';
import { decidePlain } from './decide-plain.js';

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
    const { space } = this;
    const now = this.clock.now();
    const claim = claims.length === 1 && claims[0];
    const answer = claim && decidePlain(space, space.of(claim.scope), claim, now);
    return answer ? [answer] : this.decide(claims, now, true);
  }

  peek(claims: readonly Claim[]): Answer[] {
    return this.decide(claims, this.clock.now(), false);
  }

  adjust(claim: Claim, receipt: unknown, amounts: readonly number[]): Adjusted {
    const { scope, kept } = this.readToChange(claim, amounts);
    return scope.adjust(claim, receipt as Receipt, kept);
  }

  record(claim: Claim, expiresInMs?: number): Adjusted {
    const amounts = claim.amounts.map((amount) => amount ?? 0);
    const { scope, kept } = this.readToChange(claim, amounts);
    return scope.record(claim, kept, expiresInMs);
  }

  release({ scope, key, limits, amounts }: Claim, receipt: unknown): void {
    const counts = this.space.of(scope);
    if (counts !== (receipt as Receipt).scope) return;
    for (let at = 0; at < limits.length; at++) {
      const { held, id } = limits[at]!;
      if (held && amounts[at]) counts.permits.change(id, key, -amounts[at]!);
    }
  }

  confirm(_claim: Claim, receipt: unknown): void {
    const { scope, pending } = receipt as Receipt;
    for (const share of pending?.shares ?? []) scope.pending.reduce(share, Infinity);
    if (pending) pending.shares = undefined;
  }

  stand(claim: Claim, stay?: Stay): void {
    this.space.of(claim.scope).queuePositions.stand(claim, stay, this.clock.now());
  }

  block({ scope, key }: Owner, durationMs: number, cooldownMs = 0, isPause = false): void {
    const { space } = this;
    const counts = space.of(scope);
    const { hash } = counts.rows.point(key);
    const blocks = (counts.blocks ??= new Blocks(space));
    if (space.hasRoomFor(1) || blocks.table.find(key, hash) || space.makeRoomFor(1)) {
      blocks.extend(key, hash, this.clock.now(), durationMs, cooldownMs, isPause);
    }
  }

  unblock({ scope, key }: Owner): void {
    const { rows, blocks } = this.space.of(scope);
    blocks?.lift(key, rows.point(key).hash);
  }

  alert(claim: Claim): Alerted {
    // Before the read, as making room moves the cursors.
    const marks = claim.limits.filter(({ alerts }) => alerts.length > 0).length;
    if (!this.space.hasRoomFor(marks)) this.space.makeRoomFor(marks);
    const nothing = claim.limits.map(() => 0);
    return this.readToChange(claim, nothing).scope.alert(claim);
  }

  reset({ scope, key }: Owner): void {
    const { rows, blocks } = this.space.of(scope);
    rows.remove(key);
    blocks?.remove(key, rows.hash);
  }

  /** Gives the amounts that are kept: a store that is full of held permits can't add to a new key. */
  private readToChange(claim: Claim, amounts: readonly number[]) {
    const { space } = this;
    const scope = space.of(claim.scope);
    const look = { ...claim, amounts: amounts.map(() => null), place: undefined };
    const now = this.clock.now();
    scope.read(look, now);
    if (amounts.some((amount) => amount > 0) && !space.hasRoomFor(scope.missing)) {
      if (!space.makeRoomFor(scope.missing)) amounts = amounts.map((amount) => Math.min(0, amount));
      scope.read(look, now);
    }
    return { scope, kept: amounts };
  }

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
        ? this.acquire(claims)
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
    // A block may need room too, so blocks come last.
    return mayBlock ? answers.map((answer, at) => this.startBlock(claims[at]!, answer)) : answers;
  }

  private startBlock(claim: Claim, answer: Answer): Answer {
    if (answer.status !== 'refused') return answer;
    const due = this.space.of(claim.scope).blockDue(claim);
    if (due) this.block(claim, due.blockMs, due.cooldownMs);
    return due?.blockMs ? { ...answer, blockedMs: due.blockMs, startedBlock: true } : answer;
  }
}

/** The store is full of held permits. What can't be counted can't be admitted. */
function refuseForRoom({ readings }: Answer): Answer {
  return {
    status: 'refused',
    readings: readings.map((reading) => ({ ...reading, waitMs: Infinity })),
    blockedMs: 0,
    startedBlock: false,
    ahead: 0,
    hasTooManyShapes: false,
  };
}
