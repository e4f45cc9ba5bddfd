import { execFile, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { until } from './until.js';

export const hasRedis = spawnSync('redis-server', ['--version']).status === 0;

/** `describe`, or `describe.skip` where there is no redis-server. The run's summary says so. */
export const describeWithRedis = hasRedis ? describe : describe.skip;

export async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await new Promise((resolve) => server.close(resolve));
  return port;
}

/** A redis-server of a test's own, on a free loopback port. */
export class RedisServer {
  folder = mkdtempSync(join(tmpdir(), 'sluice-redis-'));

  /** `config` holds lines of redis.conf; `flags` go on the command line. */
  static async start(config = [], flags = []) {
    const server = Object.assign(new RedisServer(), { port: await freePort(), flags });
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

  freeze() {
    this.process.kill('SIGSTOP');
  }

  thaw() {
    this.process.kill('SIGCONT');
  }

  async stop() {
    await this.kill();
    rmSync(this.folder, { recursive: true, force: true });
  }
}

/** Three masters, each with so many replicas. */
export async function startCluster({ replicas = 0, nodeTimeoutMs = 15_000 } = {}) {
  const servers = [];
  for (let n = 0; n < 3 * (replicas + 1); n++) {
    const config = [
      'cluster-enabled yes',
      `cluster-port ${await freePort()}`,
      `cluster-node-timeout ${nodeTimeoutMs}`,
    ];
    servers.push(await RedisServer.start(config));
  }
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
  return {
    servers,
    nodes: servers.map(({ port }) => ({ host: '127.0.0.1', port })),
    stop: () => Promise.all(servers.map((server) => server.stop())),
  };
}
