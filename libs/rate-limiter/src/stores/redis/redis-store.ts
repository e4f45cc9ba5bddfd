import { setImmediate } from 'node:timers/promises';
import type { Board, BoardTerms } from '../../engine/board.js';
import { detached, type Clock } from '../../engine/clock.js';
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
  type DataLoss,
  type Owner,
  type PastUse,
  type RateLimitStore,
  type Remembered,
  type Stay,
} from '../../engine/store.js';
import { acquireAcrossSlots } from './across-slots.js';
import type { Batch } from './batch.js';
import { Batcher } from './batcher.js';
import { CLOSED, whenever } from './errors.js';
import { placeOf } from './input.js';
import { pendingSuffix, recordKey } from './key-names.js';
import { LeaseKeeper } from './lease-keeper.js';
import type { Change } from './markers.js';
import type { Operand, RedisAnswer } from './operation.js';
import { readRedisOptions, type RedisSettings, type RedisStoreOptions } from './options.js';
import {
  needsHolder,
  pendingOf,
  permitsOf,
  type Holding,
  type Lease,
  type Receipt,
} from './receipt.js';
import { RedisBoards } from './redis-boards.js';
import { Session } from './session.js';
import { Slots } from './slots.js';

type RedisAdjusted = Charged<Receipt> & Adjusted<Receipt>;

/** Counts in Redis or Valkey, shared by every process that uses the same server and prefix. */
export class RedisStore implements RateLimitStore {
  readonly clock: Clock;
  // Private at run time, so that logging the module's options can't print a password.
  readonly #settings: RedisSettings;
  #session: Session | undefined;
  #named: Owner | undefined;
  #name = '';
  private readonly slots: Slots;
  private readonly batcher: Batcher;
  private readonly leases: LeaseKeeper;
  private readonly boards: RedisBoards;
  private readonly losses = new Channel<DataLoss>();
  /** Whether Redis may have missed renewals or releases, or lost its leases. */
  private areLeasesBehind = false;
  private apps = 0;
  private isClosed = false;

