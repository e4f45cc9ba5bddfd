import { Redis, type Cluster, type RedisOptions } from 'ioredis';
import { StoreUnreachableError } from '../../engine/store.js';
import { withDeadline } from './deadline.js';
import { SCRIPT } from './lua/index.js';

const FIRST_CONNECT_MS = 2000;

type Client = (Redis | Cluster) & {
  sluice(keyCount: number, keys: string[], argument: string): Promise<number[]>;
};

/** All that touches ioredis: a connection of our own, on which no command waits or runs twice. */
export class Connection {
  /** Settles when the first attempt to connect has ended, one way or the other. */
  readonly firstAttempt: Promise<void>;
  private readonly client: Client;
  private isFirstAttempt = true;
  private lastError = 'not connected';

  constructor(
    source: string | Redis | Cluster,
    private readonly timeoutMs: number,
  ) {
    const client = (this.client = connect(source, timeoutMs) as Client);
    client.defineCommand('sluice', { lua: SCRIPT });
    client.on('error', (error: Error & { code?: string }) => {
      this.lastError = error.message || (error.code ?? error.name);
    });
    client.on('ready', () => (this.lastError = 'connection lost'));
    const attempt = new Promise((resolve) => {
      for (const event of ['ready', 'error', 'close']) client.once(event, resolve);
    });
    const end = () => void (this.isFirstAttempt = false);
    this.firstAttempt = withDeadline(attempt, Math.max(timeoutMs, FIRST_CONNECT_MS)).then(end, end);
  }

  run(keys: string[], argument: string): Promise<number[]> {
    return this.send(() => this.client.sluice(keys.length, keys, argument));
  }

  /** Writes a key that expires at once. `PING` would pass on a full or read-only server. */
  async probe(key: string): Promise<void> {
    try {
      await this.send(() => this.client.set(key, '', 'PX', 1000));
    } catch (error) {
      // A dead node can't say that its slots have moved.
      if ('refreshSlotsCache' in this.client && this.client.status === 'ready')
        this.client.refreshSlotsCache();
      throw error;
    }
  }

  close(): void {
    this.client.disconnect();
  }

  private send<T>(command: () => Promise<T>): Promise<T> {
    if (this.client.status === 'ready') return withDeadline(command(), this.timeoutMs);
    if (!this.isFirstAttempt) return Promise.reject(new StoreUnreachableError(this.lastError));
    return withDeadline(this.firstAttempt, this.timeoutMs).then(
      () => this.send(command),
      () => Promise.reject(new StoreUnreachableError('still connecting')),
    );
  }
}

export function isCluster(source: string | Redis | Cluster): source is Cluster {
  return typeof source !== 'string' && source.isCluster;
}

function connect(source: string | Redis | Cluster, timeoutMs: number): Redis | Cluster {
  const backOff = (attempt: number) => Math.min(50 * attempt, 500);
  // By default ioredis holds commands while it is offline, and sends unanswered ones again.
  const common = { lazyConnect: false, enableOfflineQueue: false, enableAutoPipelining: false };
  const node = {
    autoResendUnfulfilledCommands: false,
    maxRetriesPerRequest: 0,
    commandTimeout: undefined,
    connectTimeout: Math.max(FIRST_CONNECT_MS, timeoutMs),
    socketTimeout: Math.max(5000, 2 * timeoutMs),
    disconnectTimeout: 100,
    stringNumbers: false,
  } satisfies RedisOptions;
  if (isCluster(source)) {
    return source.duplicate([], {
      ...common,
      scaleReads: 'master',
      retryDelayOnFailover: 0,
      retryDelayOnClusterDown: 0,
      clusterRetryStrategy: backOff,
      redisOptions: { ...source.options.redisOptions, ...node },
    });
  }
  const options = {
    ...common,
    ...node,
    retryStrategy: backOff,
    sentinelRetryStrategy: backOff,
    failoverDetector: true,
    // A demoted master stays connected. Connecting anew finds its successor.
    reconnectOnError: (error: Error) => error.message.includes('READONLY'),
  } satisfies RedisOptions;
  return typeof source === 'string' ? new Redis(source, options) : source.duplicate(options);
}
