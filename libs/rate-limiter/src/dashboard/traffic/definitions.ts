import type { LimitSet } from '../../limits/limit-set.js';
import { roomOf, type Limit } from '../../limits/limit.js';
import { DAY } from '../../options/duration.js';

/** Limits as a user would write them, as far as it takes to read a key's usage in another process. */
export function definitionsOf({ all, shown }: LimitSet): object[] {
  // What `adaptive` scales down is one process's own.
  return shown.map(({ name }) => definitionOf(all.findLast((limit) => limit.name === name)!));
}

function definitionOf(limit: Limit): object {
  const { algorithm, id, count, held, unit, weighted, soft, segments, calendar, stepped } = limit;
  // Only a name that was given is part of the id. The others come out the same again.
  const common = {
    algorithm,
    name: id.includes(':') ? limit.name : undefined,
    unit,
    weighted,
    soft,
  };
  if (held) return { ...common, count };
  return {
    ...common,
    rate: { limit: count, window: windowOf(limit) },
    ...(segments > 0 && { segments }),
    ...(calendar && { align: 'calendar' }),
    ...(algorithm === 'tokenBucket' && {
      burst: roomOf(limit),
      refill: stepped ? 'stepped' : 'smooth',
    }),
    ...(algorithm === 'leakyBucket' && { capacity: roomOf(limit) }),
  };
}

function windowOf({ window, months }: Limit): string {
  if (months === 0) return `${window}ms`;
  // A year has 365 days and a month 30, which tells how it was written.
  const years = Math.round((window / DAY - 30 * months) / 5);
  return `${years}y${months - 12 * years}mo`;
}
