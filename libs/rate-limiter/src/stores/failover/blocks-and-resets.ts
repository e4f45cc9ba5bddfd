// Blocks, pauses, unblocks and resets, as journal entries. Each new one takes the place of the unsent entries
// that it makes needless, so a key has at most one of each kind, however long an outage lasts.
import type { Owner } from '../../engine/store.js';
import type { KeyBlock } from './key-block.js';
import type { Write, EntryKind, JournalEntry } from './journal-entry.js';
import type { LocalKey } from './local-key.js';
import type { KeyState } from './recoverable-store.js';
import type { Recovery } from './recovery.js';

/** The block lasts `until` a time on this process's clock. Its cooldown lasts until `expiresAt`. */
interface BlockWrite extends Write {
  until: number;
  readonly expiresAt: number;
}

/** The terms of a block. `local` is given if the local fallback has started the block, on that view of the key. */
export interface Block {
  readonly durationMs: number;
  readonly cooldownMs: number;
  readonly isPause: boolean;
  readonly local?: LocalKey;
}

export function block(recovery: Recovery, owner: Owner, terms: Block): JournalEntry {
  const { store, clock, journal } = recovery;
  const { durationMs, cooldownMs, isPause, local } = terms;
  const kind = isPause ? 'pause' : 'block';
  const earlier = journal.unsentOf(owner, [kind])[0]?.write as BlockWrite | undefined;
  const until = Math.max(clock.now() + durationMs, earlier?.until ?? 0);
  const expiresAt = Math.max(until, clock.now() + cooldownMs, earlier?.expiresAt ?? 0);
  const left = (end: number) => Math.max(0, end - clock.now());
  const send = (ageMs?: number) =>
    store.block(owner, left(write.until), left(expiresAt), isPause, ageMs);
  const effects = effectsOf(recovery, owner, (key) => key.extend(write.until, expiresAt, isPause));
  const write: BlockWrite = { kind, until, expiresAt, send, ...effects };
  return replace(recovery, owner, [kind], write, local);
}

export function unblock(recovery: Recovery, owner: Owner): JournalEntry {
  // A block that the store never got is still sent for its cooldown, or the next rejection would start another.
  for (const { write } of recovery.journal.unsentOf(owner, ['block', 'pause'])) {
    (write as BlockWrite).until = 0;
  }
  const send = (ageMs?: number) => recovery.store.unblock(owner, ageMs);
  const effects = effectsOf(recovery, owner, (key) => key.lift());
  return replace(recovery, owner, ['unblock'], { kind: 'unblock', send, ...effects });
}

export function reset(recovery: Recovery, owner: Owner): JournalEntry {
  const send = (ageMs?: number) => recovery.store.reset(owner, ageMs);
  const effects = effectsOf(recovery, owner, (key) => key.reset());
  const wiped: EntryKind[] = ['charge', 'block', 'pause', 'unblock', 'reset'];
  return replace(recovery, owner, wiped, { kind: 'reset', send, ...effects });
}

/** Adds first and drops afterwards, because the journal forgets a key's `LocalKey` with its last delayed entry. */
function replace(
  { journal }: Recovery,
  owner: Owner,
  kinds: EntryKind[],
  write: Write,
  local?: LocalKey,
) {
  const earlier = journal.unsentOf(owner, kinds);
  const entry = journal.add(owner, write, local);
  for (const each of earlier) journal.drop(each);
  return entry;
}

/** A write takes effect on the key's `LocalKey` if it is delayed, and on the key's snapshot once it is written. */
function effectsOf({ snapshots }: Recovery, owner: Owner, apply: (key: KeyBlock) => void) {
  const onWritten = (result: unknown, askedAt: number) => {
    const snapshot = snapshots.findOrAdd(owner);
    snapshot.update((result as KeyState | undefined)?.record, askedAt);
    apply(snapshot);
  };
  return { onWritten, onDelayed: apply };
}
