// The store turns each method of the contract into an operation, and leaves the rest to these:
//
//   Batcher → Session → Pipeline → Connection → a script in lua/ → Reply → the operation's callers
//
// The store itself keeps only what outlasts a round trip: the `Holdings` that running calls have in Redis,
// and the `RecentWrites` that a failover may lose. A call that misses its deadline fails at once, but Redis
// may still have run it. So whatever must follow an answer is attached with `whenever`, and then also
// follows a late result.
import { setImmediate } from 'node:timers/promises';
import type { ReplicatedMap, MapOptions } from '../../engine/replicated-map.js';
import { detached, systemClock, type Clock } from '../../engine/clock.js';
import { Channel } from '../../engine/report/events.js';
import {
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
import { CLOSED, whenever } from './errors.js';
import { positionOf } from './command.js';
import { pendingSuffix, recordKey } from './key-names.js';
import { Holdings, holdingsOf, operandOf } from './holdings.js';
import type { Operand } from './operation.js';
import type { RedisAnswer } from './reply.js';
import { readRedisOptions, type RedisSettings, type RedisStoreOptions } from './options.js';
import type { Holding, Receipt } from './receipt.js';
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
  private readonly holdings: Holdings;
  private readonly maps: RedisMaps;
  private readonly recent = new RecentWrites();
  private readonly news = new Channel<StoreNews>();
  private apps = 0;
  private isClosed = false;

  constructor(options: RedisStoreOptions) {
    const { clock, keyPrefix, prefix, leaseTtlMs } = (this.#settings = readRedisOptions(options));
    this.clock = clock;
    this.slots = new Slots(keyPrefix, prefix);
    this.batcher = new Batcher(this.slots, (batches) => this.send(batches));
    this.maps = new RedisMaps(() => this.openSession(), prefix, clock);
    this.holdings = new Holdings(clock, leaseTtlMs, this.batcher);
  }

  acquire(claims: readonly Claim[]): Promise<Answer[]> {
    if (this.batcher.keepsToSlots && claims.length > 1) return acquireAcrossSlots(this, claims);
    const operands = claims.map((claim) => this.operand(claim, this.holdings.holderFor(claim)));
    const answers = this.charge('acquire', operands);
    const mayBookTurn =
      this.clock !== systemClock && claims.some(({ maxDelayMs }) => maxDelayMs > 0);
    return mayBookTurn ? whenever(answers, (all) => all.map((it) => this.asOfNow(it))) : answers;
  }

  peek(claims: readonly Claim[]): Promise<Answer[]> {
    const answers = claims.map((claim) => this.batcher.add('peek', [this.operand(claim)]));
    return answers.length === 1 ? answers[0]! : Promise.all(answers).then((all) => all.flat());
  }

  adjust(claim: Claim, given: unknown, amounts: readonly number[]): Promise<Adjusted> {
    const receipt = given as Receipt;
    // A refund also comes off what the charge itself, without its additions, has pending. That is done here
    // at once, so that a renewal or confirmation which is sent right behind the refund names the new amount.
    const own = receipt.pending?.filter(({ holder }) => holder === receipt.holder);
    const holdings = claim.limits.map((limit) =>
      own?.findLast(({ suffix }) => suffix === pendingSuffix(limit)),
    );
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
    const operand = this.operand(claim, this.holdings.holderFor(claim));
    const detail = [operand.holder ?? false, expiresInMs ?? false, ageMs ?? false];
    const answers = this.charge('record', [{ ...operand, detail, adds: true }]);
    return whenever(answers, ([answer]) => answer as RedisAdjusted);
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
    cooldownMs = 0,
    isPause = false,
    ageMs?: number,
  ): Promise<unknown> {
    return this.change('block', owner, [durationMs, cooldownMs, ageMs ?? false, isPause]);
  }

  unblock(owner: Owner, ageMs = 0): Promise<unknown> {
    return this.change('unblock', owner, ageMs);
  }

  reset(owner: Owner, ageMs = 0): Promise<unknown> {
    return this.change('reset', owner, ageMs);
  }

  alert(claim: Claim): Promise<Alerted> {
    const detail = claim.limits.map(({ alerts }) => alerts.map(({ mark, used }) => [mark, used]));
    const operand = this.operand({ ...claim, pending: 'others' });
    const answers = this.batcher.add('alert', [{ ...operand, detail }]);
    return whenever(answers, ([answer]) => answer as RedisAnswer & Alerted);
  }

  /** @internal */
  listen(listener: (news: StoreNews) => void): () => void {
    return this.news.listen(listener);
  }

  /** @internal */
  restoreSnapshot({ claim, stamp, entries, uses }: Remembered): Promise<KeyState> {
    const operand = { ...this.operand(claim), detail: [stamp, entries, uses] };
    return this.batcher.add('restore', [operand]).then(([answer]) => answer!);
  }

  /** @internal */
  replicatedMap<T>(options: MapOptions): ReplicatedMap<T> {
    return this.maps.get(options);
  }

  /** Writes on every master. `PING` would pass on a full or read-only server. */
  async probe(): Promise<void> {
    await this.openSession().probe();
    await this.holdings.catchUp();
  }

  /** Connects, and throws if the first attempt fails. The store goes on trying either way. */
  async open(): Promise<void> {
    this.apps++;
    this.isClosed = false;
    try {
      await this.probe();
    } finally {
      if (!this.isClosed) await this.maps.start();
    }
  }

  /** Disconnects when the last app closes. Work that is still running can end its leases and settle. */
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

  private operand(claim: Claim, holder?: string): Operand {
    return { key: this.nameOf(claim), claim, holder };
  }

  /** A flood, or a shared key, asks for the same name again and again, and a name may take a digest. */
  private nameOf(owner: Owner): string {
    if (this.#named?.key !== owner.key || this.#named.scope !== owner.scope) {
      this.#named = owner;
      this.#name = recordKey(this.#settings.prefix, owner);
    }
    return this.#name;
  }

  /** A test's clock may have jumped past a booked turn while the answer was on its way. */
  private asOfNow(answer: RedisAnswer): RedisAnswer {
    if (answer.status !== 'charged') return answer;
    const lateMs = Math.max(0, this.clock.now() - answer.receipt.chargedAt);
    return { ...answer, delayMs: Math.max(0, answer.delayMs - lateMs) };
  }

  /** Sends claims that add usage, and keeps alive whatever their charges put into ledgers. */
  private charge(name: 'acquire' | 'record', operands: Operand[]): Promise<RedisAnswer[]> {
    const answers = this.batcher.add(name, operands);
    if (!operands.some(({ holder }) => holder)) return answers;
    return whenever(answers, (all) => {
      all.forEach((answer, at) => {
        const { key, claim } = operands[at]!;
        if (answer.status === 'charged') this.holdings.keep(key, claim!, answer.receipt);
      });
      return all;
    });
  }

  private change(name: 'block' | 'unblock' | 'reset', owner: Owner, detail: unknown) {
    const answers = this.batcher.add(name, [{ key: this.nameOf(owner), detail }]);
    return whenever(answers, ([answer]) => ({ record: answer!.record }));
  }

  /** An addition joins its charge's pending holdings. A refund is kept, in case a failover loses it. */
  private sendAdjustment(
    claim: Claim,
    receipt: Receipt,
    amounts: readonly number[],
    pendingBefore: number[],
    isRepeat = false,
  ) {
    const { chargedAt, resetId, holder, expiries, pending, batch } = receipt;
    const operand = this.operand(
      claim,
      this.holdings.has(pending) ? this.holdings.nextHolder() : undefined,
    );
    // A charge that a failover has lost counts as expired, or its refund would come off other usage.
    // The loss may come to light only at a reconnect, so the detail is written each time the batch is sent.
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
      pending && !this.holdings.has(pending) && this.end(claim, pending).catch(ignore);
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
        pending.push(...holdingsOf({ ...claim, amounts }, adjusted.receipt, false));
        void endIfOver();
      }
      return adjusted;
    });
  }

  /** Takes holdings out of their ledgers. Doing so twice does no harm. */
  private end(claim: Claim, list: Holding[] = []): Promise<void> {
    this.holdings.drop(list);
    // A charge that was refunded in full has nothing left to confirm.
    if (!list.some(({ amount }) => amount > 0)) return Promise.resolve();
    const answers = this.batcher.add('release', [operandOf(this.nameOf(claim), list)]);
    return whenever(answers, ([answer]) => {
      this.recent.add({ claim, repeat: () => this.end(claim, list), batch: answer!.batch! });
    });
  }

  /** A closed store connects just for what running work still sends, and so keeps no process alive. */
  private send(batches: readonly Batch[]): void {
    const session = this.session();
    session.send(batches);
    if (this.isClosed) {
      void session.pipeline.drain().then(() => setImmediate().then(() => this.disconnectIfIdle()));
    }
  }

  private disconnectIfIdle(): void {
    if (!this.isClosed || this.#session?.pipeline.isBusy) return;
    this.#session?.close();
    this.#session = undefined;
    this.holdings.close();
  }

  private async drain(): Promise<void> {
    this.batcher.flush();
    await this.#session?.pipeline.drain();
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
      if (enforcesSlots !== this.batcher.keepsToSlots) this.batcher.flush();
      this.batcher.keepsToSlots = enforcesSlots;
      this.evictionPolicy = policy;
      if (policy) this.news.emit({ kind: 'evicting', policy });
    },
    onEpochChange: (kind, at) => {
      if (kind === 'flushed') this.maps.acceptLoss();
      // The batches that are being gathered have to fail with the waiting ones, or they would overtake the snapshots.
      else this.batcher.flush();
      this.news.emit({ kind, at });
    },
    onReconnect: () => {
      this.news.emit({ kind: 'lostWrites', writes: this.recent.takeLost() });
      this.holdings.areBehind = true;
      // In an outage this fails, and the probe that ends the outage tries again.
      this.holdings.catchUp().catch(ignore);
    },
  };
}

function ignore(): void {}
