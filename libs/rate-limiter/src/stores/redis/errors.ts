import { lateResultOf, StoreFault } from '../../engine/store.js';

export const LOST = 'connection lost';
export const NEVER_RAN = 'the call never reached Redis';
export const CLOSED = 'the store is closed';

/** What Redis says of its own state, before a script's first write. */
const REFUSAL =
  /\b(OOM|READONLY|MISCONF|NOREPLICAS|LOADING|BUSY|MASTERDOWN|CLUSTERDOWN|CROSSSLOT|MOVED|NOAUTH|WRONGPASS)\b/;
const FORBIDDEN = /NOPERM|no permissions|can't run this command|unknown (redis )?command/i;

/** A slot is on its way to another node. ioredis tries again on any node, and may end on `MOVED`. */
const MIGRATION = /\b(TRYAGAIN|ASK)\b|redirections.*MOVED/;

/** Whether the error is Redis's answer. After any other, a command may or may not have run. */
export function isAnswer({ name, message }: Error): boolean {
  return name === 'ReplyError' || message.includes('Last error: ReplyError');
}

/** Whether the server lacks a command, or our user may not run it. */
export function isForbidden({ message }: Error): boolean {
  return FORBIDDEN.test(message);
}

/** An error of ioredis as we pass it on: without the command's arguments, which hold keys. */
export function explain(error: Error): Error {
  if (error instanceof StoreFault) return error;
  const message = causeOf(error);
  if (MIGRATION.test(message)) return new StoreFault(message, { isOfKey: true });
  return !isAnswer(error) || REFUSAL.test(message) || isForbidden(error)
    ? new StoreFault(message)
    : new Error(message);
}

export function causeOf(error: Error): string {
  const { name, message, code, command, lastNodeError } = error as Error & {
    code?: string;
    command?: { name: string };
    lastNodeError?: Error;
  };
  if (lastNodeError) return causeOf(lastNodeError);
  // These two messages advise on options that are ours to set.
  if (message.includes('enableOfflineQueue') || name === 'MaxRetriesPerRequestError') return LOST;
  if (message.startsWith('MOVED')) {
    return 'MOVED: Redis is a Cluster, so give a Cluster as "client"';
  }
  const cause = message.replace(/,? with args beginning.*/s, '').replace(/\{.*\}/s, '{…}');
  return command?.name === 'select' ? `${cause} (in SELECT)` : cause || (code ?? name);
}

/** Like `then`, but also for a result that comes after the call has failed. */
export function whenever<T, R>(result: Promise<T>, next: (result: T) => R): Promise<R> {
  return result.then(next, (error: Error) => {
    const late = lateResultOf<T>(error)?.then(next);
    throw late ? new StoreFault(error.message, { late }) : error;
  });
}