  constructor(options: RedisStoreOptions) {
    const { clock, keyPrefix, prefix, leaseTtlMs } = (this.#settings = readRedisOptions(options));
    this.clock = clock;
    this.slots = new Slots(keyPrefix, prefix);
    this.batcher = new Batcher(this.slots, (batches) => this.send(batches));
    this.boards = new RedisBoards(() => this.openSession(), prefix, clock);
    this.leases = new LeaseKeeper(clock, leaseTtlMs, (name, lease) =>
      this.batcher.add(name, [operandOf(lease)]).catch((error) => {
        this.areLeasesBehind = true;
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
    const answers = this.batcher.add('acquire', operands);
    if (!hasHolder) return answers;
    return whenever(answers, (all) => all.map((each, at) => this.keepLeases(operands[at]!, each)));
  }

  peek(claims: readonly Claim[]): Promise<Answer[]> {
    const answers = claims.map((claim) => this.batcher.add('peek', [this.operand(claim, false)]));
    return answers.length === 1 ? answers[0]! : Promise.all(answers).then((all) => all.flat());
  }

  adjust(claim: Claim, given: unknown, amounts: readonly number[]): Promise<Adjusted> {
    const receipt = given as Receipt;
    const pending = this.leases.has(receipt.pending) ? receipt.pending : undefined;
    const operand = this.operand(claim, pending !== undefined);
    const taken: Holding[] = [];
    const changes = amounts.map((amount, at) => {
      const suffix = pendingSuffix(claim.limits[at]!);
      const holding = pending?.holdings.findLast(
        (each) => each.holder === receipt.holder && each.suffix === suffix,
      );
      const before = holding?.amount ?? 0;
      if (holding && amount < 0) {
        holding.amount = Math.max(0, before + amount);
        taken.push({ ...holding, amount: before });
      }
      return [amount, receipt.lapses[at], before];
    });
    const { chargedAt, generation, holder } = receipt;
    const detail = [chargedAt, generation, operand.holder ?? false, holder, ...changes];
    const answers = this.batcher.add('adjust', [{ ...operand, detail }]);
    // If it is never made, the ledgers keep what they had.
    const outcome = answers.catch((error) => lateResultOf(error) ?? Promise.reject(error as Error));
    outcome.catch(() => pending && this.leases.join(pending, taken));
    return whenever(answers, ([answer]) => {
      const adjusted = answer as RedisAdjusted;
      if (!pending) return adjusted;
      adjusted.receipt.pending = pending;
      this.leases.join(pending, pendingOf(claim, amounts, adjusted.receipt));
      return adjusted;
    });
  }

  record(claim: Claim, lapsesInMs?: number): Promise<Adjusted> {
    const operand = this.operand(claim, needsHolder(claim));
    const detail = [operand.holder ?? false, lapsesInMs ?? false];
    const answers = this.batcher.add('record', [{ ...operand, detail }]);
    return whenever(answers, ([answer]) => this.keepLeases(operand, answer as RedisAdjusted));
  }

  release(_claim: Claim, receipt: unknown): Promise<void> {
    return this.end((receipt as Receipt).permits);
  }

  confirm(_claim: Claim, receipt: unknown): Promise<void> {
    return this.end((receipt as Receipt).pending);
  }

  async stand(claim: Claim, stay?: Stay): Promise<void> {
    const detail = [placeOf(claim), stay ? [stay.forMs, stay.graceMs] : []].flat();
    await this.batcher.add('stand', [{ key: this.nameOf(claim), detail }]);
  }

  async block(owner: Owner, durationMs: number, quietMs = 0, isPause = false): Promise<void> {
    await this.batcher.add('block', [
      { key: this.nameOf(owner), detail: [durationMs, quietMs, false, isPause] },
    ]);
  }

  async unblock(owner: Owner): Promise<void> {
    await this.batcher.add('unblock', [{ key: this.nameOf(owner) }]);
  }

  alert(claim: Claim): Promise<Alerted> {
    const detail = claim.limits.map(({ alerts }) => alerts.map(({ mark, used }) => [mark, used]));
    const operand = this.operand({ ...claim, pending: 'others' }, false);
    return whenever(this.batcher.add('alert', [{ ...operand, detail }]), ([answer]) => {
      const { readings, receipt } = answer as RedisAdjusted;
      return { readings, marks: receipt.lapses };
    });
  }

  async reset(owner: Owner): Promise<void> {
    await this.batcher.add('reset', [{ key: this.nameOf(owner) }]);
  }

  watch(listener: (loss: DataLoss) => void): () => void {
    return this.losses.listen(listener);
  }

  async restore(
    owner: Owner,
    { blockedMs, quietMs, isPaused, uses, ageMs }: Remembered,
  ): Promise<void> {
    const key = this.nameOf(owner);
    const totals = new Map<string, number>();
    const lasts = new Map(uses.map((use) => [idOfLimit(use), use]));
    const operands = uses.map((use): Operand => {
      const { claim, lapsesInMs, mark, stamp } = use;
      const id = idOfLimit(use);
      const total = (totals.get(id) ?? 0) + claim.amounts.find((amount) => amount !== null)!;
      totals.set(id, total);
      const isLast = lasts.get(id) === use;
      return { key, claim, detail: [lapsesInMs, total, ageMs ?? false, mark, stamp, isLast] };
    });
    if (blockedMs + quietMs > 0) {
      operands.push({ key, detail: [blockedMs, quietMs, ageMs ?? false, isPaused] });
    }
    try {
      await Promise.all(operands.map((operand) => this.batcher.add('restore', [operand])));
    } catch (error) {
      // One late result would not speak for all, and it is safe to repeat them.
      throw lateResultOf(error) ? new StoreFault((error as Error).message) : error;
    }
  }

  /** @internal */
  board<T>(terms: BoardTerms): Board<T> {
    return this.boards.get(terms);
  }

  /** Writes on every master. `PING` would pass on a full or read-only server. */
  async probe(): Promise<void> {
    await this.openSession().probe();
    if (!this.areLeasesBehind) return;
    this.areLeasesBehind = false;
    await this.leases.catchUp('reinstate');
  }

  /** Connects, and throws if the first attempt fails. It goes on trying either way. */
  async open(): Promise<void> {
    this.apps++;
    // The permits of an earlier app's work carry over to a new connection.
    if (this.isClosed) this.disconnect();
    this.isClosed = false;
    try {
      await this.probe();
    } finally {
      if (!this.isClosed) await this.boards.start();
    }
  }

  /** When the last app closes, it disconnects. Work that is still running can end its leases and settle. */
  async close(): Promise<void> {
    this.apps = Math.max(0, this.apps - 1);
    if (this.apps > 0) return;
    // Calls under way may yet be granted permits, and give them back.
    await Promise.all([this.drain(), this.boards.flush()]);
    await setImmediate();
    this.leases.repeatReleases().catch(() => {});
    await this.drain();
    if (this.apps > 0) return;
    this.isClosed = true;
    this.boards.stop();
    this.windDown();
  }

  private operand(claim: Claim, hasHolder: boolean): Operand {
    const holder = hasHolder ? this.leases.nextHolder() : undefined;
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

  private keepLeases<T extends RedisAnswer>(operand: Operand, answer: T): T {
    const { key, claim, holder } = operand as Required<Operand>;
    if (answer.status !== 'charged' || !holder) return answer;
    const { receipt } = answer;
    const permits = permitsOf(claim, holder);
    if (permits.length > 0) receipt.permits = this.leases.keep({ key, holdings: permits });
    // A claim for permits alone is never confirmed.
    if (claim.pending === 'own' && chargesRates(claim)) {
      const holdings = pendingOf(claim, claim.amounts, receipt);
      receipt.pending = this.leases.keep({ key, holdings });
    }
    return answer;
  }

  private async end(lease: Lease | undefined): Promise<void> {
    await this.leases.release(lease);
    if (this.isClosed) await this.drain().then(() => this.windDown());
  }

  private send(batches: readonly Batch[]): void {
    const session = this.session();
    session.send(batches);
    if (this.isClosed) void session.drain().then(() => this.windDown());
  }

  /** A closed store keeps its connection only for leases, and then keeps no process alive. */
  private windDown(): void {
    if (!this.isClosed || this.#session?.isBusy) return;
    if (this.leases.size > 0) this.#session?.linger();
    else this.disconnect();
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
    if (this.#session && !this.#session.isClosed) return this.#session;
    const listener = {
      onChange: (change: Change, at: number) => this.report(change, at),
      onSlots: (areEnforced: boolean) => void (this.batcher.keepsToSlots = areEnforced),
    };
    return (this.#session = detached(() => new Session(this.#settings, this.slots, listener)));
  }

  private report(change: Change, at: number): void {
    if (change.kind === 'flushed') {
      this.boards.acceptLoss();
      return this.losses.emit({ kind: 'flushed', at });
    }
    this.areLeasesBehind = true;
    this.batcher.flush();
    const covers = (owner: Owner) => change.has(this.slots.of(this.nameOf(owner)));
    this.losses.emit({ kind: 'restarted', covers, since: change.since });
  }

  private disconnect(): void {
    this.#session?.close();
    this.#session = undefined;
    if (this.leases.size === 0) this.leases.close();
  }
}

function operandOf({ key, holdings }: Lease): Operand {
  const held = holdings.filter(({ amount }) => amount > 0);
  const detail = held.map(({ suffix, holder, amount, lapsesAt }) => [
    suffix,
    holder,
    amount,
    lapsesAt,
  ]);
  return { key, detail, suffixes: held.map(({ suffix }) => suffix) };
}

function idOfLimit({ claim: { limits, amounts } }: PastUse): string {
  return limits[amounts.findIndex((amount) => amount !== null)]!.id;
}
