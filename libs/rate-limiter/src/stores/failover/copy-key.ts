import type { Owner } from '../../engine/store.js';
import type { MemoryStore } from '../memory/memory-store.js';
import { isBlock, type Correction } from './correction.js';
import { Debt } from './debt.js';
import type { RememberedKey } from './remembered-key.js';
import { claimOn, type Use } from './uses.js';

/** Sets a key's counts in a memory store: to what is remembered, and what the real store has yet to get. */
export function copyKey(
  store: MemoryStore,
  known: RememberedKey,
  corrections: readonly Correction[],
): void {
  store.reset(known);
  if (!corrections.some(({ kind }) => kind === 'reset')) copyMemory(store, known);
  if (corrections.some(({ kind }) => kind === 'unblock')) store.unblock(known);
  for (const { blockedUntil, lapsesAt, isPause } of corrections.filter(isBlock)) {
    block(store, known, blockedUntil, lapsesAt, isPause);
  }
  const debts = corrections.filter((each) => each instanceof Debt);
  copyDebts(
    store,
    known,
    debts.filter(({ limit }) => !limit.held),
  );
}

function copyMemory(store: MemoryStore, known: RememberedKey): void {
  const { scope, key, blockedUntil, quietUntil, isPaused } = known;
  block(store, known, blockedUntil, quietUntil, isPaused);
  for (const trace of known.usages) {
    const uses = trace.usesAt(store.clock.now());
    const owner = { scope, key, limits: trace.limits };
    let { refunded } = trace;
    let final = uses.reduce((sum, { amount }) => sum + amount, 0) - refunded - trace.unsure;
    // Refunds are taken off the oldest use, and the newest counts as pending.
    for (const { amount: whole, lapsesAt } of uses) {
      const amount = Math.max(0, whole - refunded);
      const pending = amount - Math.max(0, Math.min(amount, final));
      refunded -= whole - amount;
      final -= amount;
      put(store, owner, trace.at, { amount, lapsesAt }, pending);
    }
  }
}

/** Each comes with what the others are taken to have used. A limit's pending ones go in as one. */
function copyDebts(store: MemoryStore, known: RememberedKey, debts: readonly Debt[]): void {
  const now = store.clock.now();
  const pending = new Map<string, { debt: Debt; amount: number }>();
  for (const debt of debts) {
    const { claim, at, limit, lapsesAt } = debt;
    const own = debt.leftAt(now);
    if (own === 0) continue;
    const amount = Math.round(own / (known.usageOf(limit, at)?.partFor(1) ?? 1));
    if (!debt.isPending) put(store, claim, at, { amount, lapsesAt }, amount - own);
    else pending.set(limit.id, { debt, amount: amount + (pending.get(limit.id)?.amount ?? 0) });
  }
  for (const { debt, amount } of pending.values()) {
    put(store, debt.claim, debt.at, { amount, lapsesAt: debt.lapsesAt }, amount);
  }
}

function block(
  store: MemoryStore,
  owner: Owner,
  blockedUntil: number,
  quietUntil: number,
  isPause: boolean,
): void {
  const now = store.clock.now();
  if (Math.max(blockedUntil, quietUntil) <= now) return;
  store.block(owner, Math.max(0, blockedUntil - now), Math.max(0, quietUntil - now), isPause);
}

/** Charges a use of one limit, of which so much is `pending`. */
function put(
  store: MemoryStore,
  owner: Parameters<typeof claimOn>[0],
  at: number,
  { amount, lapsesAt }: Use,
  pending: number,
): void {
  const lapsesInMs = Math.max(1, lapsesAt - store.clock.now());
  if (amount > pending) store.record(claimOn(owner, at, amount - pending, 'others'), lapsesInMs);
  if (pending > 0) store.record(claimOn(owner, at, pending, 'own'), lapsesInMs);
}
