import { setImmediate } from 'node:timers/promises';
import type { ReplicatedMap, MapOptions } from '../../engine/replicated-map.js';
import { detached, systemClock, type Clock } from '../../engine/clock.js';
import { Channel } from '../../engine/report/events.js';
import {
  chargesRates,
  lateResultOf,
  StoreFault,
  type Adjusted,
  type Alerted,
  type Answer,
  type Charged,
  type Claim,
  type Owner,
  type RateLimitStore,
  type Stay,
} from '../../engine/store.js';
import type { KeyState, Remembered, StoreNews } from '../failover/recoverable-store.js';
import { acquireAcrossSlots } from './across-slots.js';
import type { Batch } from './batch.js';
import { Batcher } from './batcher.js';
import type { EpochChange } from './data-epochs.js';
import { CLOSED, whenever } from './errors.js';
import { positionOf } from './command.js';
import { recordKey } from './key-names.js';
import { Renewals } from './renewals.js';
import type { Operand } from './operation.js';
import type { RedisAnswer } from './reply.js';
import { readRedisOptions, type RedisSettings, type RedisStoreOptions } from './options.js';
import {
  needsHolder,
  pendingIn,
  pendingOf,
  permitsOf,
  type HoldingGroup,
  type Receipt,
} from './receipt.js';
import { RecentWrites } from './recent-writes.js';
import { RedisMaps } from './redis-maps.js';
import { Session, type SessionListener } from './session.js';
import { Slots } from './slots.js';

type RedisAdjusted = Charged<Receipt> & Adjusted<Receipt> & KeyState;

/** Counts in Redis or Valkey, shared by every process that uses the same server and prefix. */
export class RedisStore implements RateLimitStore {
  readonly clock: Clock;
  /** A subclass may answer in its own way. @internal */
  readonly isTrusted = this.constructor === RedisStore;
  /** The server's `maxmemory-policy`, if it says that it evicts keys. @internal */
  evictionPolicy: string | undefined;
  // Private at run time, so that logging the module's options can't print a password.
  readonly #settings: RedisSettings;
  #session: Session | undefined;
  #named: Owner | undefined;
  #name = '';
  private readonly slots: Slots;
  private readonly batcher: Batcher;
  private readonly renewals: Renewals;
  private readonly maps: RedisMaps;
  private readonly recent = new RecentWrites();
  private readonly news = new Channel<StoreNews>();
  /** Whether Redis may have missed renewals, or lost its leases. */
  private areRenewalsBehind = false;
  private apps = 0;
  private isClosed = false;

