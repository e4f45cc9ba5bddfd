import { ReplicatedMaps } from '../../engine/replicated-map.js';
import { systemClock, type Clock } from '../../engine/clock.js';
import { BoardKeys, type SideLink } from './board-keys.js';
import { RedisMap } from './redis-map.js';

/** Half of the second within which an override has to reach every process. */
const POLL_MS = 500;

/** A Redis store's boards, which it keeps up to date while it is open. */
export class RedisMaps extends ReplicatedMaps<RedisMap> {
  private cancelPoll: (() => void) | undefined;

  constructor(link: () => SideLink, prefix: string, clock: Clock) {
    super((terms) => new RedisMap(clock, terms, new BoardKeys(link, prefix, clock, terms)));
  }

  /** Polls now, and from now on. */
  async start(): Promise<void> {
    this.cancelPoll?.();
    this.cancelPoll = systemClock.schedule(POLL_MS, () => void this.start());
    await Promise.all(this.all.map(async (board) => board.poll()));
  }

  /** Makes a last try to send what is left. */
  async flush(): Promise<void> {
    await Promise.all(this.all.map(async (board) => board.flush()));
  }

  /** Somebody has emptied Redis, or may do so unseen. */
  acceptLoss(): void {
    for (const board of this.all) board.acceptLoss();
  }

  stop(): void {
    this.cancelPoll?.();
    this.acceptLoss();
  }
}
