import { execFile, spawn, spawnSync } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { until } from './until.js';

export const hasRedis =
  !process.env.WITHOUT_REDIS && spawnSync('redis-server', ['--version']).status === 0;

/** `describe`, or `describe.skip` in a quick run and where there is no redis-server. */
export const describeWithRedis = hasRedis ? describe : describe.skip;

/** A killed server keeps all that it answered. Under `everysec`, a slow disk would put writes off. */
export const PERSISTENT = ['appendonly yes', 'appendfsync no'];

/** The ports of this process's servers, which stay theirs while they are down. */
const ownPorts = new Set();

/**
 * A port below those of outgoing connections, so that none takes it while its server is down.
 * The port 10,000 above is free too, as a Cluster node needs it.
 */
export async function freePort() {
  for (;;) {
    const port = randomInt(12_000, 22_000);
    if (ownPorts.has(port)) continue;
    if ((await isFree(port)) && (await isFree(port + 10_000))) return port;
  }
}

async function isFree(port) {
  const server = createServer().listen(port, '127.0.0.1');
  try {
    await once(server, 'listening');
  } catch (error) {
    if (error.code === 'EADDRINUSE') return false;
    throw error;
  }
  await new Promise((resolve) => server.close(resolve));
  return true;
}

/** A redis-server of a test's own, on a free loopback port. */
export class RedisServer {
  folder = mkdtempSync(join(tmpdir(), 'sluice-redis-'));

  /** `config` holds lines of redis.conf; `flags` go on the command line. */
  static async start(config = [], flags = []) {
    const server = Object.assign(new RedisServer(), { port: await freePort(), flags });
    ownPorts.add(server.port);
    const lines = ['bind 127.0.0.1', `port ${server.port}`, `dir ${server.folder}`, ...config];
    if (!flags.includes('--sentinel')) lines.push('save ""', 'repl-diskless-sync-delay 0');
    writeFileSync(join(server.folder, 'redis.conf'), lines.join('\n'));
    await server.restart();
    return server;
  }

  get url() {
    return `redis://127.0.0.1:${this.port}`;
  }

  async cli(...args) {
    const { stdout } = await promisify(execFile)(
      'redis-cli',
      ['-p', this.port, ...args].map(String),
    );
    return stdout.trim();
  }

  async isMaster() {
    return (await this.cli('role')).startsWith('master');
  }

  /** Waits until a replica has its master's data. */
  async inSync() {
    await until(async () =>
      /role:master|link_status:up/.test(await this.cli('info', 'replication')),
    );
  }

  /** A server with all that this one has now, and nothing later: a replica that has begun to lag. */
  async laggingReplica(config = []) {
    const replica = await RedisServer.start(config);
    await replica.cli('replicaof', '127.0.0.1', this.port);
    await replica.inSync();
    await replica.cli('replicaof', 'no', 'one');
    return replica;
  }

  async restart() {
    await this.kill();
    this.process = spawn('redis-server', [join(this.folder, 'redis.conf'), ...this.flags], {
      stdio: 'ignore',
    });
    await until(() => this.cli('ping').catch(() => false));
  }

  async kill() {
    if (this.process?.kill('SIGKILL')) await once(this.process, 'exit');
  }

  /** Deletes what a server that has been killed had saved. */
  dropData() {
    for (const name of readdirSync(this.folder)) {
      if (name !== 'redis.conf') rmSync(join(this.folder, name), { recursive: true });
    }
  }

  freeze() {
    this.process.kill('SIGSTOP');
  }

  thaw() {
    this.process.kill('SIGCONT');
  }

  async stop() {
    await this.kill();
    ownPorts.delete(this.port);
    rmSync(this.folder, { recursive: true, force: true });
  }
}

/** Three masters, each with so many replicas. */
export async function startCluster({ replicas = 0, nodeTimeoutMs = 15_000 } = {}) {
  const startNode = () =>
    RedisServer.start([
      'cluster-enabled yes',
      `cluster-node-timeout ${nodeTimeoutMs}`,
      // A replica that has seen no write is not counted as one, and a ping is a write.
      'repl-ping-replica-period 1',
    ]);
  const servers = await Promise.all(Array.from({ length: 3 * (replicas + 1) }, startNode));
  const addresses = servers.map(({ port }) => `127.0.0.1:${port}`);
  await servers[0].cli(
    '--cluster',
    'create',
    ...addresses,
    '--cluster-replicas',
    replicas,
    '--cluster-yes',
  );
  for (const server of servers) {
    await until(async () => (await server.cli('cluster', 'info')).includes('cluster_state:ok'));
  }
  for (const server of servers) await server.inSync();
  return {
    servers,
    nodes: servers.map(({ port }) => ({ host: '127.0.0.1', port })),
    stop: () => Promise.all(servers.map((server) => server.stop())),
  };
}

/** A master named `main`, its replica, and a Sentinel that watches them. */
export async function startSentinel({ downAfterMs = 1000 } = {}) {
  const master = await RedisServer.start();
  const replica = await RedisServer.start([`replicaof 127.0.0.1 ${master.port}`]);
  // For up to a second after its first sync, a replica is sent no writes.
  await replica.inSync();
  await master.cli('set', 'replicated', 'yes');
  await until(() => replica.cli('get', 'replicated'));
  const sentinel = await RedisServer.start(
    [
      `sentinel monitor main 127.0.0.1 ${master.port} 1`,
      `sentinel down-after-milliseconds main ${downAfterMs}`,
      'sentinel failover-timeout main 3000',
    ],
    ['--sentinel'],
  );
  await until(async () =>
    /link-status\nok/.test(await sentinel.cli('sentinel', 'replicas', 'main')),
  );
  return {
    master,
    replica,
    sentinel,
    /** Waits until the Sentinel has announced the replica as the master. */
    switched: () =>
      until(async () =>
        (await sentinel.cli('sentinel', 'master', 'main')).includes(`port\n${replica.port}`),
      ),
    options: { name: 'main', sentinels: [{ host: '127.0.0.1', port: sentinel.port }] },
    stop: () => Promise.all([sentinel, replica, master].map((server) => server.stop())),
  };
}
