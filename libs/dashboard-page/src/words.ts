import { useContext } from 'preact/hooks';
import { Status } from './server.js';

export * from '../../rate-limiter/src/dashboard/api/words.js';

const HOUR = 3_600_000;

export function timeOfDay(ms: number): string {
  return new Date(ms).toLocaleTimeString([], {
    hour: '2-digit',
    minute: '2-digit',
    hourCycle: 'h23',
  });
}

/** The time that the traffic figures cover. A store that doesn't keep them has none from before a restart. */
export function useSpan(): string {
  const since = useContext(Status)?.countsSince;
  const isShort = since !== undefined && Date.now() - since < HOUR;
  return isShort ? `since this process started at ${timeOfDay(since)}` : 'in the last hour';
}
