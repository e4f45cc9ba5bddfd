import { ReplicatedMaps } from '../../engine/replicated-map.js';
import { systemClock, type Clock } from '../../engine/clock.js';
import { MapKeys } from './map-keys.js';
import { RedisMap } from './redis-map.js';
import type { Session } from './session.js';

/** Half of the second within which an override has to reach every process. */
const POLL_MS = 500;

/** A Redis store's replicated maps, which the store keeps up to date while it is open. */
export class RedisMaps extends ReplicatedMaps<RedisMap> {
  private cancelPoll: (() => void) | undefined;

  constructor(session: () => Session, prefix: string, clock: Clock) {
    super((options) => new RedisMap(clock, options, new MapKeys(session, prefix, clock, options)));
  }

  /** Polls now, and from now on. */
  async start(): Promise<void> {
    this.cancelPoll?.();
    this.cancelPoll = systemClock.schedule(POLL_MS, () => void this.start());
    await Promise.all(this.all.map(async (map) => map.poll()));
  }

  /** Makes a last try to send what is left. */
  async flush(): Promise<void> {
    await Promise.all(this.all.map(async (map) => map.flush()));
  }

  /** Somebody has emptied Redis, or may do so unseen. */
  acceptLoss(): void {
    for (const map of this.all) map.acceptLoss();
  }

  stop(): void {
    this.cancelPoll?.();
    this.acceptLoss();
  }
}