  constructor(options: RedisStoreOptions) {
    const { clock, keyPrefix, prefix, leaseTtlMs } = (this.#settings = readRedisOptions(options));
    this.clock = clock;
    this.slots = new Slots(keyPrefix, prefix);
    this.batcher = new Batcher(this.slots, (batches) => this.send(batches));
    this.maps = new RedisMaps(() => this.openSession(), prefix, clock);
    this.renewals = new Renewals(clock, leaseTtlMs, (name, group) =>
      this.batcher.add(name, [operandOf(group)]).catch((error) => {
        this.areRenewalsBehind = true;
        throw error;
      }),
    );
  }

  acquire(claims: readonly Claim[]): Promise<Answer[]> {
    if (this.batcher.keepsToSlots && claims.length > 1) return acquireAcrossSlots(this, claims);
    const operands = new Array<Operand>(claims.length);
    let hasHolder = false;
    for (let at = 0; at < claims.length; at++) {
      operands[at] = this.operand(claims[at]!, needsHolder(claims[at]!));
      hasHolder ||= operands[at]!.holder !== undefined;
    }
    let answers = this.batcher.add('acquire', operands);
    if (this.clock !== systemClock && claims.some(({ maxDelayMs }) => maxDelayMs > 0)) {
      answers = whenever(answers, (all) => all.map((each) => this.asOfNow(each)));
    }
    if (!hasHolder) return answers;
    return whenever(answers, (all) =>
      all.map((each, at) => this.keepHoldings(operands[at]!, each)),
    );
  }

  peek(claims: readonly Claim[]): Promise<Answer[]> {
    const answers = claims.map((claim) => this.batcher.add('peek', [this.operand(claim, false)]));
    return answers.length === 1 ? answers[0]! : Promise.all(answers).then((all) => all.flat());
  }

  adjust(claim: Claim, given: unknown, amounts: readonly number[]): Promise<Adjusted> {
    const receipt = given as Receipt;
    const holdings = claim.limits.map((limit) => pendingIn(receipt, limit));
    const before = holdings.map((holding) => holding?.amount ?? 0);
    const taken = amounts.map((amount, at) => Math.min(before[at]!, Math.max(0, -amount)));
    const move = (sign: number) =>
      holdings.forEach((it, at) => it && (it.amount += sign * taken[at]!));
    move(-1);
    const adjusted = this.sendAdjustment(claim, receipt, amounts, before);
    // If the adjustment is never made, the ledgers keep what they had.
    adjusted
      .catch((error) => lateResultOf(error) ?? Promise.reject(error as Error))
      .catch(() => move(1));
    return adjusted;
  }

  record(claim: Claim, expiresInMs?: number, ageMs?: number): Promise<Adjusted> {
    const operand = this.operand(claim, needsHolder(claim));
    const detail = [operand.holder ?? false, expiresInMs ?? false, ageMs ?? false];
    const answers = this.batcher.add('record', [{ ...operand, detail, adds: true }]);
    return whenever(answers, ([answer]) => this.keepHoldings(operand, answer as RedisAdjusted));
  }

  release(claim: Claim, receipt: unknown): Promise<void> {
    return this.end(claim, (receipt as Receipt).permits);
  }

  confirm(claim: Claim, receipt: unknown): Promise<void> {
    return this.end(claim, (receipt as Receipt).pending);
  }

  async stand(claim: Claim, stay?: Stay): Promise<void> {
    const detail = [positionOf(claim), stay ? [stay.forMs, stay.graceMs] : []].flat();
    await this.batcher.add('stand', [{ key: this.nameOf(claim), detail }]);
  }

  block(
    owner: Owner,
    durationMs: number,
    quietMs = 0,
    isPause = false,
    ageMs?: number,
  ): Promise<unknown> {
    return this.change('block', owner, [durationMs, quietMs, ageMs ?? false, isPause]);
  }

  unblock(owner: Owner, ageMs = 0): Promise<unknown> {
    return this.change('unblock', owner, ageMs);
  }

  reset(owner: Owner, ageMs = 0): Promise<unknown> {
    return this.change('reset', owner, ageMs);
  }

  alert(claim: Claim): Promise<Alerted> {
    const detail = claim.limits.map(({ alerts }) => alerts.map(({ mark, used }) => [mark, used]));
    const operand = this.operand({ ...claim, pending: 'others' }, false);
    const answers = this.batcher.add('alert', [{ ...operand, detail }]);
    return whenever(answers, ([answer]) => answer as RedisAnswer & Alerted);
  }

  /** @internal */
  listen(listener: (news: StoreNews) => void): () => void {
    return this.news.listen(listener);
  }

  /** @internal */
  restoreSnapshot({ claim, stamp, entries, uses }: Remembered): Promise<KeyState> {
    const operand = { ...this.operand(claim, false), detail: [stamp, entries, uses] };
    return this.batcher.add('restore', [operand]).then(([answer]) => answer!);
  }

  /** @internal */
  replicatedMap<T>(options: MapOptions): ReplicatedMap<T> {
    return this.maps.get(options);
  }

  /** Writes on every master. `PING` would pass on a full or read-only server. */
  async probe(): Promise<void> {
    await this.openSession().probe();
    await this.reinstateHoldings();
  }

  /** Connects, and throws if the first attempt fails. It goes on trying either way. */
  async open(): Promise<void> {
    this.apps++;
    this.isClosed = false;
    try {
      await this.probe();
    } finally {
      if (!this.isClosed) await this.maps.start();
    }
  }

  /** When the last app closes, it disconnects. Work that is still running can end its leases and settle. */
  async close(): Promise<void> {
    this.apps = Math.max(0, this.apps - 1);
    if (this.apps > 0) return;
    // Calls under way may yet be granted permits, and give them back.
    await Promise.all([this.drain(), this.maps.flush()]);
    await setImmediate();
    await this.drain();
    if (this.apps > 0) return;
    this.isClosed = true;
    this.maps.stop();
    this.disconnectIfIdle();
  }

  private operand(claim: Claim, hasHolder: boolean): Operand {
    const holder = hasHolder ? this.renewals.nextHolder() : undefined;
    return { key: this.nameOf(claim), claim, holder };
  }

  /** A flood, or a shared key, asks for the same name again and again, and it may take a digest. */
  private nameOf(owner: Owner): string {
    if (this.#named?.key !== owner.key || this.#named.scope !== owner.scope) {
      this.#named = owner;
      this.#name = recordKey(this.#settings.prefix, owner);
    }
    return this.#name;
  }

  private keepHoldings<T extends RedisAnswer>(operand: Operand, answer: T): T {
    const { key, claim, holder } = operand as Required<Operand>;
    if (answer.status !== 'charged' || !holder) return answer;
    const { receipt } = answer;
    const permits = permitsOf(claim, holder);
    if (permits.length > 0) receipt.permits = this.renewals.keep({ key, holdings: permits });
    // A claim for permits alone is never confirmed.
    if (claim.pending === 'own' && chargesRates(claim)) {
      const holdings = pendingOf(claim, claim.amounts, receipt);
      receipt.pending = this.renewals.keep({ key, holdings });
    }
    return answer;
  }

  /** A test's clock may have jumped past a booked turn while the answer was on its way. */
  private asOfNow(answer: RedisAnswer): RedisAnswer {
    if (answer.status !== 'charged') return answer;
    const lateMs = Math.max(0, this.clock.now() - answer.receipt.chargedAt);
    return { ...answer, delayMs: Math.max(0, answer.delayMs - lateMs) };
  }

  private change(name: 'block' | 'unblock' | 'reset', owner: Owner, detail: unknown) {
    const answers = this.batcher.add(name, [{ key: this.nameOf(owner), detail }]);
    return whenever(answers, ([answer]) => ({ record: answer!.record }));
  }

  /** An addition joins its charge's pending lease. A refund is kept, in case a failover loses it. */
  private sendAdjustment(
    claim: Claim,
    receipt: Receipt,
    amounts: readonly number[],
    pendingBefore: number[],
    isRepeat = false,
  ) {
    const { chargedAt, resetId, holder, expiries, pending, batch } = receipt;
    const operand = this.operand(claim, this.renewals.has(pending));
    // A charge that a failover has lost counts as expired, or its refund would come off other usage.
    // That is read as the batch is sent, which may be after a reconnect.
    const detail = () => {
      const isLost = isRepeat ? batch?.wasLostOrEvicted : batch?.isLost;
      const changes = amounts.map((amount, at) => [
        amount,
        isLost ? 0 : expiries[at],
        pendingBefore[at],
      ]);
      return [chargedAt, resetId, operand.holder ?? false, holder, ...changes];
    };
    const adds = amounts.some((amount) => amount > 0);
    const endIfOver = () =>
      pending && !this.renewals.has(pending) && this.end(claim, pending).catch(ignore);
    const repeat = () => {
      const repeated = this.sendAdjustment(claim, receipt, amounts, pendingBefore, true);
      // The refund leaves the rest of its charge pending, which may have been confirmed since.
      void endIfOver();
      return repeated;
    };
    return whenever(this.batcher.add('adjust', [{ ...operand, detail, adds }]), ([answer]) => {
      const adjusted = answer as RedisAdjusted;
      if (!adds) this.recent.add({ claim, repeat, batch: adjusted.receipt.batch! });
      else if (pending && operand.holder) {
        adjusted.receipt.pending = pending;
        pending.holdings.push(...pendingOf(claim, amounts, adjusted.receipt));
        void endIfOver();
      }
      return adjusted;
    });
  }

  /** Releasing a lease again does no harm. */
  private end(claim: Claim, group: HoldingGroup | undefined): Promise<void> {
    if (group) this.renewals.drop(group);
    // A charge that was refunded has nothing left to confirm.
    if (!group?.holdings.some(({ amount }) => amount > 0)) return Promise.resolve();
    return whenever(this.batcher.add('release', [operandOf(group)]), ([answer]) => {
      this.recent.add({ claim, repeat: () => this.end(claim, group), batch: answer!.batch! });
    });
  }

  private async reinstateHoldings(): Promise<void> {
    if (!this.areRenewalsBehind) return;
    this.areRenewalsBehind = false;
    await this.renewals.renewAll('reinstate');
  }

  /** A closed store connects just for what running work still sends, and so keeps no process alive. */
  private send(batches: readonly Batch[]): void {
    const session = this.session();
    session.send(batches);
    if (this.isClosed) {
      void session.drain().then(() => setImmediate().then(() => this.disconnectIfIdle()));
    }
  }

  private disconnectIfIdle(): void {
    if (!this.isClosed || this.#session?.isBusy) return;
    this.#session?.close();
    this.#session = undefined;
    this.renewals.close();
  }

  private async drain(): Promise<void> {
    this.batcher.flush();
    await this.#session?.drain();
  }

  private openSession(): Session {
    if (this.isClosed) throw new StoreFault(CLOSED);
    return this.session();
  }

  private session(): Session {
    return (this.#session ??= detached(
      () => new Session(this.#settings, this.slots, this.listener),
    ));
  }

  private readonly listener: SessionListener = {
    onServer: ({ enforcesSlots, evictionPolicy: policy }) => {
      this.batcher.keepsToSlots = enforcesSlots;
      this.evictionPolicy = policy;
      if (policy) this.news.emit({ kind: 'evicting', policy });
    },
    onEpochChange: (kind: EpochChange, at: number) => {
      if (kind === 'flushed') this.maps.acceptLoss();
      // What is being gathered has to fail with the rest, and not overtake the snapshots.
      else this.batcher.flush();
      this.news.emit({ kind, at });
    },
    onReconnect: () => {
      this.news.emit({ kind: 'lostWrites', writes: this.recent.takeLost() });
      this.areRenewalsBehind = true;
      // In an outage this fails, and the probe that ends the outage tries again.
      this.reinstateHoldings().catch(ignore);
    },
  };
}

function operandOf({ key, holdings }: HoldingGroup): Operand {
  const held = holdings.filter(({ amount }) => amount > 0);
  const detail = held.map(({ suffix, holder, amount, expiresAt }) => [
    suffix,
    holder,
    amount,
    expiresAt,
  ]);
  return { key, detail, suffixes: held.map(({ suffix }) => suffix) };
}

function ignore(): void {}
