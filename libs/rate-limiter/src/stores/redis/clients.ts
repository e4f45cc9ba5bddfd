import { isIP } from 'node:net';
import { Redis, type Cluster, type RedisOptions } from 'ioredis';

export const CONNECT_MS = 2000;
const RETRY_MS = 250;

export type Source = string | Redis | Cluster;

export function isCluster(source: Source): source is Cluster {
  return typeof source !== 'string' && source.isCluster;
}

/** The first try comes at once, as calls are waiting for it. */
export function backOff(attempt: number): number {
  return Math.min(25 * (attempt - 1), RETRY_MS);
}

/** A client of our own, on which no command waits or is sent again behind our back. */
export function createClient(
  source: Source,
  timeoutMs: number,
  retryDelay: (attempt: number) => number,
): Redis | Cluster {
  const common = { lazyConnect: false, enableAutoPipelining: false };
  const node = {
    autoResendUnfulfilledCommands: false,
    maxRetriesPerRequest: 0,
    commandTimeout: undefined,
    connectTimeout: Math.max(CONNECT_MS, timeoutMs),
    // A socket timeout costs a timer for each command. `Connection.dropSilent` does its job.
    socketTimeout: undefined,
    disconnectTimeout: 100,
    // The ready check needs INFO, which some hosts lack. Our own check finds a server that isn't ready.
    enableReadyCheck: false,
    stringNumbers: false,
  } satisfies RedisOptions;
  if (isCluster(source)) {
    const cluster = source.duplicate([], {
      ...common,
      // A node is connected at its first command, and those that follow must wait for that.
      // Those commands fail with the attempt, as a node never retries.
      enableOfflineQueue: true,
      clusterNodeRetryStrategy: null,
      scaleReads: 'master',
      retryDelayOnFailover: 0,
      retryDelayOnClusterDown: 0,
      // A call on a migrating slot has to give up well within its deadline, or it starts an outage.
      retryDelayOnTryAgain: timeoutMs / 20,
      maxRedirections: 6,
      clusterRetryStrategy: retryDelay,
      redisOptions: { ...source.options.redisOptions, ...node },
    });
    const follow = credentialsOf(() => source.options.redisOptions ?? {});
    return cluster.on('+node', (each: Redis) => follow(each));
  }
  const options = {
    ...common,
    ...node,
    ...serverNameOf(source),
    enableOfflineQueue: false,
    retryStrategy: retryDelay,
    role: 'master',
    sentinelCommandTimeout: node.connectTimeout,
    sentinelRetryStrategy: retryDelay,
    failoverDetector: true,
    // A demoted master stays connected. Connecting anew finds its successor.
    reconnectOnError: (error: Error) => error.message.includes('READONLY'),
  } satisfies RedisOptions;
  if (typeof source === 'string') return new Redis(source, options);
  const client = source.duplicate(options);
  const follow = credentialsOf(() => source.options);
  return client.on('reconnecting', () => follow(client));
}

/** Gives a function that hands a connection whatever credentials the app has changed since now. */
function credentialsOf(options: () => RedisOptions): (node: Redis) => void {
  const first = { ...options() };
  const changed = new Set<string>();
  return (node) => {
    for (const name of ['username', 'password', 'sentinelUsername', 'sentinelPassword'] as const) {
      if (options()[name] !== first[name]) changed.add(name);
      if (changed.has(name)) node.options[name] = options()[name];
    }
  };
}

/** Hosts that serve many databases on one address tell them apart by SNI, which ioredis omits. */
function serverNameOf(source: string | Redis): Pick<RedisOptions, 'tls'> {
  const { host, tls, sentinels }: RedisOptions =
    typeof source === 'string'
      ? { host: new URL(source).hostname, ...(source.startsWith('rediss:') && { tls: {} }) }
      : source.options;
  const isName = host && !isIP(host) && !host.startsWith('[');
  return tls && isName && !sentinels ? { tls: { servername: host, ...(tls as object) } } : {};
}
